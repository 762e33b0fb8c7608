"""How a check ends without the change. It runs there only when needed, and once in a run."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from prefect_gitea.verify.check import Check, CheckRun
from prefect_gitea.verify.commands import is_quick
from prefect_gitea.verify.context import CheckContext
from prefect_gitea.verify.definitions import SuiteChange, defined_tests
from prefect_gitea.verify.entries import Baseline
from prefect_gitea.verify.results import Results, outer_name
from prefect_gitea.verify.runners import read_output
from prefect_gitea.verify.tree import changed_tests, installed_without, old_text
from prefect_gitea.workspace.dependencies import is_manifest
from prefect_gitea.workspace.patch import Change, Patch
from prefect_gitea.workspace.sandbox.shell import Outcome

_SELECTS_TESTS = re.compile(
    r"(?:^|/)(?:conftest\.py|noxfile\.py|\.mocharc[^/]*|(?:gnu)?makefile|justfile|taskfile\.\w+"
    r"|[^/]*\.(?:ini|cfg|mk|sh|toml|config\.\w+))$",
    re.IGNORECASE,
)
_ENDS_TESTS = re.compile(r"skip|exit\b|__test__|load_tests|go:build", re.IGNORECASE)


@dataclass(frozen=True)
class Base:
    """The tree without a change: the one that the run began with, or that of the base branch."""

    context: CheckContext
    change: Patch
    commit: str = ""
    """Empty for the tree that the run began with."""

    @cached_property
    def edits(self) -> SuiteChange:
        """What the change does to the source of tests."""
        return changed_tests(self.context, self.change)

    def needed_for(self, check: Check, after: CheckRun) -> CheckRun | None:
        """Run the check here if it fails with the change, or if its tests may have been silenced.

        For tests that were skipped, it is enough to run those. None if there is nothing to compare.
        """
        results = after.results
        none_ran = results.none_ran or (check.invocation and not results)
        runs_tests = results or not is_quick(check.spec)
        doubtful = after.failures or none_ran or (runs_tests and self._may_silence(check))
        if doubtful or self.recorded(check):
            before = self.run(check)
        elif skipped := self._not_new(check, results.skipped):
            before = self.run(check.for_tests(skipped) or check)
        else:
            return None
        return None if before.outcome.timed_out else before

    def recorded(self, check: Check) -> CheckRun | None:
        """Return how the check has ended here. A higher `--timeout` gives a slow one a new try."""
        for entry in reversed(self.context.journal.all(Baseline)):
            if (entry.outcome.command, entry.commit) == (check.command, self.commit):
                stale = (entry.timeout or entry.seconds) < self.context.timeout
                return None if entry.outcome.timed_out and stale else as_run(entry)
        return None

    def run(self, check: Check) -> CheckRun:
        """Run the check here, unless the journal or the base commit's cache says how that ends."""
        if check.only:
            new = {each.path for each in self.change if not each.before}
            if not (older := check.for_files([path for path in check.only if path not in new])):
                return CheckRun(Outcome(command=check.command, exit_code=0))
            check = older
        if known := self.recorded(check):
            return known
        self.context.journal.append(entry := self._measure(check))
        return as_run(entry)

    def _measure(self, check: Check) -> Baseline:
        where = " without the change" if self.change else ""
        self.context.step(f"Running {check.spec.name}{where}")
        check = replace(check, without=self.change)
        with installed_without(self.context, self.change):
            trial = check.once()
            if not check.spec.required:  # Its failures will excuse later ones.
                trial = check.confirmed(trial)
        return Baseline(
            outcome=trial.outcome,
            detected=not check.spec.required,
            results=trial.results.abridged(),
            flaky=trial.flaky,
            seconds=trial.seconds,
            by_products=tuple(sorted(check.workspace.attempts.by_products)),
            rewritten=tuple(sorted(trial.rewritten)),
            commit=self.commit,
            timeout=self.context.timeout,
        )

    def _may_silence(self, check: Check) -> bool:
        """Tell whether the change could keep a test from running, and the check from failing."""
        script = set(check.spec.command.split()) & set(check.inside(self._altered))
        return bool(script) or self._touches_the_suite

    @cached_property
    def _altered(self) -> list[str]:
        """The older files that the change edits, but for those that define tests."""
        text = self.context.workspace.snapshot.text
        older = (each for each in self.change if each.before)
        return [c.path for c in older if not defined_tests(c.path, text(c.after) or "")]

    @cached_property
    def _touches_the_suite(self) -> bool:
        return bool(self.edits.skipped or self.edits.removed) or any(
            is_manifest(each.path) or _SELECTS_TESTS.search(each.path) or self._adds_an_end(each)
            for each in self.change
        )

    def _adds_an_end(self, change: Change) -> bool:
        new = _ENDS_TESTS.findall(self.context.workspace.snapshot.text(change.after) or "")
        return bool(new) and len(new) > len(
            _ENDS_TESTS.findall(old_text(self.context, change) or "")
        )

    def _not_new(self, check: Check, tests: frozenset[str]) -> list[str]:
        new = set(check.inside(each.path for each in self.change if not each.before))
        return [name for name in tests if outer_name(name) not in new]


def run_beforehand(context: CheckContext, check: Check) -> CheckRun:
    """Run the check before the model has done anything. That alone is kept for later runs."""
    workspace, base = context.workspace, Base(context, ())
    if known := base.recorded(check):
        return known
    key = check.spec.model_dump_json()
    if kept := workspace.cache and workspace.cache.check_result(key):
        context.journal.append(entry := Baseline.model_validate_json(kept))
        workspace.attempts.by_products.update(entry.by_products)
        return as_run(entry)
    with workspace.ignored.settling():
        trial = base.run(check)
    # A failure that names no test is often the machine's, and may be gone by the next run.
    if workspace.cache and (trial.outcome.ok or trial.outcome.timed_out or trial.results):
        workspace.cache.keep_check_result(key, context.journal.all(Baseline)[-1].model_dump_json())
    return trial


def as_run(baseline: Baseline) -> CheckRun:
    """Convert the journal's entry. One of the first release holds only the output."""
    results = baseline.results
    if results == Results():
        results = read_output(baseline.outcome.output)
    rewritten = frozenset(baseline.rewritten)
    return CheckRun(baseline.outcome, results, baseline.seconds, baseline.flaky, rewritten)
