"""Every option, declared once.

A field here is a flag, a variable, a key of the config file and a row of docs/options.md. Its scope
says which commands take it, and how it reaches served runs.
"""

import os
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    ValidationError,
)

from prefect_gitea.errors import UsageError, explain
from prefect_gitea.option_types import (
    Choice,
    Globs,
    Hosts,
    McpServer,
    Names,
    OperatorRules,
    Patterns,
    Prices,
    Recurring,
    check_login,
    read_pairs,
    read_tables,
)
from prefect_gitea.scope import scoped


class Route(Enum):
    """How an option gets to served runs."""

    DEPLOYMENT = auto()
    """`deploy` stores it in the deployments."""
    BLOCK = auto()
    """`setup` saves it in a block."""
    WORKER = auto()
    """Each worker has its own, since it is a secret or a place on that machine."""
    PARAMETER = auto()
    """Only as a parameter of one flow run."""
    NONE = auto()


TO_OWN_WORKER = (Route.DEPLOYMENT, Route.BLOCK, Route.WORKER)
"""The routes of the options that `serve` hands to the worker that it runs itself."""


@dataclass(frozen=True)
class Scope:
    """Who takes an option."""

    section: str
    """Where it stands in `--help` and in the reference."""
    commands: str
    """The commands that use it themselves, separated by spaces."""
    route: Route = Route.NONE

    def plus(self, commands: str) -> Self:
        return replace(self, commands=f"{self.commands} {commands}")

    def minus(self, commands: str) -> Self:
        kept = (name for name in self.commands.split() if name not in commands.split())
        return replace(self, commands=" ".join(kept))

    def via(self, route: Route) -> Self:
        return replace(self, route=route)

    def includes(self, command: str, pooled: bool = False) -> bool:
        """Whether a command uses the option or hands it on.

        Without a pool, `serve` is also its own `deploy` and its own worker.
        """
        if command in self.commands.split():
            return True
        if command == "serve" and not pooled:
            return self.route in TO_OWN_WORKER or self.includes("deploy")
        return self.route is {"deploy": Route.DEPLOYMENT, "setup": Route.BLOCK}.get(command)


_WORK = "run plan prompt review campaign mcp"
"""The commands that put the model to work."""
JOB = Scope("job", _WORK)
RUN = Scope("run", f"{_WORK} trial onboard doctor demo", Route.DEPLOYMENT)
GIT = Scope("git", _WORK).minus("review")
MODEL = replace(RUN, section="model")
LLM_BLOCK = MODEL.via(Route.BLOCK)
SAFETY = replace(RUN, section="safety")
GITEA = Scope("gitea", f"{_WORK} trial onboard action actions doctor runs serve", Route.BLOCK)
RECEIVER = Scope("serve", "serve")
SERVED = Scope("serve", "", Route.DEPLOYMENT)
POOL = Scope("serve", "deploy")
THREADS = SERVED.plus("serve run plan campaign mcp")
OUTPUT = Scope("output", f"{GITEA.commands} setup deploy demo", Route.WORKER)


@dataclass(frozen=True)
class Declaration:
    """An option's scope, and what else it is called."""

    scope: Scope
    flags: tuple[str, ...]
    variables: tuple[str, ...]


def option(default: Any, scope: Scope, description: str, *aliases: str, **limits: Any) -> Any:
    """Declare an option. An alias is one more flag, or one more variable."""
    field = Field(default, description=description, **limits)
    flags = tuple(alias for alias in aliases if alias.startswith("-"))
    field.metadata.append(Declaration(scope, flags, tuple(a for a in aliases if a not in flags)))
    return field


Executor = Literal[
    "openai", "gemini", "anthropic", "openrouter", "deepseek", "azure", "ollama", "mock"
]
Api = Literal["chat", "responses", "messages"]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ModelProfile = Literal["small", "capable"]
PermissionMode = Literal["plan", "default", "accept-edits", "ci", "bypass"]


