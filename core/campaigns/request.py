"""What a campaign is asked to do."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from prefect_gitea.digest import digest
from prefect_gitea.errors import UsageError
from prefect_gitea.markdown import line
from prefect_gitea.option_types import read_globs
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.workspace.checkout import branch_name

_PART = r"(?:[\w.*?-]|\[!?[\w.-]+\])+"
_PATTERN = re.compile(rf"!?{_PART}/{_PART}", re.ASCII)

MAX_BYTES = 400_000
"""The goal and the plan reach each run as parameters, of which Prefect takes 512 KiB."""


def read_patterns(given: str | Sequence[str]) -> tuple[str, ...]:
    """Return the patterns in lower case, split at commas and with `{a,b}` spelled out."""
    try:
        patterns = read_globs(given if isinstance(given, str) else list(given))
    except ValueError as error:
        raise UsageError(f"Bad pattern: {line(str(error), 200)}.") from None
    for pattern in patterns:
        if not _PATTERN.fullmatch(pattern):
            raise UsageError(
                f"Bad pattern {line(pattern)!r}: write OWNER/NAME, as in 'acme/svc-*'."
            )
    return tuple(pattern.lower() for pattern in patterns)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Tell whether a pattern takes the name in and none leaves it out.

    Only `!` takes all others.
    """
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"]
    unwanted = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    return _any(name, wanted) and not _any(name, unwanted)


def owners(patterns: Sequence[str]) -> set[str] | None:
    """Return the only owners that can match. None if any can."""
    named = {pattern.partition("/")[0] for pattern in patterns if not pattern.startswith("!")}
    return named if named and not re.search(r"[*?\[]", "".join(named)) else None


def _any(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)


@dataclass(frozen=True)
class Campaign:
    goal: str | None = None
    repos: str | Sequence[str] = ()
    org: str | None = None
    topic: str | None = None
    only_if: str | None = None
    plan: Plan | None = None
    verify: str | None = None
    base: str | None = None
    max_open: int | None = None
    after: Mapping[str, str] = field(default_factory=dict)
    dashboard: str | None = None
    dry_run: bool = False
    at_once: int = 4
    name: str | None = None
    """A session's or a schedule's name. It stands for the goal, which may then be reworded."""
    recurring: bool = False
    """Each start is a new round, also for the repositories that an earlier one finished."""

    def __post_init__(self) -> None:
        if not ((self.goal or "").strip() or self.plan):
            raise UsageError("Nothing to do: give a goal, or --plan FILE.")
        chosen = any(not pattern.startswith("!") for pattern in self.patterns)
        if not (chosen or self.org or self.topic):
            raise UsageError("Say where: give --repos OWNER/NAME,…, --org or --topic.")
        for flag, number in (("--max-open", self.max_open), ("--at-once", self.at_once)):
            if number is not None and number < 1:
                raise UsageError(f"{flag} must be 1 or more.")
        if self.only_if is not None and not self.only_if.strip():
            raise UsageError("--only-if is empty. Give a command, or leave it out.")
        if len(f"{self.goal}{self.plan and self.plan.to_json()}".encode()) > MAX_BYTES:
            raise UsageError(f"The goal and the plan are over the limit of {MAX_BYTES:,} bytes.")

    @property
    def patterns(self) -> tuple[str, ...]:
        return read_patterns(self.repos)

    @property
    def text(self) -> str:
        """The goal in words."""
        plan = self.plan
        return (self.goal or "").strip() or (plan and (plan.goal or plan.title)) or "Run the plan"

    @property
    def title(self) -> str:
        return line(self.text.strip().split("\n")[0])

    @property
    def key(self) -> str:
        """What makes two starts the same campaign. The choice of repositories is no part of it."""
        work = self.name or (self.text, self.plan and self.plan.to_json())
        return digest("campaign", work, self.base)

    def branch(self, round: int = 1) -> str:
        """Return the branch in each repository, by which its pull request is found again."""
        stem = f"agent/{branch_name(self.name or self.title)}-{self.key[:6]}"
        return stem if round == 1 else f"{stem}-{round}"
