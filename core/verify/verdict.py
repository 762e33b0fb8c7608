"""What the checks say of the final tree, and how a pull request puts that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from prefect_gitea.markdown import code
from prefect_gitea.verify.definitions import SuiteChange
from prefect_gitea.verify.results import Loss, Results
from prefect_gitea.workspace.patch import Patch

NAMED = 20


@dataclass(frozen=True)
class SlowCheck:
    """A check that outlasts the time limit, and the test files that ran in its place."""

    command: str
    limit: float
    ran: tuple[str, ...] = ()
    unfinished: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verdict:
    passed: tuple[str, ...] = ()
    """The commands that exit 0, and count."""
    inconclusive: tuple[str, ...] = ()
    """The model's own checks, if their exit status of 0 says nothing of the change."""
    empty: tuple[str, ...] = ()
    """The commands whose runner found no test, skipped all, or could load none."""
    still_failing: str | None = None
    """The project's own test command, if it fails through no fault of this run."""
    old_failures: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    """What fails by other commits of the branch, and not on its base."""
    flaky: tuple[str, ...] = ()
    """Tests, or whole commands, that both failed and passed on one tree."""
    lost: Loss = field(default_factory=Loss)
    lost_by_run: Loss = field(default_factory=Loss)
    """The same, but since this run began. The model is asked about these."""
    slow: tuple[SlowCheck, ...] = ()
    unproven: bool = False
    """A command that must pass did not get to its end."""
    uncommitted: tuple[str, ...] = ()
    """Ignored files that the model edited, which the commit lacks."""
    reproduced: bool = False
    """The change's tests fail without the rest of it."""
    files: tuple[str, ...] = ()
    """Those that the whole branch changes."""
    by_products: Patch = ()
    """Changes that the new tests wrote when the model ran them, which are to be taken back."""
    tests: SuiteChange = field(default_factory=SuiteChange)
    results: Mapping[str, Results] = field(default_factory=dict)
    """What each command that ran to its end said of each test."""

    @property
    def verified(self) -> bool:
        """Whether a check passed. The model's own cannot outweigh the project's failing tests."""
        doubts = (self.still_failing, self.lost, self.unproven, self.uncommitted)
        return bool(self.passed) and not any(doubts)

    def __add__(self, other: "Verdict") -> "Verdict":
        """Combine the verdicts of two checks."""
        return Verdict(
            passed=_union(self.passed, other.passed),
            still_failing=self.still_failing or other.still_failing,
            old_failures=_union(self.old_failures, other.old_failures),
            flaky=_union(self.flaky, other.flaky),
            lost=self.lost + other.lost,
            inconclusive=self.inconclusive + other.inconclusive,
            empty=self.empty + other.empty,
            results={**self.results, **other.results},
            slow=self.slow + other.slow,
            unproven=self.unproven or other.unproven,
        )

    def summary(self, validated: int = 0) -> str:
        """Write a paragraph on the checks. `validated` nodes passed a validation of their own."""
        said = ["Verified:"] if self.verified else []
        said += (f"{code(command)} passes." for command in self.passed)
        said += (
            f"{code(command)}, which the model chose, does not count: it exits 0 without the "
            "change too, or though tests fail."
            for command in self.inconclusive
        )
        said += map(_slowness, self.slow)
        if self.reproduced:
            said.append("The new tests fail without the fix, and pass with it.")
        said += self._failures()
        if self.flaky:
            said.append(f"Flaky, and so no proof of anything: {listed(self.flaky)}.")
        if self.lost.tests:
            said.append(f"**Tests that no longer run:** {listed(self.lost.tests)}.")
        elif self.lost:
            said.append(f"**{self.lost.fewer} fewer test(s) pass than before.**")
        if self.uncommitted:
            said.append(f"**Edited, but ignored by git:** {listed(self.uncommitted)}.")
        if self.verified:
            return " ".join(said)
        if self.passed or self.old_failures or self.broken:
            said.append("So this change is not verified.")
        elif validated:
            own = f"{validated} node(s) passed their own validation"
            said.append(f"The final tree is not verified; {own}.")
        else:
            said.append("This change is not verified: no check passed on it.")
        return " ".join(said)

    def _failures(self) -> Iterator[str]:
        if self.broken:
            yield f"**Fails on this branch, and not on its base:** {listed(self.broken)}."
        elif self.still_failing:
            yield f"{code(self.still_failing)} failed before this change, and still fails."
        if self.empty:
            yield f"No test ran in {listed(self.empty)}."
            if self.old_failures:
                yield f"These could not be loaded: {listed(self.old_failures)}."
        elif self.old_failures:
            none_new = "" if self.broken else "No test fails newly. "
            yield f"{none_new}The old failures: {listed(self.old_failures)}."

    def test_changes(self) -> str:
        """Write a paragraph for each thing that the change does to tests."""
        kinds = {
            "Adds tests:": self.tests.added,
            "**This changes existing tests:**": self.tests.changed,
            "**This skips existing tests:**": self.tests.skipped,
            "**This removes tests:**": self.tests.removed,
        }
        return "\n\n".join(f"{lead} {listed(names)}" for lead, names in kinds.items() if names)


def listed(names: Sequence[str], most: int = NAMED) -> str:
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(map(code, names[:most])) + more


def _slowness(slow: SlowCheck) -> str:
    said = f"{code(slow.command)} outlasts the time limit of {slow.limit:g} s (`--timeout`)"
    if slow.ran:
        said += f", so only tests that reach the changed files ran: {listed(slow.ran, 2 * NAMED)}"
    if slow.unfinished:
        said += f". These did not finish either: {listed(slow.unfinished)}"
    return f"{said}."


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))
