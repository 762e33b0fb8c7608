"""The options that are more than one value, and how each is read from a flag or a file."""

import json
import math
import re
import shlex
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

T = TypeVar("T")

MAX_GLOBS = 1000
MAX_CHARACTERS = 20_000
SERVICES = ("postgresql", "mysql", "mariadb", "redis")
MAX_LISTED = 100
MAX_PACKAGE_CHARACTERS = 100
_BOUND = r"(?:[<>=!~]=|[<>=])\d[\w.*]*"
_PACKAGE = re.compile(rf"[a-z0-9][\w.-]*(?:{_BOUND}(?:,{_BOUND})*)?", re.ASCII)
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")
_SEPARATOR = re.compile(r"[,\n]")


def _split(value: Any) -> Any:
    """A list of names, which come separated by commas, in a list, or both."""
    if type(value) is list and all(type(item) is str for item in value):
        value = ",".join(value)
    return (
        [part.strip() for part in value.split(",") if part.strip()] if type(value) is str else value
    )


def read_pairs(value: Any) -> Any:
    if type(value) is not str:
        return value
    if not all("=" in pair for pair in _split(value)):
        raise ValueError("expected NAME=VALUE,NAME=VALUE")
    return dict(pair.split("=", 1) for pair in _split(value))


def _check_hosts(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        found = re.fullmatch(
            r"(?:(?:\*\.)?[\w-]+(?:\.[\w-]+)*\.?|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", name
        )
        if not found or not 0 < int(found[1] or 1) < 2**16:
            raise ValueError("expected HOST or HOST:PORT, such as *.example.com or localhost:5432")
    return names


def check_login(url: str | None) -> str | None:
    """Refuse a URL whose login a parser would take for a part of the address, and so show."""
    login = (url or "").partition("://")[2].rpartition("@")[0]
    if re.search(r"[/?#\[\]\\]", login) and not str(url).startswith("file:///"):
        raise ValueError("percent-encode the login, such as %2F for /, and any later @ as %40")
    return url


def _read_prices(value: Any) -> str | None:
    """Three prices as one text, which is how a block's form shows them. Empty is none."""
    parts = value.split(",") if type(value) is str else value
    if value is None or (type(value) is str and not value.strip()):
        return None
    try:
        prices = [float(str(part).strip().removeprefix("$")) for part in parts]
    except (TypeError, ValueError):
        prices = []
    if len(prices) != 3 or not all(0 <= price < math.inf for price in prices):
        raise ValueError("expected IN,CACHED,OUT in dollars a million tokens, such as 3,0.3,15")
    return ",".join(f"{price:.12g}" for price in prices)


Prices = Annotated[str | None, BeforeValidator(_read_prices)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split)]
Hosts = Annotated[Names, AfterValidator(_check_hosts)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if type(v) is str else v)]
Choice = Annotated[T, BeforeValidator(lambda v: v.strip().lower() if type(v) is str else v)]
_TABLE = ConfigDict(
    frozen=True,
    extra="forbid",
    defer_build=True,
    alias_generator=lambda name: name.replace("_", "-"),
    validate_by_name=True,
)


class Recurring(BaseModel):
    """A goal on a cron schedule: in one repository, or as a campaign in many."""

    model_config = _TABLE

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]*$")
    cron: str
    repo: str | None = Field(None, pattern=r"^[\w.-]+/[\w.-]+$")
    goal: str = Field(min_length=1)
    base: str | None = None
    verify: str | None = None
    timezone: str | None = None

    repos: Patterns = ()
    org: str | None = None
    topic: str | None = None
    only_if: str | None = None
    max_open: int | None = None
    after: dict[str, str] = {}
    dashboard: str | None = None

    @model_validator(mode="after")
    def _one_or_many(self) -> Self:
        if bool(self.repo) == bool(self.repos or self.org or self.topic):
            raise ValueError("give either repo, or for a campaign repos, org or topic")
        if self.repo and (self.only_if or self.max_open or self.after or self.dashboard):
            raise ValueError("only-if, max-open, after and dashboard need repos in place of repo")
        return self


TierName = Literal["safe", "moderate", "dangerous", "escalation"]


