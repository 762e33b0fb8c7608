"""What the checks say of the final tree, and how a pull request puts that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from prefect_gitea.markdown import LISTED, code
from prefect_gitea.result import CheckResult, CheckStatus
from prefect_gitea.verify.commands import runs_tests
from prefect_gitea.verify.definitions import SuiteChange
from prefect_gitea.verify.failure import Failure
from prefect_gitea.verify.results import Loss
from prefect_gitea.workspace.patch import Patch
from prefect_gitea.workspace.recipe import CheckSpec

if TYPE_CHECKING:
    from prefect_gitea.verify.check import CheckRun

NAMED = 20


@dataclass(frozen=True)
class Row:
    """What one check says of the change."""

    spec: CheckSpec
    status: CheckStatus
    note: str = ""
    """A few words after the status, in Markdown."""
    remark: str = ""
    """A sentence for the summary, in Markdown."""
    counts: bool = True
    """Its passing says something about the change."""
    after: "CheckRun | None" = None
    """Its run on the final tree, if that got to its end."""
    before: "CheckRun | None" = None
    """Its run without the change, if that was needed."""
    new: tuple[str, ...] = ()
    """The failing tests and the findings that the base does not have."""
    old: tuple[str, ...] = ()
    lost: Loss = field(default_factory=Loss)
    failure: Failure | None = None
    """Why it stops the change."""
    parts: "tuple[Row, ...]" = ()
    """What ran in its place, if it is too slow."""

    @property
    def verifies(self) -> bool:
        return self.status == "passed" and self.counts

    @property
    def ran_tests(self) -> bool:
        """Whether its output names tests, or else its command is one that runs them."""
        if self.spec.left_to_ci or not self.counts:
            return False
        named = any(row.after and row.after.results for row in (self, *self.parts))
        return named or runs_tests(self.spec)

    @property
    def flaky(self) -> tuple[str, ...]:
        """Tests, or whole commands, that both failed and passed on one tree."""
        runs = (run for row in (self, *self.parts) for run in (row.after, row.before) if run)
        return tuple(name for run in runs for name in run.flaky)

    @property
    def result(self) -> CheckResult:
        return CheckResult(name=self.spec.name, command=self.spec.command, status=self.status)

    def sentences(self) -> Iterator[str]:
        """Say what there is to say beyond "it passes"."""
        name = code(self.spec.name)
        if self.remark:
            yield self.remark
        if self.status == "failed":
            which = listed(self.new) or name
            yield f"**Fails on this branch, and not on its base:** {which}."
        elif self.status == "failed before":
            yield f"{name} failed before this change, and still fails."
        if self.after and self.after.results.none_ran:
            yield f"No test ran in {name}."
            if self.old:
                yield f"These could not be loaded: {listed(self.old)}."
        elif self.after and self.after.results.findings and self.old:
            yield f"Its {len(self.old):,} old finding(s): {listed(self.old, 5)}."
        elif self.old and self.status != "passed":
            none_new = "No test fails newly. " if self.status == "failed before" else ""
            yield f"{none_new}The old failures: {listed(self.old)}."


@dataclass(frozen=True)
class Verdict:
    rows: tuple[Row, ...] = ()
    lost: Loss = field(default_factory=Loss)
    lost_by_run: Loss = field(default_factory=Loss)
    """The same, but since this run began. The model is asked about these."""
    uncommitted: tuple[str, ...] = ()
    """Ignored files that the model edited, which the commit lacks."""
    missing_tools: tuple[str, ...] = ()
    """The toolchains that the repository asks for, and that the checks ran without."""
    tests_left: bool = False
    """None of the repository's tests ran here, and what is left to CI may run them."""
    reproduced: bool = False
    """The change's tests fail without the rest of it."""
    files: tuple[str, ...] = ()
    """Those that the whole branch changes."""
    by_products: Patch = ()
    """Changes that the tests wrote when the model ran them, which are to be taken back."""
    tests: SuiteChange = field(default_factory=SuiteChange)

    @property
    def verified(self) -> bool:
        return self.passes and not self.tests_left

    @property
    def passes(self) -> bool:
        """Whether every check that ran has passed, and one of them says something."""
        ran = [row for row in self.rows if not row.spec.left_to_ci]
        passed = all(row.status == "passed" for row in ran) and any(row.counts for row in ran)
        return passed and not (self.lost or self.uncommitted)

    @property
    def flaky(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for row in self.rows for name in row.flaky))

    def summary(self, validated: int = 0) -> str:
        """Write a paragraph on the checks. `validated` nodes passed a validation of their own."""
        said = ["Verified:"] if self.verified else []
        passed = [r.spec.name for row in self.rows for r in row.parts or [row] if r.verifies]
        if passed:
            said.append(f"{listed(passed)} {'pass' if passed[1:] else 'passes'}.")
        if left := sum(row.status == "left to CI" for row in self.rows):
            said.append(f"{left} {'check is' if left == 1 else 'checks are'} left to CI.")
        if self.tests_left and passed:
            said.append("No test ran here.")
        if self.reproduced:
            said.append("The new tests fail without the fix, and pass with it.")
        said += (sentence for row in self.rows for sentence in row.sentences())
        if self.missing_tools:
            said.append(f"**Checked without** {listed(self.missing_tools)}: its download failed.")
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
        if passed or any(row.old or row.status == "failed" for row in self.rows):
            said.append("So this change is not verified.")
        elif validated:
            own = f"{validated} node(s) passed their own validation"
            said.append(f"The final tree is not verified; {own}.")
        else:
            said.append("This change is not verified: no check passed on it.")
        return " ".join(said)

    def table(self) -> list[Sequence[str]]:
        """Return the cells of a table with a row for each check. It is empty if there is none."""
        rows: list[Sequence[str]] = [
            (code(r.spec.name, 80), code(r.spec.command, 100) if r.spec.command else "", status)
            for r in self.rows[:LISTED]
            if (status := f"{r.status}: {r.note}" if r.note else r.status)
        ]
        if more := self.rows[LISTED:]:
            rows.append((f"and {len(more)} more", "", ""))
        return rows and [("Check", "Command", "Result"), ["---"] * 3, *rows]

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
