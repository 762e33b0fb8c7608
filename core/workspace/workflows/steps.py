"""What a step's text tells by itself, whatever came before it in the job."""

import re
import shlex

from prefect_gitea.workspace.workflows import actions
from prefect_gitea.workspace.workflows.commands import Kind, kind_of
from prefect_gitea.workspace.workflows.document import Table
from prefect_gitea.workspace.workflows.expressions import Scope, Unknown
from prefect_gitea.workspace.workflows.script import Statement, statements
from prefect_gitea.workspace.workflows.services import LeftToCiError

VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
RUNNERS_FILE = re.compile(r"\$\{?(?:GITHUB|GITEA|FORGEJO)_(ENV|PATH|OUTPUT|STEP_SUMMARY)\b")
_SHELL_STATE = re.compile(
    r"(?:cd|pushd|export|declare|unset|source|\.|eval|set|shopt|trap|function|alias|umask)\s"
    r"|(?:exit|exec)(?!\S)|\w+\s*\(\)"
)
_DEFAULT_VARIABLE = re.compile(r"\$\{?((GITHUB|GITEA|RUNNER)_(\w+))")
_INSTALLS_A_MANAGER = re.compile(r"curl .*(?:install\.python-poetry\.org|astral\.sh/uv/)[^\n]*")

Variables = dict[str, str | Unknown]


def statement_kind(part: Statement) -> Kind:
    if _INSTALLS_A_MANAGER.fullmatch(part.text):  # The set-up has it from PyPI.
        return Kind.NOTHING
    kinds = {kind_of(call) for call in part.calls}
    kind = next((kind for kind in Kind if kind in kinds), Kind.OTHER)
    writes = re.search(r">(?!&)>?+\s*+(?!/dev/|\"?\$\{?GIT)|\btee\b", part.text)
    return Kind.OTHER if kind is Kind.NOTHING and writes else kind


def only_prints(script: str) -> bool:
    """Whether a step does nothing, or only gives outputs, whatever its expressions come to."""
    script = re.sub(r"\$\{\{.*?\}\}", "x", script)
    if {"ENV", "PATH"} & set(RUNNERS_FILE.findall(script)) or "uv python" in script:
        return False
    for part in statements(script):
        outputs = RUNNERS_FILE.search(part.text) or "::set-output" in part.text
        decides = re.search(r"\bexit\b", part.text) or statement_kind(part) in (
            Kind.TEST,
            Kind.LINT,
        )
        if "STEP_SUMMARY" in part.text and part.calls and (first := part.calls[0]).start == 0:
            decides = decides or (kind_of(first) is Kind.OTHER and first.words[0] != "test")
        if statement_kind(part) is not Kind.NOTHING and (decides or not outputs):
            return False
    return True


def only_reports(step: Table) -> bool:
    """Whether the steps after it can run without it."""
    if uses := step.text("uses"):
        return bool(actions.REPORTS.search(actions.action_name(uses)[0]))
    kinds = {
        statement_kind(part) for part in statements(re.sub(r"\$\{\{.*?\}\}", "x", step.text("run")))
    }
    return kinds <= {Kind.FORGE, Kind.TEST, Kind.LINT, Kind.NOTHING}


def keeps_state(part: Statement) -> bool:
    """Whether the rest of the script may depend on it, other than through files."""
    if part.simple and statement_kind(part) is Kind.NOTHING:
        return False
    assigns = not part.simple and re.search(r"(?:^|[\s;])\w+\+?=|\b(?:cd|exit 0)\b", part.text)
    return bool(_SHELL_STATE.match(part.text) or assigns or "$?" in part.text)


def own_variables(owner: Table, scope: Scope) -> Variables:
    if isinstance(owner.get("env"), str):
        given = scope.value(owner["env"])
        if not isinstance(given, dict):
            raise LeftToCiError(f"it needs the variables `{owner['env']}`")
    else:
        given = owner.table("env")
    return {str(k): scope.text(v) for k, v in given.items() if VARIABLE.fullmatch(k)}


def default_variables(script: str, scope: Scope) -> Variables:
    """Give those of a runner's own variables that the script names."""
    found: Variables = {}
    for variable, context, name in _DEFAULT_VARIABLE.findall(script):
        if name in ("OUTPUT", "STEP_SUMMARY"):
            found[variable] = "/dev/null"
        elif name == "ACTIONS":
            found[variable] = "true"
        elif name not in ("ENV", "PATH") and variable != "GITHUB_WORKSPACE":
            found[variable] = scope.text(f"${{{{ {context.lower()}['{name.lower()}'] }}}}")
    return found


def literal_words(text: str) -> list[str]:
    """Split a command that the shell would take as it stands. Empty for any other."""
    if re.search(r"[$`~*;|&<>()\n]", re.sub(r"""'[^'"]*'|"[^"$`]*\"""", "", text)):
        return []
    try:
        return shlex.split(text)
    except ValueError:
        return []