class Options(BaseModel):
    """How one run behaves. This is a flow parameter, so it holds no secret."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    concurrency: int = option(4, RUN, "Nodes that run at once.", "-c", ge=1, le=256)
    attempts: int = option(3, RUN.minus("review"), "Attempts for each node.", ge=1, le=100)
    replans: int = option(
        2, RUN.minus("review"), "Times to plan again after a failure.", ge=0, le=100
    )
    timeout: float = option(600, RUN, "Seconds that one command may take.", gt=0)
    max_files: int = option(10_000, RUN, "Files that one change may touch.", ge=1)
    max_steps: int = option(200, RUN, "Model turns in one tool loop.", ge=1)
    session: str | None = option(
        None, RUN.minus("trial").via(Route.NONE), "A name by which to continue this work later."
    )
    fresh: bool = option(
        False, RUN.via(Route.PARAMETER), "Drop the unfinished run and bypass cached replies."
    )
    git_enable: bool = option(True, GIT, "Commit the change on a new branch.")
    git_push: bool = option(False, GIT.minus("plan"), "Push the branch to origin.")
    git_branch: str | None = option(None, GIT, "The branch to commit on.")
    model: str | None = option(None, LLM_BLOCK, "The model.", "--executor-model", "OPENAI_MODEL")
    planner: str | None = option(
        None, MODEL.minus("trial review"), "An LLM block or model to plan with."
    )
    escalate: str | None = option(
        None,
        MODEL.minus("trial review prompt"),
        "An LLM block or model to go on if the first fails.",
    )
    max_tokens_total: int | None = option(
        None, MODEL, "Tokens for a run, over all its resumes (default: 10 million).", ge=1
    )
    no_cache: bool = option(False, MODEL, "Neither read nor store cached replies.")
    permission_mode: Choice[PermissionMode] | None = option(
        None, SAFETY.plus("action"), "What runs without asking: `default` on a terminal, else `ci`."
    )
    allow: Names = option((), SAFETY.plus("action"), "A tool or action to allow in any mode.")
    deny: Names = option((), SAFETY.plus("action"), "A tool or action to deny in any mode.")
    unprotect: Globs = option(
        (), SAFETY.minus("review"), "A protected path or glob that this run may change."
    )
    strict: bool = option(
        False, Scope("safety", "prompt"), "In `prompt`, fail on any failed or denied call."
    )


class Settings(Options):
    """The options, and what belongs to the machine and its operator."""

    prompt: str | None = option(None, JOB.minus("review"), "The goal.")
    directory: Path | None = option(
        None, JOB.minus("review"), "The checkout to work in (default: .).", "-d"
    )
    repo: str | None = option(
        None,
        JOB.plus("trial onboard action doctor runs serve setup"),
        "A Gitea repository, as OWNER/NAME.",
    )
    base: str | None = option(
        None,
        JOB.minus("review").plus("onboard doctor").via(Route.DEPLOYMENT),
        "The branch to start from and merge into.",
    )
    issue: int | None = option(
        None, JOB.minus("review").plus("action"), "Take the goal from this issue.", ge=1
    )
    plan: Path | None = option(None, JOB.minus("review prompt"), "Run this plan (JSON or YAML).")
    verify: str | None = option(
        None,
        JOB.plus("trial doctor").via(Route.DEPLOYMENT),
        "The command that must pass at the end.",
    )
    patience: float = option(120, RUN, "Seconds to wait out a passing fault.", ge=0, le=86400)
    keep_days: int | None = option(
        None,
        RUN,
        "Days to keep ended runs, their logs, conversations and worktrees.",
        ge=1,
        le=36500,
    )
    detect_setup: bool = option(True, RUN, "With no `setup`, work one out.")
    repository: Annotated[tuple[OperatorRules, ...], BeforeValidator(read_tables)] = option(
        (), RUN, "Rules for repositories, as JSON with match, setup, verify and protected."
    )
    conda_mirror: Annotated[str | None, AfterValidator(check_login)] = option(
        None,
        RUN.via(Route.WORKER),
        "The URL of a mirror of conda-forge, for toolchains and services.",
        pattern=r"^(https?|file)://\S+$",
    )
    store_megabytes: int = option(
        10_000, RUN, "The size limit of the kept mirrors and dependencies.", ge=0
    )

    gitea_url: str | None = option(None, GITEA, "Gitea's address.", "GITEA_URL")
    gitea_access_token: SecretStr | None = option(None, GITEA, "A token.", "GITEA_ACCESS_TOKEN")
    gitea_username: str | None = option(None, GITEA, "For the actions that manage tokens.")
    gitea_password: SecretStr | None = option(None, GITEA, "The password of that user.")
    gitea_ca_file: Path | None = option(None, GITEA, "The certificate of a private CA.")

    executor: Choice[Executor] | None = option(None, LLM_BLOCK, "The endpoint's preset.", "-e")
    base_url: str | None = option(None, LLM_BLOCK, "The endpoint's address.", "OPENAI_BASE_URL")
    api_keys: Annotated[dict[str, SecretStr], BeforeValidator(read_pairs)] = option(
        {}, LLM_BLOCK, "Keys, as OPENAI_API_KEY=…,GEMINI_API_KEY=…"
    )
    api: Choice[Api] | None = option(None, LLM_BLOCK, "The API to speak (default: by the address).")
    reasoning_effort: Choice[ReasoningEffort] | None = option(
        None, LLM_BLOCK, "How hard the model thinks. Sent only when set."
    )
    model_profile: Choice[ModelProfile] | None = option(
        None, LLM_BLOCK, "`small` gives a weak model narrow choices (default: capable)."
    )
    context_tokens: int | None = option(None, LLM_BLOCK, "The model's context size.", ge=1024)
    reply_tokens: int | None = option(None, LLM_BLOCK, "The longest reply.", ge=1)
    temperature: float | None = option(None, LLM_BLOCK, "Sent only when set.", ge=0)
    prices: Prices = option(None, LLM_BLOCK, "US dollars for a million tokens, as IN,CACHED,OUT.")
    model_timeout: float = option(300, LLM_BLOCK, "The longest wait for a token, in seconds.", gt=0)
    mock_replies: Path | None = option(None, LLM_BLOCK, "The file that `-e mock` replays.")
    daily_tokens: int | None = option(
        None, RUN, "Tokens a day for all runs on this Prefect server.", ge=1, le=2 * 10**9
    )
    daily_repo_tokens: int | None = option(
        None, RUN, "Tokens a day for each repository.", ge=1, le=2 * 10**9
    )
    cache_megabytes: int = option(200, MODEL, "The size limit of the reply cache.", ge=1)

    sandbox: Choice[Literal["auto", "required", "off"]] | None = option(
        None, SAFETY, "`off` runs commands unconfined. `auto` asks if the sandbox cannot start."
    )
    network: bool | None = option(
        None,
        SAFETY.minus("trial"),
        "Give commands the whole network, or none (default: the allowed hosts).",
    )
    allow_host: Hosts = option(
        (), SAFETY, "One more HOST[:PORT] for commands, `setup` and `web_fetch`."
    )
    command_megabytes: int | None = option(
        None, SAFETY, "The memory of one command (default: half of all).", ge=1
    )
    command_processes: int | None = option(
        None, SAFETY, "Processes of one command at once (default: 2,048).", ge=1
    )
    command_file_megabytes: int | None = option(
        None, SAFETY, "The largest file that a command may write.", ge=1, le=10**9
    )
    pass_env: Names = option((), SAFETY, "A variable to pass to every command.")
    setup_env: Names = option((), SAFETY, "A variable to pass to `setup` alone.")
    mounts: Names = option((), SAFETY, "A path that every command may read.")
    setup_mounts: Names = option((), SAFETY, "A path that `setup` alone may read.")
    fetch_hosts: Names = option((), SAFETY, "One more host for `web_fetch` alone.")
    mcp_server: Annotated[tuple[McpServer, ...], BeforeValidator(read_tables)] = option(
        (), SAFETY, "An MCP server whose tools to use, as JSON with name, and command or url."
    )
    redaction: Choice[Literal["redact", "warn", "block", "off"]] = option(
        "redact", SAFETY, "What happens to private data on its way to the model."
    )
    images: bool | None = option(
        None, SAFETY, "Show the model attached images, though redaction cannot see into them."
    )
    redact_patterns: Patterns = option((), SAFETY, "A regular expression for more to redact.")
    internal_hosts: Names = option((), SAFETY, "A domain whose host names are redacted.")
    deny_patterns: Patterns = option(
        (), SAFETY, "A regular expression that blocks a goal or a reply."
    )
    moderation_url: str | None = option(None, SAFETY, "An OpenAI-style moderation endpoint.")
    moderation_model: str | None = option(None, SAFETY, "The model that it should use.")
    moderation_key: SecretStr | None = option(None, SAFETY.via(Route.WORKER), "Its key.")

    host: str = option("127.0.0.1", RECEIVER, "The address that the receiver listens on.")
    port: int = option(8080, RECEIVER, "The receiver's port.", ge=0, le=65535)
    prefect_port: int = option(4200, RECEIVER, "The local Prefect server's port.", ge=0, le=65535)
    pool: str | None = option(
        None, RECEIVER.plus("deploy"), "The work pool whose workers run the flows."
    )
    max_runs: int = option(4, POOL, "Served runs at once, on all workers together.", ge=1)
    org: str | None = option(
        None, RECEIVER.plus("setup campaign"), "An organisation to set up, or alone to serve."
    )
    label: str = option(
        "agent", THREADS.plus("setup"), "The label that hands an issue to the agent."
    )
    allow_user: Names = option((), THREADS, "Someone who may start runs without write access.")
    approval: bool = option(False, THREADS, "Wait for a go-ahead before running a plan.")
    review_opened: bool = option(False, RECEIVER, "Review each new pull request unasked.")
    triage: bool = option(False, RECEIVER, "Look at each new issue, whoever opened it.")
    daily_triages: int = option(20, RECEIVER, "Issues to triage a day, in all repositories.", ge=0)
    triage_tokens: int = option(100_000, SERVED, "Tokens for one triage.", ge=1)
    build_rounds: int = option(3, RECEIVER, "Tries at fixing a red build.", ge=0)
    resumes: int = option(3, RECEIVER, "Times to resume a run whose process died.", ge=0)
    outage_hours: float = option(
        24, SERVED, "How long a served run keeps coming back after a passing fault.", ge=0, le=720
    )
    sweep_seconds: float = option(30, RECEIVER, "Seconds between looks at Gitea.", ge=1)
    schedule: Annotated[tuple[Recurring, ...], BeforeValidator(read_tables)] = option(
        (), POOL, "A recurring goal, as JSON with name, cron, repo and goal."
    )
    webhook_url: str | None = option(
        None, Scope("serve", "setup"), "Where Gitea reaches the receiver."
    )
    webhook_secret: SecretStr | None = option(
        None, RECEIVER.plus("setup"), "Signs deliveries. `setup` makes one.", "GITEA_WEBHOOK_SECRET"
    )
    admin_token: SecretStr | None = option(
        None, Scope("serve", "setup"), "For `setup` to install the webhook."
    )

    ci: bool = option(False, OUTPUT, "Print one JSON object and never wait for input.")
    exit: bool = option(False, OUTPUT, "Do not ask for a next goal.")
    verbose: bool = option(False, OUTPUT, "Show logs and tracebacks.", "-v")
    log_file: Path | None = option(None, OUTPUT, "Where the log goes.")
    config_file: Path | None = option(None, OUTPUT, "A TOML file of these options.")
    home: Path = option(
        platformdirs.user_data_path("prefect-gitea"), OUTPUT, "For clones, cache and logs."
    )

    _gives_way: frozenset[str] = PrivateAttr(frozenset())

    @classmethod
    def load(cls, flags: Mapping[str, Any] | None = None) -> Self:
        """A flag beats the environment, which beats the config file."""
        given = _from_environment() | dict(flags or {})
        try:
            settings = cls.model_validate(_from_file(given.get("config_file")) | given)
        except ValidationError as error:
            raise UsageError(f"Wrong option: {explain(error)}") from None
        keys = {name: SecretStr(os.environ[name]) for name in KEY_VARIABLES if os.getenv(name)}
        explicit = settings.api_keys
        keys = keys | explicit if "api_keys" in given else explicit | keys
        home = settings.home.expanduser().resolve()
        return settings.model_copy(update={"api_keys": keys, "home": home})

    @property
    def options(self) -> Options:
        return Options(**self.model_dump(include=set(Options.model_fields)))

    def overlaid(self, options: Options | None) -> Self:
        """These settings with one run's own options, which nothing overrules."""
        given = options.model_dump(exclude_unset=True) if options else {}
        return self.model_copy(update=given).giving_way(self.gives_way - given.keys())

    @property
    def gives_way(self) -> frozenset[str]:
        """The options that an edit of their block overrules, if they are as `setup` saw them."""
        return self._gives_way

    def giving_way(self, names: Iterable[str]) -> Self:
        copy = self.model_copy()
        copy._gives_way = frozenset(names)
        return copy

    def secrets(self) -> list[str]:
        """The credentials that these settings hold, for redaction."""
        values = [*self.api_keys.values(), *(value for _, value in self)]
        return [value.get_secret_value() for value in values if isinstance(value, SecretStr)]

    def active(self) -> AbstractContextManager[None]:
        """Hand the settings to the flows called inside, in memory and not as parameters."""
        return scoped(_active, self)

    @classmethod
    def current(cls) -> "Settings":
        return _active.get(None) or cls.load()


