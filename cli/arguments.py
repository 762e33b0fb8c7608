"""The commands and their arguments. The flags come from the fields of `Settings`."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from prefect_gitea.errors import UsageError
from prefect_gitea.settings import DECLARED, Route, Settings, flag

SECTIONS = ("job", "serve", "run", "git", "model", "safety", "gitea", "output")
SWITCH: dict[str, Any] = {"action": "store_true"}


@dataclass(frozen=True)
class Subcommand:
    """A command of `gitea-agent`. Its code is `main(args, settings)` in the module of its name."""

    summary: str
    common: str = ""
    """The options that most people need, with which its help opens."""
    arguments: dict[str, dict[str, Any]] = field(default_factory=dict)
    prefect: Literal["always", "for credentials", "never"] = "always"
    """When it needs a Prefect API, and so the temporary server if the user has none."""
    returns_result: bool = False
    """Whether it returns a `Result`, which `--ci` prints. The others print their own."""


JSON = SWITCH | {"help": "Print JSON."}
GOAL = {"goal": {"nargs": "?", "help": "What to achieve."}}
COMMANDS = {
    "run": Subcommand(
        "Plan a goal and carry it out.",
        "repo issue directory verify base model permission_mode ci",
        GOAL,
        returns_result=True,
    ),
    "plan": Subcommand(
        "Print the plan as JSON, and change nothing.",
        "repo issue directory verify model",
        GOAL,
        returns_result=True,
    ),
    "prompt": Subcommand(
        "Talk to the model, with tools for files, the shell and Gitea.",
        "repo directory session model permission_mode ci",
        {"text": {"nargs": "?", "help": "What to ask."}},
        returns_result=True,
    ),
    "review": Subcommand(
        "Review a pull request.",
        "repo model ci",
        {
            "--pr": {
                "type": int,
                "required": True,
                "metavar": "N",
                "help": "Its number in --repo.",
            },
            "--trust-commit": {
                "metavar": "SHA",
                "help": "Let this commit of a fork run, sandboxed.",
            },
        },
        returns_result=True,
    ),
    "campaign": Subcommand(
        "Carry out one goal in many repositories.",
        "org plan verify model ci",
        {
            **GOAL,
            "--repos": {
                "action": "append",
                "metavar": "GLOB,…",
                "help": "Such as 'acme/svc-*,!acme/svc-old'. --org O takes a whole organisation.",
            },
            "--topic": {"help": "Only repositories with this topic."},
            "--only-if": {"metavar": "CMD", "help": "Only repositories where this exits 0."},
            "--max-open": {"type": int, "metavar": "N", "help": "The most open pull requests."},
            "--after": {
                "action": "append",
                "metavar": "GLOB=GLOB",
                "help": "The left side waits until the right side is merged.",
            },
            "--dashboard": {"metavar": "O/N", "help": "Keep an issue with the table there."},
            "--dry-run": SWITCH | {"help": "Show each diff, and change nothing on Gitea."},
            "--at-once": {
                "type": int,
                "default": 4,
                "metavar": "N",
                "help": "Repositories that are worked on at once. [4]",
            },
        },
        returns_result=True,
    ),
    "trial": Subcommand(
        "Find the model that solves a repository's merged pull requests, and what it costs.",
        "repo verify max_tokens_total ci",
        {
            "--last": {
                "type": int,
                "default": 20,
                "metavar": "N",
                "help": "Merged pull requests that changed code and tests. [20]",
            },
            "--models": {
                "action": "append",
                "metavar": "NAME,…",
                "help": "Each an LLM block, or else a model at the configured endpoint.",
            },
            "--at-once": {
                "type": int,
                "default": 4,
                "metavar": "N",
                "help": "Attempts that run at once. [4]",
            },
        },
        returns_result=True,
    ),
    "actions": Subcommand(
        "List the Gitea actions.",
        "",
        {"group": {"nargs": "?", "help": "Such as repo.issues."}, "--json": JSON},
        prefect="never",
    ),
    "action": Subcommand(
        "Run one Gitea action and print its result.",
        "repo issue",
        {
            "name": {"help": "The action's name."},
            "--args": {"default": "{}", "help": "Its arguments, as a JSON object."},
            "--all": SWITCH | {"help": "Read every page."},
        },
        prefect="for credentials",
    ),
    "mcp": Subcommand(
        "Serve the Gitea actions, `solve` and `review` over MCP on stdio.",
        "repo directory permission_mode allow deny",
        prefect="never",  # A host waits only seconds, so it starts when a call first needs it.
    ),
    "serve": Subcommand(
        "Answer issues, reviews and red builds on Gitea.",
        "host port org label approval review_opened triage max_runs",
        prefect="never",  # It starts a server of its own, which has the UI and the scheduler.
    ),
    "setup": Subcommand(
        "Save the blocks. With --repo or --org, install the label and the webhook.",
        "repo org webhook_url admin_token",
    ),
    "deploy": Subcommand("Put the deployments on a work pool.", "pool max_runs"),
    "runs": Subcommand(
        "List runs with their cost and outcome, also of one --repo, or tell one run's story.",
        "repo",
        {
            "id": {"nargs": "?", "help": "Tell this flow run's story; with -v, its prompts too."},
            "--since": {"metavar": "AGE", "help": "All runs since, such as 7d or 2026-01-31."},
            "--json": JSON,
        },
    ),
    "onboard": Subcommand(
        "Try a repository's checks, and propose .gitea/agent.toml if they need one.",
        "repo base model replans timeout ci",
        returns_result=True,
    ),
    "doctor": Subcommand("Check the set-up, and say how to mend it.", "repo"),
    "demo": Subcommand("Show the main job on a local Gitea and Prefect.", "", prefect="never"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> tuple[str, argparse.Namespace, dict[str, Any]]:
    """Return the command's name, its own arguments, and the options given as flags."""
    shared = _Parser("gitea-agent", add_help=False, allow_abbrev=False)
    _add_options(shared, DECLARED)
    flags, rest = shared.parse_known_args(argv)
    if not rest and vars(flags).keys() & {"prompt", "plan", "issue", "session"}:
        rest = ["run"]
    parser = _Parser(
        "gitea-agent",
        usage="%(prog)s [options] COMMAND [options]",
        description="A coding agent for Gitea that runs as Prefect flows.",
        epilog="`gitea-agent COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=metadata.version("prefect-gitea"))
    commands = parser.add_subparsers(dest="command", title="commands", metavar="", prog=parser.prog)
    for name, command in COMMANDS.items():
        own = commands.add_parser(
            name, help=command.summary, description=command.summary, allow_abbrev=False
        )
        for argument, keywords in command.arguments.items():
            own.add_argument(argument, **keywords)
        own.usage = own.format_usage().removeprefix("usage: ").strip() + " [options]"
        if name in rest:
            taken = [option for option, each in DECLARED.items() if each.scope.includes(name)]
            _add_options(own, taken, command.common.split())
    args = parser.parse_args(rest)
    return args.command or "run", args if args.command else parser.parse_args(["run"]), vars(flags)


def check_flags(command: str, flags: Iterable[str], pooled: bool = False) -> list[str]:
    """Warn of each flag that the command does not take.

    `deploy` refuses it, since whoever gave it would go on believing that the workers have it.
    """
    idle = [name for name in flags if not DECLARED[name].scope.includes(command, pooled)]
    if command == "deploy" and idle:
        reasons = (f"`deploy` cannot pass {flag(name)} on: {remedy(name)}." for name in idle)
        raise UsageError(" ".join(reasons))
    return [
        f"Warning: {flag(name)} does nothing for `serve --pool`: {remedy(name)}."
        if DECLARED[name].scope.includes(command)
        else f"Warning: {flag(name)} does nothing for `{command}`."
        for name in idle
    ]


def remedy(name: str) -> str:
    """Say how an option takes effect where runs are on a work pool."""
    scope = DECLARED[name].scope
    if scope.route is Route.WORKER:
        return "set it on each worker"
    if scope.route is Route.PARAMETER:
        return "give it to one run, in the deployment's form"
    takers = (each for each in ("deploy", "setup", "serve") if scope.includes(each, pooled=True))
    return next((f"give it to `{each}`" for each in takers), "served runs do not use it")


def _add_options(
    parser: argparse.ArgumentParser, names: Iterable[str], common: Sequence[str] = ()
) -> None:
    groups = {title: parser.add_argument_group(title) for title in ("common options", *SECTIONS)}
    for name in dict.fromkeys([*common, *names]):
        option, declared = Settings.model_fields[name], DECLARED[name]
        group = groups["common options" if name in common else declared.scope.section]
        default = shown_default(option)
        keywords: dict[str, Any] = {"metavar": name.split("_")[-1].upper()}
        if bool in (option.annotation, *get_args(option.annotation)):
            either = option.default is not False
            keywords = {"action": argparse.BooleanOptionalAction} if either else SWITCH
        elif get_origin(option.annotation) is tuple:
            keywords["action"] = "append"
        elif choices := choices_of(option.annotation):
            keywords["metavar"] = "|".join(choices)
        group.add_argument(
            *declared.flags,
            flag(name),
            dest=name,
            default=argparse.SUPPRESS,
            help=f"{option.description}{default and f' [{default}]'}".replace("%", "%%"),
            **keywords,
        )


def shown_default(option: FieldInfo) -> str:
    """Return the default, if it is a plain value that tells the reader something."""
    is_plain = option.default is True or type(option.default) in (int, float, str)
    return str(option.default) if is_plain else ""


def choices_of(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices_of(part)]