class McpServer(BaseModel):
    """An MCP server whose tools the agent may use. It names variables, and holds no secret."""

    model_config = _TABLE

    name: str = Field(pattern=r"^[a-z][a-z0-9-]{0,23}$")
    command: Annotated[
        tuple[str, ...], BeforeValidator(lambda v: shlex.split(v) if type(v) is str else v)
    ] = ()
    pass_env: Names = ()
    url: str | None = Field(None, pattern=r"^https?://[^/@\s]+(/\S*)?$")
    token_env: str | None = None
    tier: Choice[TierName] = "dangerous"
    tiers: dict[str, Choice[TierName]] = {}

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if self.token_env if self.command else self.pass_env:
            raise ValueError("pass-env goes with a command, and token-env with a url")
        return self

    @property
    def prefix(self) -> str:
        """What the names of its tools start with."""
        return f"{self.name}__"

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.token_env,) if self.token_env else self.pass_env


def read_tables(value: Any) -> Any:
    """A list of tables, which come from TOML, or as JSON from a flag or a variable."""
    items = value if type(value) in (list, tuple) else [value]
    parsed = [json.loads(item) if type(item) is str else item for item in items]
    return [table for item in parsed for table in (item if type(item) is list else [item])]


def read_globs(value: Any) -> Any:
    """Globs from a list or one string: split at commas and lines, and with `{a,b}` spelled out."""
    texts = [value] if type(value) is str else value
    if type(texts) not in (list, tuple) or not all(type(text) is str for text in texts):
        return value
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise ValueError(f"the globs are over the limit of {MAX_CHARACTERS:,} characters")
    globs = (_tidy(glob) for text in texts for part in _split_globs(text) for glob in _expand(part))
    return tuple(dict.fromkeys(filter(None, globs)))


def _split_globs(text: str) -> list[str]:
    """Split at the separators outside braces."""
    parts, depth = [""], 0
    for character in text:
        depth += {"{": 1, "}": -1}.get(character, 0)
        if depth < 0:
            break
        if not depth and _SEPARATOR.match(character):
            parts.append("")
        else:
            parts[-1] += character
    if depth:
        raise ValueError(f"the braces in {text!r} do not match")
    return parts


def _expand(glob: str) -> list[str]:
    done, waiting = [], [glob]
    while waiting:
        if not (choice := _CHOICE.search(each := waiting.pop())):
            done.append(each)
            continue
        before, after = each[: choice.start()], each[choice.end() :]
        waiting += [before + word.strip() + after for word in reversed(choice[1].split(","))]
        if len(done) + len(waiting) > MAX_GLOBS:
            raise ValueError(f"{glob!r} stands for more than {MAX_GLOBS:,} globs")
    return done


def _tidy(written: str) -> str:
    glob = re.sub(r"/+(\./+)*", "/", written.strip().replace("\\", "/"))
    if re.search(r"/\s|\s\*|[;|]", glob):
        raise ValueError(f"{written.strip()!r} looks like several globs: put commas between them")
    if ".." in glob.split("/"):
        raise ValueError(f"{glob!r} leads out of the repository")
    return "*" if glob in (".", "/", "./") else glob


Globs = Annotated[tuple[str, ...], BeforeValidator(read_globs)]


def _read_package(written: str) -> str:
    """A package of conda-forge. No channel or address can be named."""
    spec = re.sub(r"(?<=\w)(?: +|@)(?=\d)", "=", written.strip().lower()).replace(" ", "")
    if len(spec) > MAX_PACKAGE_CHARACTERS or not _PACKAGE.fullmatch(spec):
        raise ValueError("expected NAME or NAME=VERSION, such as python=3.13")
    return spec


Packages = Annotated[
    tuple[Annotated[str, AfterValidator(_read_package)], ...],
    BeforeValidator(lambda v: _split(v) if type(v) is str else v),
    Field(max_length=MAX_LISTED),
]


def _check_services(specs: tuple[str, ...]) -> tuple[str, ...]:
    if any(re.split("[<>=!~]", spec)[0] not in SERVICES for spec in specs):
        raise ValueError(f"expected {', '.join(SERVICES)}, each with or without a version")
    return specs


class Rules(BaseModel):
    """The keys of `.gitea/agent.toml`. None means that a key is not given."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    tools: Packages | None = None
    services: Annotated[Packages, AfterValidator(_check_services)] | None = None
    setup: str | None = None
    verify: Annotated[Patterns, Field(max_length=MAX_LISTED)] | None = None
    protected: Globs | None = None
    review: dict[str, Any] | None = None
    """A table that only a review reads and checks."""


class OperatorRules(Rules):
    """The operator's rules for the repositories whose OWNER/NAME matches a glob."""

    match: Globs = Field(min_length=1)