KEY_VARIABLES = (
    "LLM_API_KEY",
    "OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "ANTHROPIC_API_KEY",
    "OPENROUTER_API_KEY",
    "DEEPSEEK_API_KEY",
    "AZURE_OPENAI_API_KEY",
)
_active: ContextVar[Settings] = ContextVar("settings")


DECLARED = {
    name: next(each for each in field.metadata if isinstance(each, Declaration))
    for name, field in Settings.model_fields.items()
}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def routed(*routes: Route) -> set[str]:
    """The names of the options that take one of these routes."""
    return {name for name, declared in DECLARED.items() if declared.scope.route in routes}


def _from_environment() -> dict[str, str]:
    return {
        name: value
        for name, declared in DECLARED.items()
        for variable in (*declared.variables, f"GITEA_AGENT_{name.upper()}")
        if (value := os.getenv(variable, "").strip())
    }


def _from_file(named: str | Path | None) -> dict[str, Any]:
    path = Path(named or platformdirs.user_config_path("prefect-gitea") / "config.toml")
    if not named and not path.exists():
        return {}
    try:
        return parse_toml(path.expanduser().read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read the config file {path}: {error.strerror}.") from None


def parse_toml(data: bytes, source: str) -> dict[str, Any]:
    """A TOML file's keys, spelled as field names."""
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not valid TOML in UTF-8: {error}") from None
    fields = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(fields) < len(table):
        raise UsageError(f"{source} sets one option twice, in different spellings.")
    return fields
