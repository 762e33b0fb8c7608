"""Every option, declared once. A field here is a flag, a variable and a key of the config file."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
)

from prefect_gitea.errors import UsageError, explain
from prefect_gitea.option_types import (
    Choice,
    McpServer,
    Names,
    Patterns,
    Recurring,
    read_pairs,
    read_tables,
)
from prefect_gitea.repository_rules import Globs, OperatorRules
from prefect_gitea.scope import scoped


@dataclass(frozen=True)
class Spelling:
    """Where an option stands in `--help`, and what else it is called."""

    section: str
    flags: tuple[str, ...]
    variables: tuple[str, ...]


def option(default: Any, section: str, description: str, *aliases: str, **limits: Any) -> Any:
    field = Field(default, description=description, **limits)
    flags = tuple(alias for alias in aliases if alias.startswith("-"))
    field.metadata.append(Spelling(section, flags, tuple(a for a in aliases if a not in flags)))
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

    concurrency: int = option(4, "run", "Nodes that run at once.", "-c", ge=1, le=256)
    attempts: int = option(3, "run", "Attempts for each node.", ge=1, le=100)
    replans: int = option(2, "run", "Times to plan again after a failure.", ge=0, le=100)
    timeout: float = option(600, "run", "Seconds that one command may take.", gt=0)
    max_steps: int = option(200, "run", "Model turns in one tool loop.", ge=1)
    session: str | None = option(None, "run", "A name by which to continue this work later.")
    fresh: bool = option(False, "run", "Drop the unfinished run and bypass cached replies.")
    git_enable: bool = option(True, "git", "Commit the change on a new branch.")
    git_push: bool = option(False, "git", "Push the branch to origin.")
    git_branch: str | None = option(None, "git", "The branch to commit on.")
    model: str | None = option(None, "model", "The model.", "--executor-model", "OPENAI_MODEL")
    planner: str | None = option(None, "model", "An LLM block to plan with.")
    max_tokens_total: int | None = option(None, "model", "Stop after this many tokens.", ge=1)
    no_cache: bool = option(False, "model", "Neither read nor store cached replies.")
    permission_mode: Choice[PermissionMode] | None = option(
        None, "safety", "What runs without asking: `default` on a terminal, else `ci`."
    )
    allow: Names = option((), "safety", "A tool or action to allow in any mode.")
    deny: Names = option((), "safety", "A tool or action to deny in any mode.")
    unprotect: Globs = option((), "safety", "A protected path or glob that this run may change.")
    strict: bool = option(False, "safety", "In `prompt`, fail on any failed or denied call.")


class Settings(Options):
    """The options, and what belongs to the machine and its operator."""

    prompt: str | None = option(None, "job", "The goal.")
    directory: Path | None = option(None, "job", "The checkout to work in (default: .).", "-d")
    repo: str | None = option(None, "job", "A Gitea repository, as OWNER/NAME.")
    base: str | None = option(None, "job", "The branch to start from and merge into.")
    issue: int | None = option(None, "job", "Take the goal from this issue.", ge=1)
    plan: Path | None = option(None, "job", "Run this plan (JSON or YAML).")
    verify: str | None = option(None, "job", "The command that must pass at the end.")
    patience: float = option(120, "run", "Seconds to wait out a passing fault.", ge=0, le=86400)
    keep_days: int | None = option(
        None,
        "run",
        "Days to keep ended runs' journals, conversations and worktrees.",
        ge=1,
        le=36500,
    )
    detect_setup: bool = option(True, "run", "In a clone with no `setup`, work one out.")
    repository: Annotated[tuple[OperatorRules, ...], BeforeValidator(read_tables)] = option(
        (), "run", "Rules for repositories, as JSON with match, setup, verify and protected."
    )
    store_megabytes: int = option(
        10_000, "run", "The size limit of the kept mirrors and dependencies.", ge=0
    )

    gitea_url: str | None = option(None, "gitea", "Gitea's address.", "GITEA_URL")
    gitea_access_token: SecretStr | None = option(None, "gitea", "A token.", "GITEA_ACCESS_TOKEN")
    gitea_username: str | None = option(None, "gitea", "For the actions that manage tokens.")
    gitea_password: SecretStr | None = option(None, "gitea", "The password of that user.")
    gitea_ca_file: Path | None = option(None, "gitea", "The certificate of a private CA.")

    executor: Choice[Executor] | None = option(None, "model", "The endpoint's preset.", "-e")
    base_url: str | None = option(None, "model", "The endpoint's address.", "OPENAI_BASE_URL")
    api_keys: Annotated[dict[str, SecretStr], BeforeValidator(read_pairs)] = option(
        {}, "model", "Keys, as OPENAI_API_KEY=…,GEMINI_API_KEY=…"
    )
    api: Choice[Api] | None = option(None, "model", "The API to speak (default: by the address).")
    reasoning_effort: Choice[ReasoningEffort] | None = option(
        None, "model", "How hard the model thinks. Sent only when set."
    )
    model_profile: Choice[ModelProfile] | None = option(
        None, "model", "`small` gives a weak model narrow choices (default: capable)."
    )
    context_tokens: int | None = option(None, "model", "The model's context size.", ge=1024)
    reply_tokens: int | None = option(None, "model", "The longest reply.", ge=1)
    temperature: float | None = option(None, "model", "Sent only when set.", ge=0)
    model_timeout: float = option(300, "model", "The longest wait for a token, in seconds.", gt=0)
    mock_replies: Path | None = option(None, "model", "The file that `-e mock` replays.")
    daily_tokens: int | None = option(
        None, "run", "Tokens a day for all runs on this Prefect server.", ge=1, le=2 * 10**9
    )
    daily_repo_tokens: int | None = option(
        None, "run", "Tokens a day for each repository.", ge=1, le=2 * 10**9
    )
    cache_megabytes: int = option(200, "model", "The size limit of the reply cache.", ge=1)

    sandbox: Choice[Literal["auto", "required", "off"]] | None = option(
        None, "safety", "Run commands under bubblewrap (default: auto; required when served)."
    )
    network: bool | None = option(None, "safety", "Network for commands (off when served).")
    command_megabytes: int | None = option(
        None, "safety", "The memory of one command, with all its processes.", ge=1
    )
    command_processes: int | None = option(
        None, "safety", "Processes of one command at once.", ge=1
    )
    command_file_megabytes: int | None = option(
        None, "safety", "The largest file that a command may write.", ge=1, le=10**9
    )
    pass_env: Names = option((), "safety", "A variable to pass to every command.")
    setup_env: Names = option((), "safety", "A variable to pass to `setup` alone.")
    mounts: Names = option((), "safety", "A path that every command may read.")
    setup_mounts: Names = option((), "safety", "A path that `setup` alone may read.")
    fetch_hosts: Names = option((), "safety", "A private host that `web_fetch` may reach.")
    mcp_server: Annotated[tuple[McpServer, ...], BeforeValidator(read_tables)] = option(
        (), "safety", "An MCP server whose tools to use, as JSON with name, and command or url."
    )
    redaction: Choice[Literal["redact", "warn", "block", "off"]] = option(
        "redact", "safety", "What happens to private data on its way to the model."
    )
    images: bool = option(True, "safety", "Show the model attached images, which are not redacted.")
    redact_patterns: Patterns = option((), "safety", "A regular expression for more to redact.")
    internal_hosts: Names = option((), "safety", "A domain whose host names are redacted.")
    deny_patterns: Patterns = option(
        (), "safety", "A regular expression that blocks a goal or a reply."
    )
    moderation_url: str | None = option(None, "safety", "An OpenAI-style moderation endpoint.")
    moderation_model: str | None = option(None, "safety", "The model that it should use.")
    moderation_key: SecretStr | None = option(None, "safety", "Its key.")

    host: str = option("127.0.0.1", "serve", "The address that the receiver listens on.")
    port: int = option(8080, "serve", "The receiver's port.", ge=0, le=65535)
    prefect_port: int = option(4200, "serve", "The local Prefect server's port.", ge=0, le=65535)
    pool: str | None = option(None, "serve", "The work pool whose workers run the flows.")
    max_runs: int = option(4, "serve", "Served runs at once, on all workers together.", ge=1)
    org: str | None = option(None, "serve", "An organisation to set up, or alone to serve.")
    label: str = option("agent", "serve", "The label that hands an issue to the agent.")
    allow_user: Names = option((), "serve", "Someone who may start runs without write access.")
    approval: bool = option(False, "serve", "Wait for a go-ahead before running a plan.")
    review_opened: bool = option(False, "serve", "Review each new pull request unasked.")
    build_rounds: int = option(3, "serve", "Tries at fixing a red build.", ge=0)
    resumes: int = option(3, "serve", "Times to resume a run whose process died.", ge=0)
    outage_hours: float = option(
        24, "serve", "How long a served run keeps coming back after a passing fault.", ge=0, le=720
    )
    sweep_seconds: float = option(30, "serve", "Seconds between looks at Gitea.", ge=1)
    schedule: Annotated[tuple[Recurring, ...], BeforeValidator(read_tables)] = option(
        (), "serve", "A recurring goal, as JSON with name, cron, repo and goal."
    )
    webhook_url: str | None = option(None, "serve", "Where Gitea reaches the receiver.")
    webhook_secret: SecretStr | None = option(
        None, "serve", "Signs deliveries. `setup` makes one.", "GITEA_WEBHOOK_SECRET"
    )
    admin_token: SecretStr | None = option(None, "serve", "For `setup` to install the webhook.")

    ci: bool = option(False, "output", "Print one JSON object and never wait for input.")
    exit: bool = option(False, "output", "Do not ask for a next goal.")
    verbose: bool = option(False, "output", "Show logs and tracebacks.", "-v")
    log_file: Path | None = option(None, "output", "Where the log goes.")
    config_file: Path | None = option(None, "output", "A TOML file of these options.")
    home: Path = option(
        platformdirs.user_data_path("prefect-gitea"), "output", "For clones, cache and logs."
    )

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
        return self.model_copy(update=options.model_dump(exclude_unset=True) if options else {})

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


def spelling(name: str) -> Spelling:
    return next(m for m in Settings.model_fields[name].metadata if isinstance(m, Spelling))


def _from_environment() -> dict[str, str]:
    return {
        name: value
        for name in Settings.model_fields
        for variable in (*spelling(name).variables, f"GITEA_AGENT_{name.upper()}")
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
