"""Tasks of DeepSWE (Datacurve): long features in real projects, each with a verifier of its own."""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.evaluation.environment import activated, recipe_for, system_mounts
from benchmarks.evaluation.swebench import (
    TEST_SECONDS,
    Instance,
    ProjectTask,
    environment_of,
    source_of,
)
from benchmarks.evaluation.task import execute
from prefect_gitea.errors import UsageError

DEVELOPMENT = (
    "bandit-structured-nosec-directives",
    "httpx-streaming-json-iteration",
    "mashumaro-flattened-dataclass-fields",
)
"""Their transcripts may be read to improve the prompt."""
HELD_OUT = (
    "dateutil-rfc5545-timezone-interop",
    "returns-validated-error-accumulation",
    "sqlfmt-create-table-ddl-formatting",
)
_HOW_TO_SUBMIT = re.compile(r"^IMPORTANT: Please work on this in a new branch .*", re.MULTILINE)
"""It serves DeepSWE's own runner, which collects commits. Here the tree is judged."""


@dataclass(frozen=True)
class DeepSweTask(ProjectTask):
    verifier: Path
    """The task's folder `tests`."""

    @property
    def suite(self) -> str:
        return "deep-swe" if self.id in DEVELOPMENT else "deep-swe, held out"

    def _test(self, patch: bytes) -> str:
        """The verifier's output, and as a last line the tests that passed.

        It runs unchanged, with the paths that its container has.
        """
        with self._checkout() as repository:
            scratch, environment = repository.parent, environment_of(repository)
            logs, output = scratch / "logs", scratch / "output"
            (logs / "artifacts").mkdir(parents=True)
            (logs / "artifacts/model.patch").write_bytes(patch)
            words: list[str | Path] = ["bwrap", "--tmpfs", "/tmp", *system_mounts(environment)]
            words += ["--bind", scratch, scratch, "--symlink", repository, "/app"]
            words += ["--bind", logs, "/logs", "--ro-bind", self.verifier, "/tests"]
            words += ["--dev", "/dev", "--proc", "/proc", "--unshare-all", "--die-with-parent"]
            env = activated(environment) | {"HOME": str(scratch), "LANG": "C.UTF-8"}
            with output.open("wb") as out:
                argv = [*map(str, words), "bash", "/tests/test.sh"]
                status = execute(argv, repository, env, TEST_SECONDS, out, out)
            text, report = output.read_text("utf-8", "replace"), logs / "verifier/ctrf.json"
            if status and not report.exists():
                raise UsageError(f"The verifier of {self.id} failed:\n{text[-2000:]}")
            tests = json.loads(report.read_bytes())["results"]["tests"] if report.exists() else []
        # Each name starts with its kind, as in "[f2p] ".
        passed = [test["name"].partition(" ")[2] for test in tests if test["status"] == "passed"]
        return f"{text}\n{json.dumps(passed)}"

    def _passed_in(self, report: str) -> set[str]:
        return set(json.loads(report.rpartition("\n")[2]))


def deep_swe_tasks(
    folder: Path, is_picked: Callable[[str], bool], mirrors: Path | None, cache: Path
) -> list[DeepSweTask]:
    """The tasks in DeepSWE's folder `tasks`."""
    found = sorted(path.parent for path in folder.absolute().glob("*/task.toml"))
    tasks = []
    for each in (each for each in found if is_picked(each.name)):
        try:
            instance = _instance(each)
        except (OSError, ValueError, KeyError) as error:
            raise UsageError(f"Cannot read the task {each}: {error!r}") from None
        recipe, source = recipe_for(instance.repo, "deep-swe"), source_of(instance, mirrors)
        tasks.append(DeepSweTask(instance, recipe, source, cache, each / "tests"))
    return tasks


def _instance(folder: Path) -> Instance:
    def text(name: str) -> str:
        return (folder / name).read_bytes().decode("utf-8-sig")

    facts, tests = (
        tomllib.loads(text("task.toml"))["metadata"],
        json.loads(text("tests/config.json")),
    )
    return Instance(
        instance_id=folder.name,
        repo=facts["repository_url"].removeprefix("https://github.com/").removesuffix(".git"),
        version="0.1",
        base_commit=facts["base_commit_hash"],
        problem_statement=_HOW_TO_SUBMIT.sub("", text("instruction.md")).strip(),
        patch=text("solution/solution.patch"),
        test_patch=text("tests/test.patch"),
        FAIL_TO_PASS=tuple(name.strip() for name in tests["f2p_node_ids"]),
        PASS_TO_PASS=tuple(name.strip() for name in tests["p2p_node_ids"]),
    )
