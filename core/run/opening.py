"""Opening a run's workspace, or bringing it back to where the journal says that it was."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from prefect_gitea.codemap.code_map import CodeMap
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.nodes.entries import NodeEnded
from prefect_gitea.plan.graph import CommandNode
from prefect_gitea.run.context import Run
from prefect_gitea.run.entries import Finished, Opened, Planned
from prefect_gitea.run.identity import in_session
from prefect_gitea.run.in_clone import InClone
from prefect_gitea.run.in_place import InPlace
from prefect_gitea.run.job import Job
from prefect_gitea.run.journal import Journal
from prefect_gitea.services import Services
from prefect_gitea.story import tell
from prefect_gitea.workspace.config import PATH, RepositoryConfig
from prefect_gitea.workspace.shell import open_shell
from prefect_gitea.workspace.workspace import Workspace, exclusive


@contextmanager
def open_run(services: Services, job: Job, asked: Opened, journal: Journal) -> Iterator[Run]:
    """The run, with its finished work in its workspace. Nobody else works there meanwhile."""
    settings, begun = services.settings, journal.last(Opened)
    if not (begun or asked).goal:
        raise UsageError("Nothing to do: give a goal, --issue N or --plan FILE.")
    job = in_session(job, asked, begun or asked) if settings.session else job
    services.meter.add(journal.usage())
    services.frontend.step("Opening the workspace")
    with _state_folder(settings.home, journal, job) as state, ExitStack() as stack:
        target = InClone(job, services, state) if job.repo else InPlace(job, services)
        if not job.repo:
            stack.enter_context(exclusive(target.root))
        opened, root = target.open(begun or asked, resumed=bool(begun)), target.root
        if begun:
            services.say(f"Resuming the unfinished run {journal.id}.")
        at = f" at {opened.commit[:10]}" if opened.commit else ""
        tell(f"Working on {opened.repo or opened.folder}{at}. The goal:", opened.goal)
        if opened != begun:
            journal.append(opened)

        if isinstance(target, InClone):
            assert opened.base_commit
            untouched = not begun and not job.merge_base
            workspace = stack.enter_context(target.clone.open(opened.base_commit, untouched))
            marker = root / ".git/installed"
        else:
            repo = target.repo() if settings.repository else None
            config = RepositoryConfig.load(root, opened.base_commit, settings, repo, services.say)
            shell = open_shell(root, state, settings, services.stop, services.say)
            workspace = Workspace(root, state, stack.enter_context(shell), config, is_clone=False)
            marker = state / "installed-in"
        uncommitted = target.uncommitted()
        replayed, altered = workspace.replay(journal.patches())
        ours = {change.path for patch in journal.patches() for change in patch}
        workspace.attempts.foreign |= (uncommitted - ours) | (altered & uncommitted)

        code_map = CodeMap(workspace, settings.home / "maps" / digest(opened.repo or root))
        run = Run(services, job, journal, opened, target, workspace, code_map, altered)
        if (job.repo or not job.plan_only) and services.policy.allows_shell:
            _install(run, marker, rebuilt=bool(replayed))
        yield run


@contextmanager
def _state_folder(home: Path, journal: Journal, job: Job) -> Iterator[Path]:
    """The run's own folder. It stays only while there is something to resume."""
    folder = home / "runs" / journal.id
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with exclusive(folder):
        try:
            yield folder
        finally:
            if job.plan_only or journal.last(Finished) or not journal.last(Opened):
                shutil.rmtree(folder, ignore_errors=True)


def _install(run: Run, marker: Path, rebuilt: bool) -> None:
    """Run `setup` and the finished commands marked `replay`, unless this folder has had them."""
    workspace = run.workspace
    here = f"{workspace.root} {workspace.root.stat().st_ino}"
    if not rebuilt and marker.exists() and marker.read_text() == here:
        return
    marker.unlink(missing_ok=True)
    if workspace.config.setup:
        run.services.frontend.step(f"Running setup: {workspace.config.setup}")
        workspace.set_up()
    if failure := workspace.setup_failure:
        run.services.say(
            f"The detected set-up failed, so the project's tests may not run: {failure.command}\n"
            f"{failure.output[-1000:].strip()}\nGive one that works as `setup` in {PATH}."
        )
    planned = run.journal.last(Planned)
    nodes = {planned.key(node): node for node in planned.plan.nodes} if planned else {}
    for ended in run.journal.all(NodeEnded):
        node = nodes.get(ended.key)
        if isinstance(node, CommandNode) and node.replay and ended.command:
            outcome = workspace.check(ended.command)
            if not outcome.ok:
                raise AgentError(f"Replaying {node.id} failed:\n{outcome.output[-2000:]}")
    if not failure:
        marker.write_text(here)
