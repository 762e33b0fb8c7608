"""Writes docs/options.md from the options' declarations. `make docs` runs it."""

from collections import Counter
from collections.abc import Iterator

from prefect_gitea.cli.arguments import COMMANDS, SECTIONS, choices_of, shown_default
from prefect_gitea.settings import DECLARED, Route, Settings, flag

OPENING = """\
<!-- `make docs` writes this page from core/settings.py and cli/arguments.py. -->
# Options

Each option is also [a variable and a key of the config file](start.md#keep-your-settings):
`--max-steps` is `GITEA_AGENT_MAX_STEPS` and `max-steps`. **On a pool** says where to give it
so that it reaches [a work pool's runs](operating.md#several-machines).
"""
TITLES = {"job": "The job", "serve": "Serving", "run": "Runs", "model": "The model"}
ROUTES = {
    Route.DEPLOYMENT: "`deploy`",
    Route.BLOCK: "`setup`",
    Route.WORKER: "each worker",
    Route.PARAMETER: "one run's form",
    Route.NONE: "",
}


def page() -> str:
    parts = [OPENING.strip(), *map(_section, SECTIONS), "## Arguments of one command"]
    return "\n\n".join([*parts, _table(("Command", "Argument", "Meaning"), *_arguments())])


def _section(section: str) -> str:
    takers = {
        name: tuple(command for command in COMMANDS if declared.scope.includes(command))
        for name, declared in DECLARED.items()
        if declared.scope.section == section
    }
    [(usual, _)] = Counter(takers.values()).most_common(1)
    head = ("Option", "Meaning", "Default", "Commands", "On a pool")
    table = _table(head, *(_row(name, own, usual) for name, own in takers.items()))
    title = TITLES.get(section, section.capitalize())
    return f"## {title}\n\nFor {_listed(usual)}, unless a row says otherwise.\n\n{table}"


def _row(name: str, takers: tuple[str, ...], usual: tuple[str, ...]) -> tuple[str, ...]:
    field, declared = Settings.model_fields[name], DECLARED[name]
    choices = choices_of(field.annotation)
    return (
        _listed((flag(name), *declared.flags, *declared.variables)),
        f"{field.description} One of {_listed(choices)}." if choices else str(field.description),
        shown_default(field),
        _difference(takers, usual),
        ROUTES[declared.scope.route],
    )


def _difference(takers: tuple[str, ...], usual: tuple[str, ...]) -> str:
    more = [command for command in takers if command not in usual]
    fewer = [command for command in usual if command not in takers]
    if len(takers) <= len(more) + len(fewer):
        return f"only {_listed(takers)}"
    return "; ".join(f"{word} {_listed(n)}" for word, n in (("also", more), ("not", fewer)) if n)


def _arguments() -> Iterator[tuple[str, ...]]:
    for name, command in COMMANDS.items():
        for argument, keywords in command.arguments.items():
            spelled = argument if argument.startswith("-") else argument.upper()
            yield f"`{name}`", f"`{spelled}`", keywords["help"]


def _listed(names: tuple[str, ...] | list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(head: tuple[str, ...], *rows: tuple[str, ...]) -> str:
    escaped = ([cell.replace("|", r"\|").replace("*", r"\*") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *escaped))


if __name__ == "__main__":
    print(page())
