"""A conversation with tools for files, the shell and Gitea. Each call is a task run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from prefect_gitea.agent.chat import Chat
from prefect_gitea.agent.conversation import Conversation, briefing, errors_in
from prefect_gitea.agent.entries import ModelReplied, ToolCalled
from prefect_gitea.agent.history import History, open_history
from prefect_gitea.agent.services import Services
from prefect_gitea.agent.tools.coding import Delegation
from prefect_gitea.agent.tools.toolbox import Toolbox, tools_of
from prefect_gitea.agent.workbench import Workbench
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, StoppedError, UsageError
from prefect_gitea.flows.solve import solve
from prefect_gitea.llm.messages import Reply, Usage
from prefect_gitea.markdown import line
from prefect_gitea.result import CheckResult, CheckStatus, Result, RunError
from prefect_gitea.runs.delivery import finish
from prefect_gitea.runs.entries import RunOpened
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.safety.policy import SHELL, Tier
from prefect_gitea.settings import Options
from prefect_gitea.tasks.journal import name_flow_run, own_journal
from prefect_gitea.tasks.lease import AlreadyRunningError
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.tasks.steps import Steps
from prefect_gitea.verify.failure import Failure
from prefect_gitea.workspace.patch import Limits
from prefect_gitea.workspace.trackers import FolderTracker


@agent_flow("prompt")
def prompt(
    text: str,
    directory: Path | None = None,
    repo: str | None = None,
    stream: bool = False,
    options: Options | None = None,
    credentials: str = "default",
    llm: str = "default",
) -> Result:
    """Let the model call tools until it has answered `text`. Changes stay in the working tree."""
    with open_services(options, credentials, llm) as services:
        settings, screen = services.settings, services.screen
        if not text.strip():
            raise UsageError("There is nothing to ask. Give a text.")
        screen.check(text, "the prompt")
        title, folder = screen.scrub(text), str((directory or Path()).resolve())
        name_flow_run(services, Job(), RunOpened(goal=text, title=title, repo=repo, folder=folder))
        model = services.model()
        with (
            open_history(settings.home, settings.session, screen.conceal, settings.fresh) as past,
            Workbench(directory or Path(), settings, services.stop, services.emit) as bench,
            TemporaryDirectory(dir=settings.home) as state,
            _journal(services, text, bench.root, repo, past) as journal,
        ):
            planner = _planner(
                services, journal, bench, None if directory else repo, credentials, llm
            )
            delegation = Delegation(services.frontend.ask, services.frontend.interactive, planner)
            tools = Toolbox("", bench.tools, *tools_of(delegation))
            run_call = Steps(services).tool_call
            bench.written += [text, *(m.content for m in past.earlier if m.role == "user")]
            conversation = Conversation(services, model, tools, repo, stream, run_call)
            system = briefing(
                bench.root,
                model,
                services.say,
                gitea=bool(conversation.actions),
                repo=repo,
                issue=settings.issue,
                interactive=services.frontend.interactive,
            )
            limits = Limits(settings.max_files, screen.scrub)
            tracker = FolderTracker(lambda: bench.root, Path(state), limits)
            chat = Chat(services, journal, "prompt", tracker)
            chat.send("request", system, *past.earlier, text)
            transcript = conversation.run(chat, past, journal.all(ToolCalled))
            errors = errors_in(transcript, settings.strict) or _verify(services, bench)
            return finish(services, journal, transcript.text, errors)


@contextmanager
def _journal(
    services: Services, text: str, folder: Path, repo: str | None, past: History
) -> Iterator[Journal]:
    """The journal of the same request, if that was left unfinished, or else a new one."""
    settings, earlier = services.settings, len(past.before(text))
    identity = digest("prompt", text, folder, repo, settings.issue, settings.session, earlier)
    with ExitStack() as stack:
        try:
            journal = stack.enter_context(own_journal(services, identity))
        except AlreadyRunningError:  # Unlike two runs, two conversations may ask the same at once.
            journal = stack.enter_context(own_journal(services, services.flow_run_id))
        if journal.last(RunOpened):
            services.say(f"Resuming the unfinished conversation {journal.id}.")
            services.meter.spend(journal.usage())
        else:
            journal.append(RunOpened(goal=text, title=line(text), repo=repo, folder=str(folder)))
        yield journal


def _verify(services: Services, bench: Workbench) -> list[str]:
    if not (command := services.settings.verify):
        return []
    services.policy.require(SHELL, Tier.DANGEROUS, command)
    outcome = bench.check(command)
    services.draft.verified = outcome.ok
    status: CheckStatus = "passed" if outcome.ok else "failed"
    services.draft.checks = [CheckResult(name=command, command=command, status=status)]
    return [] if outcome.ok else [str(Failure.of("The check", outcome))]


def _planner(
    services: Services,
    journal: Journal,
    bench: Workbench,
    repo: str | None,
    credentials: str,
    llm: str,
) -> Callable[[str], dict[str, object]]:
    """What `run_plan` does: the main flow as a subflow, within the tokens that are left."""

    def run_plan(goal: str) -> dict[str, object]:
        meter = services.meter
        meter.check()
        changes = {
            "session": None,
            "max_tokens_total": meter.limit - meter.total.spent,
        }
        if not repo:
            changes |= {"git_enable": False, "git_push": False}
        try:
            result = solve(
                goal=goal,
                repo=repo,
                directory=None if repo else bench.root,
                options=services.settings.options.model_copy(update=changes),
                credentials=credentials,
                llm=llm,
            )
        except RunError as error:
            result = error.result
        counts = result.model_dump(include=set(Usage.model_fields))
        meter.spend(usage := Usage(calls=result.model_calls, **counts))
        journal.append(
            ModelReplied(label=f"run_plan/{result.flow_run_id}", reply=Reply(usage=usage))
        )
        if result.errors:
            raise (StoppedError if services.stop.is_set() else AgentError)("\n".join(result.errors))
        told = {"text", "nodes", "verified", "diff_stat", "pull_request_url"}
        return result.model_dump(include=told, exclude_none=True)

    return run_plan
