"""Opening a run's workspace, or bringing it back to where the journal says that it was."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.events import WorkStarted
from prefect_gitea.frontend import wording
from prefect_gitea.result import RunError
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import NodeEnded, PlanMade, RunFinished, RunOpened
from prefect_gitea.runs.identity import in_session
from prefect_gitea.runs.in_clone import InClone
from prefect_gitea.runs.in_copy import InCopy
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.plan.graph import CommandNode
from prefect_gitea.runs.targets import Target
from prefect_gitea.workspace.codemap.code_map import CodeMap
from prefect_gitea.workspace.config import PATH
from prefect_gitea.workspace.patch import Limits
from prefect_gitea.workspace.store import remove
from prefect_gitea.workspace.workspace import exclusive


@contextmanager
def open_run(
    services: Services,
    job: Job,
    asked: RunOpened,
    journal: Journal,
    into: Callable[[Path], Target] | None = None,
) -> Iterator[Run]:
    """The run, with its finished work in its workspace. Nobody else works there meanwhile."""
    settings, begun = services.settings, journal.last(RunOpened)
    if not (begun or asked).goal:
        other = ", --issue N or --plan FILE" if wording().command_line else " or an issue"
        raise UsageError(f"Nothing to do: give a goal{other}.")
    job = in_session(job, asked, begun or asked) if settings.session else job
    services.meter.spend(journal.usage())
    services.step("Opening the workspace")
    with _state_folder(settings.home, journal, job) as state, ExitStack() as stack:
        usual = InClone if job.repo else InCopy
        target: Target = into(state) if into else usual(job, services, state, journal)
        opened = target.open(begun or asked, resumed=bool(begun))
        if begun:
            services.say(f"Resuming the unfinished run {journal.id}.")
        services.emit(WorkStarted(str(opened.repo or opened.folder), opened.commit, opened.goal))
        limits = Limits(settings.max_files, services.screen.scrub)
        workspace = stack.enter_context(target.workspace(opened, limits, resumed=bool(begun)))
        if opened != begun:
            journal.append(opened)
        if workspace.config.setup_deferred:
            workspace.note_installed()
        replayed, altered = workspace.replay(journal.patches())

        code_map = CodeMap(workspace, services.say)
        run = Run(services, job, journal, opened, target, workspace, code_map, altered)
        if (job.repo or not job.plan_only) and services.policy.allows_shell:
            _install(run, rebuilt=bool(replayed))
        workspace.ignored.settle()
        try:
            yield run
        except BaseException as error:
            # A `RunError` is the result, which has said it.
            with suppress(AgentError, OSError):
                if not isinstance(error, RunError) and (offer := target.offer_work()):
                    services.say(offer)
            raise


@contextmanager
def _state_folder(home: Path, journal: Journal, job: Job) -> Iterator[Path]:
    """The run's own folder. It stays only while there is something to resume."""
    folder = home / "runs" / journal.id
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with exclusive(folder):
        try:
            yield folder
        finally:
            if job.plan_only or journal.last(RunFinished) or not journal.last(RunOpened):
                with suppress(OSError):
                    remove(folder)


def _install(run: Run, rebuilt: bool) -> None:
    """Run `setup` and the finished commands marked `replay`, unless this folder has had them."""
    workspace = run.workspace
    marker = workspace.root / ".git/installed"
    here = f"{workspace.root} {workspace.root.stat().st_ino}"
    if not rebuilt and marker.exists() and marker.read_text() == here:
        return
    marker.unlink(missing_ok=True)
    if workspace.config.setup and not workspace.config.setup_deferred:
        run.services.step(f"Running setup: {workspace.config.setup}")
        workspace.set_up()
        workspace.note_installed()
    if failure := workspace.setup_failure:
        run.services.say(
            f"The detected set-up failed, so the project's tests may not run: {failure.command}\n"
            f"{failure.output[-1000:].strip()}\nGive one that works as `setup` in {PATH}."
        )
    planned = run.journal.last(PlanMade)
    nodes = {planned.key(node): node for node in planned.plan.nodes} if planned else {}
    for ended in run.journal.all(NodeEnded):
        node = nodes.get(ended.key)
        if isinstance(node, CommandNode) and node.replay and ended.command:
            outcome = workspace.check(ended.command)
            if not outcome.ok:
                raise AgentError(f"Replaying {node.id} failed:\n{outcome.output[-2000:]}")
    if run.job.repo and not failure:  # A private copy is made anew each time.
        marker.write_text(here)
