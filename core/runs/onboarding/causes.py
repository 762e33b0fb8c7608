"""Why a set-up or a check failed, in one line."""

import re

from prefect_gitea.markdown import line
from prefect_gitea.verify.check import CheckRun
from prefect_gitea.workspace.dependencies import python_asked_for

SHOWN_CHARACTERS = 200
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_REFUSED = r"(?:refused|ECONNREFUSED|resolve|translate|ENOTFOUND|EAI_AGAIN|Can't connect|No such f)"


def _server(name: str, signs: str) -> tuple[str, str]:
    pattern = rf"(?i)^(?=.*{_REFUSED}).*(?:{signs})"
    return pattern, f'it needs a server. Add "{name}" to `services`'


_CAUSES = (
    # What a tool prints, and what that means. The first that matches counts.
    (
        r"(?:The engine \"node\" is incompatible.*Expected version |"
        r"Expected version: |Required: \{\"node\":)\"?([^\"\n]+)",
        "it needs Node.js {0}. Name it in `tools`",
    ),
    (
        r"fatal error: (\S+\.h): No such file",
        "a package is compiled, and the header {0} is not on this machine",
    ),
    (
        r"(pg_config|mysql_config|curl-config|pkg-config)\b.*(?:not found|No such file)"
        r"|Can not find valid (pkg-config)",
        "a package is compiled, and {0} does not find its C library on this machine",
    ),
    (
        r"(?m)([^\s:]+): (?:command )?not found$|^make.*: (\S+): No such file",
        "{0} is not installed. Add it to `tools` or `setup`",
    ),
    _server("postgresql", r"\b5432\b|postgres|psycopg"),
    _server("mysql", r"\b3306\b|mysql|mariadb"),
    _server("redis", r"\b6379\b|redis"),
    (r"Executable doesn't exist at \S*ms-playwright()", "it needs a browser, which CI has"),
    (
        r"No module named '?([\w.]+)|Cannot find (?:module|package) '([^'\n]+)",
        "{0} cannot be imported. `setup` does not install or build it",
    ),
    (
        r"KeyError: '([A-Z][A-Z\d_]+)'|Set the (\w+) environment variable",
        "the variable {0} is not set. Set it in `verify`",
    ),
    (
        r"No matching distribution found for (\S+)",
        "no release of {0} fits this Python, or the registry has none",
    ),
)
_ERROR = re.compile(r"(?i)\berr(?:or)?\b|[a-z]Error\b|\bfatal\b|\bfailed\b")
_ADVICE = re.compile(r"(?i)complete log|^make.*\*\*\*|^\W*(?:note|hint)\b|ELIFECYCLE|^\[")


def cause_of(run: CheckRun, refused: tuple[str, ...] = ()) -> str:
    """`refused` are the hosts that the command was not let through to."""
    outcome, results = run.outcome, run.results
    if outcome.timed_out:
        return "it outlasts the time limit, which --timeout raises"
    if results.findings:
        count = len(results.findings)
        return f"it has {count:,} finding(s), such as {_short(str(results.findings[0]))}"
    printed = "\n".join([outcome.output, *list(results.failed.values())[:1]])
    lines = [each[:1000].strip() for each in _COLOUR.sub("", printed).split("\n")]
    cause = _known_cause(printed, lines)
    if results.failed and not results.none_ran:
        count, first = len(results.failed), _short(next(iter(results.failed)))
        return f"{count:,} test(s) fail, such as {first}" + (f": {cause}" if cause else "")
    if cause:
        return cause
    if refused:
        return f"it may not reach {', '.join(refused[:3])}, which --allow-host allows"
    if outcome.ok:
        return "it runs no test"
    said = [each for each in lines if each and not _ADVICE.search(each)]
    last = next(filter(_ERROR.search, reversed(said)), said[-1] if said else "")
    return f"it ends with status {outcome.exit_code}" + (f": {_short(last)}" if last else "")


def _known_cause(printed: str, lines: list[str]) -> str | None:
    if python := python_asked_for(printed):
        return f'it needs Python {python}. Add "python={python}" to `tools`'
    for pattern, cause in _CAUSES:
        if found := next(filter(None, map(re.compile(pattern).search, lines)), None):
            return cause.format(_short(next(filter(None, found.groups()), "")))
    return None


def _short(text: str) -> str:
    return line(text, SHOWN_CHARACTERS)
