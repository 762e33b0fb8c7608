"""What one run of a check says of each test, and how two runs differ.

A test's name goes from the outside in, as in `file::class::test[case]`, with as many parts as its
runner gives. A file or a package that cannot be loaded fails under its own name.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from prefect_gitea.verify.findings import Finding

Status = Literal["passed", "failed", "skipped"]
EXPLAINED = 5
OUTPUT_CHARACTERS = 6000


class Case(NamedTuple):
    name: str
    status: Status
    output: str = ""


class Results(BaseModel):
    model_config = ConfigDict(frozen=True)

    failed: dict[str, str] = {}
    """Each failing test, with its output if that is known."""
    passed: frozenset[str] = frozenset()
    """Without their `[case]`, which may differ from run to run. Some runners name none."""
    skipped: frozenset[str] = frozenset()
    """Without their `[case]`, unless another case of the test passed."""
    passes: int = 0
    """How many passed, named or not."""
    counted: bool = False
    """The runner told how many passed, so that 0 means none."""
    findings: tuple[Finding, ...] = ()
    """What a linter or a type checker names, in a check that fails and names no failing test."""

    @classmethod
    def of(cls, cases: Iterable[Case], passes: int = 0, counted: bool = False) -> Self:
        failed: dict[str, str] = {}
        passed, skipped = set[str](), set[str]()
        for name, status, output in cases:
            if status == "failed":
                failed[name] = failed.get(name) or _clipped(output.strip("\n"))
            else:
                (passed if status == "passed" else skipped).add(name)
        passed -= failed.keys()
        functions = frozenset(map(without_case, passed))
        return cls(
            failed=failed,
            passed=functions,
            skipped=frozenset(
                n if without_case(n) in functions else without_case(n) for n in skipped
            )
            - functions,
            counted=counted,
            passes=passes or len(passed),
        )

    def __bool__(self) -> bool:
        """Tell whether the runner told of any test or file that passed or failed."""
        return bool(self.failed or self.passes)

    @property
    def none_ran(self) -> bool:
        """Whether the runner found no test, skipped all, or could load none."""
        tests_failed = any("::" in name or " " in name for name in self.failed)  # and not files
        return (self.counted or bool(self.failed)) and not (self.passes or tests_failed)

    def abridged(self) -> Self:
        """Shorten these results for storing: only the first failures keep their output."""
        failed = dict.fromkeys(self.failed, "") | dict(islice(self.failed.items(), EXPLAINED))
        return self.model_copy(update={"failed": failed})


@dataclass(frozen=True)
class Loss:
    """The tests that passed before a change, and are skipped or gone after it."""

    tests: tuple[str, ...] = ()
    fewer: int = 0
    """By how many the passing tests went down, which is all that some runners tell."""

    def __bool__(self) -> bool:
        return bool(self.tests or self.fewer)

    def __add__(self, other: "Loss") -> "Loss":
        return Loss(tuple(dict.fromkeys(self.tests + other.tests)), max(self.fewer, other.fewer))


@dataclass(frozen=True)
class Comparison:
    """The tests after a change, against those before it."""

    new_failures: tuple[str, ...] = ()
    old_failures: tuple[str, ...] = ()
    lost: Loss = Loss()


def compare(before: Results, after: Results) -> Comparison:
    """Tell new failures from old ones, and find the tests that no longer run."""
    old = _old_failures(before, after)
    new = tuple(name for name in after.failed if name not in old)
    return Comparison(
        new_failures=new,
        old_failures=tuple(name for name in after.failed if name in old),
        lost=Loss(
            _no_longer_run(before, after, new), max(0, before.passes - after.passes - len(new))
        ),
    )


def _old_failures(before: Results, after: Results) -> set[str]:
    """List the failing tests that failed before, or whose file could not be loaded."""
    old, unmatched = set[str](), before.failed.keys() - after.failed.keys()
    for name in after.failed:
        unloaded = without_case(name) not in before.passed and outer_name(name) in before.failed
        if name in before.failed or unloaded:
            old.add(name)
        elif _inner(name) in unmatched:  # Its file was not known then. That excuses one test.
            unmatched.remove(_inner(name))
            old.add(name)
    return old


def _no_longer_run(before: Results, after: Results, broken: Iterable[str]) -> tuple[str, ...]:
    """List the tests that passed, and are now skipped or missing. A moved test is neither."""
    skips = Counter(map(without_case, after.skipped)) - Counter(map(without_case, before.skipped))
    failed = {
        form for name in broken for form in (without_case(name), _inner(name), own_name(name))
    }
    arrived = Counter(map(own_name, after.passed - before.passed))
    lost = set(before.passed & skips.keys())
    for name in sorted(before.passed - after.passed - failed - lost):
        if arrived[own_name(name)] > 0:
            arrived[own_name(name)] -= 1
        elif outer_name(name) not in after.failed:
            lost.add(name)
    return tuple(sorted(lost))


def numbered(cases: Iterable[Case]) -> Iterator[Case]:
    """Number the tests that share a name and an ending, so that one cannot stand for another."""
    seen = Counter[tuple[str, Status]]()
    for case in cases:
        seen[case.name, case.status] += 1
        count = seen[case.name, case.status]
        yield case._replace(name=f"{case.name} #{count}") if count > 1 else case


def without_case(name: str) -> str:
    outer, separator, inner = name.partition("::")
    return outer + separator + inner.partition("[")[0] if name.endswith("]") else name


def own_name(name: str) -> str:
    """Return the test's name as its source has it."""
    return re.sub(r" #\d+$", "", without_case(name).rpartition("::")[2])


def outer_name(name: str) -> str:
    """Return the file or package that a test's name starts with."""
    return name.partition("::")[0]


def _inner(name: str) -> str:
    return name.partition("::")[2]


def _clipped(output: str) -> str:
    half = OUTPUT_CHARACTERS // 2
    return output if len(output) <= 2 * half else f"{output[:half]}\n[…]\n{output[-half:]}"
