"""Tasks in SWE-bench's format (Jimenez et al., 2024): a real project, an issue and hidden tests."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from filelock import FileLock
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from benchmarks.evaluation.environment import Recipe, activated, digest, output_of, recipe_for
from benchmarks.evaluation.task import Verdict, execute
from prefect_gitea.errors import UsageError, explain

SELECTION = (
    "flask-5014",
    "pytest-7432",
    "pytest-10051",
    "sphinx-9698",
    "sphinx-9711",
    "sympy-20428",
    "sympy-20801",
    "sympy-24213",
)
TEST_SECONDS = 1800
_OUTCOME = re.compile(r"^(PASSED|XFAIL|XPASS|FAILED|ERROR) (\S+)", re.MULTILINE)


def _decoded(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


TestNames = Annotated[tuple[str, ...], BeforeValidator(_decoded)]


class Instance(BaseModel, frozen=True):
    """One line of the data set."""

    instance_id: str = Field(pattern=r"^\w[\w.-]*\w$")
    repo: str = Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")
    version: str
    base_commit: str = Field(pattern=r"^[0-9a-f]{40}$")
    problem_statement: str
    patch: str
    test_patch: str
    fail_to_pass: TestNames = Field(alias="FAIL_TO_PASS", min_length=1)
    pass_to_pass: TestNames = Field(alias="PASS_TO_PASS")

    @property
    def name(self) -> str:
        return self.instance_id.split("__", 1)[-1]


@dataclass(frozen=True)
class ProjectTask:
    instance: Instance
    recipe: Recipe
    source: str
    """A git repository that holds the base commit."""
    cache: Path

    @property
    def suite(self) -> str:
        return "swe-bench"

    @property
    def id(self) -> str:
        return self.instance.name

    @property
    def prompt(self) -> str:
        return self.instance.problem_statement

    def create(self, repository: Path) -> None:
        """Check out the base commit alone, and build its environment beside the checkout."""
        base = self.instance.base_commit
        output_of(["git", "init", "--initial-branch", "main", repository])
        _git(
            repository,
            "fetch",
            "--depth=1",
            "--no-tags",
            "--no-write-fetch-head",
            self.source,
            base,
        )
        _git(repository, "reset", "--hard", base)
        _git(repository, "config", "user.name", "Evaluation")
        _git(repository, "config", "user.email", "evaluation@example.com")
        self.recipe.build(environment_of(repository), repository, self.instance.version, self.cache)

    def judge(self, repository: Path, logs: Path) -> Verdict:
        """Test the tree's change in a fresh checkout. `logs` gets the change and the outcomes."""
        _git(repository, "add", "--all")
        patch = _git(repository, "diff-index", "--cached", "--binary", self.instance.base_commit)
        (logs / "patch.diff").write_bytes(patch)
        output = self._test(patch)
        (logs / "tests.txt").write_text(output, encoding="utf-8")
        return self._verdict(self._passed_in(output))

    def faults(self) -> list[str]:
        """Why this task could not tell a right answer from none."""
        if faults := self.reference_faults():
            return faults
        before = self._verdict(self._passed_in(self._test(b"")))
        return ["the FAIL_TO_PASS tests pass with no change"] * before.hidden + [
            "the PASS_TO_PASS tests fail with no change"
        ] * (not before.visible)

    def reference_faults(self) -> list[str]:
        failing = set(self.instance.fail_to_pass) - self._passed_by_reference()
        return [f"{test} fails with the reference" for test in sorted(failing)]

    def left_out(self) -> set[str]:
        """The PASS_TO_PASS tests that do not pass on this machine even with the reference."""
        return set(self.instance.pass_to_pass) - self._passed_by_reference()

    def _verdict(self, passed: set[str]) -> Verdict:
        return Verdict(
            visible=passed >= set(self.instance.pass_to_pass) - self.left_out(),
            hidden=passed >= set(self.instance.fail_to_pass),
        )

    def _passed_by_reference(self) -> set[str]:
        kept = self.cache / "references" / f"{self.id}-{digest(self.instance, self.recipe)}.txt"
        kept.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{kept}.lock"):
            if not kept.exists():
                kept.write_text(self._test(self.instance.patch.encode()), encoding="utf-8")
        return self._passed_in(kept.read_text(encoding="utf-8"))

    def _passed_in(self, report: str) -> set[str]:
        return passed_tests(report)

    def _test(self, patch: bytes) -> str:
        """pytest's report on the hidden tests, which replace the patch's version of their files."""
        with self._checkout() as repository:
            _git(repository, "apply", "--index", stdin=self.instance.test_patch.encode())
            touched = _staged(repository)
            tests = [path for path in _staged(repository, "--diff-filter=d") if _is_test(path)]
            excluded = [f"--exclude={path}" for path in touched]
            _git(repository, "apply", "--allow-empty", *excluded, stdin=patch)
            environment, report = environment_of(repository), repository.with_name("report")
            env = activated(environment) | {"HOME": str(repository.parent), "LANG": "C.UTF-8"}
            argv = ["python", "-m", "pytest", "-rpxXfEs", "--tb=no", "--color=no", *tests]
            with report.open("wb") as out:
                execute(argv, repository, env, TEST_SECONDS, out, out)
            return report.read_text(encoding="utf-8", errors="replace")

    @contextmanager
    def _checkout(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as scratch:
            self.create(repository := Path(scratch, "repository"))
            yield repository


def project_tasks(
    path: Path, is_picked: Callable[[str], bool], mirrors: Path | None, cache: Path
) -> list[ProjectTask]:
    return [
        ProjectTask(each, recipe_for(each.repo, each.version), source_of(each, mirrors), cache)
        for each in _instances(path)
        if is_picked(each.name)
    ]


def environment_of(repository: Path) -> Path:
    return repository.with_name("environment")


def passed_tests(report: str) -> set[str]:
    """The tests that pass in pytest's summary, under each name that SWE-bench may give them.

    That is the node id up to its first space or, for SymPy, the function's name. A name that
    several tests share passes if none of them fails.
    """
    passed: set[str] = set()
    failed: set[str] = set()
    for outcome, node in _OUTCOME.findall(report):
        names = failed if outcome in ("FAILED", "ERROR") else passed
        names.update((node, node.rpartition("::")[2]))
    return passed - failed


def _instances(path: Path) -> Iterator[Instance]:
    try:
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    for number, line in enumerate(lines, 1):
        try:
            yield from [Instance.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise UsageError(f"{path}, line {number}: {explain(error)}") from None


def source_of(instance: Instance, mirrors: Path | None) -> str:
    if not mirrors:
        return f"https://github.com/{instance.repo}.git"
    if not (mirror := mirrors.absolute() / instance.repo).is_dir():
        raise UsageError(f"There is no mirror of {instance.repo} at {mirror}.")
    return str(mirror)


def _is_test(path: str) -> bool:
    return Path(path).match("test_*.py") or Path(path).match("*_test.py")


def _staged(repository: Path, *options: str) -> list[str]:
    names = _git(repository, "diff-index", "--cached", "--name-only", "-z", *options, "HEAD")
    return names.decode().split("\0")[:-1]


def _git(repository: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    return output_of(["git", "-C", repository, *arguments], stdin)
