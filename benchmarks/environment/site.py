"""A new Gitea that holds one application and an empty repository, and jobs on them."""

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.environment.applications import Application, Edit
from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.result import RunError
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.workflow import work
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.store import remove
from tests.support.context import opened
from tests.support.model import ScriptedModel, call
from tests.support.steps import InlineSteps


@dataclass
class Stopwatch:
    """Seconds on the clock, and of the processor: this process's and its ended children's."""

    clock: float = 0
    processor: float = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        clock, processor = time.monotonic(), sum(os.times()[:4])
        try:
            yield
        finally:
            self.clock += time.monotonic() - clock
            self.processor += sum(os.times()[:4]) - processor

    def __str__(self) -> str:
        return f"{self.clock:.1f} s ({self.processor:.1f} s of processor)"


@dataclass
class Site:
    application: Application
    gitea: Gitea
    repo: str
    empty_repo: str
    model: ScriptedModel
    checks: str
    """A pattern for the names of the checks that are measured."""
    real_model: Sequence[str] | None
    """The address and the name of a model that is not scripted."""

    @contextmanager
    def open(self, goal: str, checks: str = "", repo: str | None = None) -> Iterator[Run]:
        """Open a run that has only the checks whose names match."""
        with ExitStack() as stack:
            # Without Prefect, all runs have one id, and so one folder.
            stack.callback(remove, Settings.load({}).home / "runs")
            run = stack.enter_context(opened(Job(goal, repo=repo or self.repo), replans=0))
            config = run.workspace.config
            kept = tuple(
                c for c in config.recipe.checks if re.search(checks or self.checks, c.name)
            )
            recipe = config.recipe.model_copy(update={"checks": kept})
            run.workspace.config = config.model_copy(update={"recipe": recipe})
            yield run

    def solve(self, edit: Edit, checks: str = "") -> tuple[Any, Stopwatch]:
        """Run a job in which the model makes this edit. Returns its result and its checks' time."""
        steps, watch = InlineSteps(), Stopwatch()

        def timed(name: str, function: Callable[..., Any], *args: Any) -> Any:
            with (watch if name == "verify" else Stopwatch()).running():
                return function(*args)

        steps.run = timed
        try:
            with self.open(f"Change {edit.path} at {time.time_ns()}", checks) as run:
                text = (run.workspace.root / edit.path).read_text()
                assert edit.old in text, f"{edit.path} lacks {edit.old}"
                changed = text.replace(edit.old, edit.new, 1)
                self.model.script(call("write", path=edit.path, content=changed), {"title": "Edit"})
                return work(steps, run), watch
        except RunError as error:
            return error.result, watch


@contextmanager
def hosted(
    application: Application,
    source: str,
    port: int | None,
    checks: str,
    real_model: Sequence[str] | None,
) -> Iterator[Site]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(local_gitea(folder / "gitea", port))
        gitea = stack.enter_context(Gitea(server.url, server.token))
        model = stack.enter_context(ScriptedModel())
        os.environ.update(model.environment, GITEA_URL=server.url, GITEA_ACCESS_TOKEN=server.token)
        create = "create_current_user_repo"
        branch = application.branch
        repo = gitea.call(create, name=application.name, default_branch=branch)["full_name"]
        empty = gitea.call(create, name="empty", auto_init=True)["full_name"]
        origin = source.format(repository=application.repository, name=application.name)
        git = _checked_out(application, origin, folder / "checkout")
        pushing = git.with_env(gitea.git_environment())
        pushing.run("push", "-q", gitea.clone_url(repo), f"HEAD:refs/heads/{branch}")
        while gitea.repo(repo).call("repo_get")["empty"]:
            time.sleep(0.2)
        yield Site(application, gitea, repo, empty, model, checks, real_model)


def _checked_out(application: Application, origin: str, folder: Path) -> Git:
    """Make one commit of the application's files, which is the same each time."""
    folder.mkdir()
    person = {"NAME": "benchmark", "EMAIL": "benchmark@example.com", "DATE": "2026-01-01T00:00Z"}
    roles = ("AUTHOR", "COMMITTER")
    git = Git(folder, {f"GIT_{role}_{k}": v for role in roles for k, v in person.items()})
    git.run("init", "-q")
    git.run("fetch", "-q", "--depth=1", origin, application.commit)
    git.run("read-tree", "FETCH_HEAD")
    if removed := list(filter(application.is_removed, git.paths("ls-files"))):
        git.run("rm", "-qf", "--cached", "--", *removed)
    commit = git.run("commit-tree", "-m", "Start", git.run("write-tree").strip())
    git.run("update-ref", "HEAD", commit.strip())
    return git
