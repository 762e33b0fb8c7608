"""The course of a triage: look, try the model's command, and comment once."""

from dataclasses import replace

from prefect_gitea.agent.chat import Chat
from prefect_gitea.agent.journal import ReplyJournal
from prefect_gitea.agent.services import Services, Terms
from prefect_gitea.agent.tools.coding import BY_SHELL
from prefect_gitea.agent.tools.issues import IssueSearch
from prefect_gitea.agent.tools.reading import FolderRules, Reader
from prefect_gitea.agent.tools.toolbox import Toolbox, tools_of
from prefect_gitea.errors import BudgetError, UsageError
from prefect_gitea.frontend import wording
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.thread import TRIAGE_NOTE, Thread
from prefect_gitea.llm.budget import clip_tokens, is_small
from prefect_gitea.llm.messages import Message
from prefect_gitea.llm.prompts import render
from prefect_gitea.runs.thread.background import background
from prefect_gitea.runs.thread.conversation import post_note
from prefect_gitea.runs.thread.posts import posts
from prefect_gitea.safety.policy import SHELL, Tier
from prefect_gitea.triage.checkout import COMMAND_SECONDS, Checkout, confine, open_checkout
from prefect_gitea.triage.findings import (
    MOST_LISTED,
    Findings,
    NoFindingsError,
    comment,
    read_findings,
)
from prefect_gitea.triage.labels import add_labels, settable
from prefect_gitea.workspace.codemap.conventions import conventions
from prefect_gitea.workspace.trackers import Untracked

ISSUE_TOKENS = 4000
"""For the issue's text, and as many again for what it refers to and for the conventions."""
MOST_FILES = 60
TERMS = Terms(confine)


def triage_issue(services: Services, journal: ReplyJournal, thread: Thread) -> str:
    """Comment on the issue and label it, if there is something to say. Returns what was done."""
    if reason := _reason_to_skip(thread):
        return f"Not looked at: {reason}."
    if is_small(services.model()):
        raise UsageError("Triage needs a model that uses tools, and this one's profile is small.")
    with open_checkout(services, thread.issue.repo_name) as checkout:
        findings, commands = _investigate(services, journal, thread, checkout), checkout.commands
        # Without the dependencies any command fails, whether or not the fault is there.
        is_telling = commands and not commands.setup_failed and findings.command
        outcome = commands.run(findings.command) if commands and is_telling else None
    findings = findings.model_copy(update={"duplicates": _existing(thread, findings.duplicates)})
    text, thread, labels = comment(findings, outcome, checkout.commit), thread.anew(), []
    if not thread.issue.is_open:
        return "The issue was closed meanwhile."
    services.fence()
    if findings.labels and services.policy.permission("issue_add_label", Tier.MODERATE) != "no":
        labels = add_labels(thread, findings.labels)
    if text:
        post_note(services, thread, text, TRIAGE_NOTE)
    return (text or "Nothing to say.") + (f"\n\nLabels: {', '.join(labels)}" if labels else "")


def _reason_to_skip(thread: Thread) -> str | None:
    if thread.issue.is_pull:
        raise UsageError(f"#{thread.number} is a pull request, not an issue.")
    if not thread.awaits_triage:
        return "it is closed, or the agent has been there already"
    if thread.access.hides_code and not thread.may_ask(thread.issue.author):
        return "its author may be in a team that cannot read the code"
    return None


def _investigate(
    services: Services, journal: ReplyJournal, thread: Thread, checkout: Checkout
) -> Findings:
    """Ask the model, which gets no tool that writes, fetches or is the operator's own."""
    root, commands = checkout.root, checkout.commands
    tools = Toolbox(
        "triage",
        *tools_of(Reader(root, services.stop, None, FolderRules(root, ISSUE_TOKENS))),
        *tools_of(IssueSearch(services.gitea, thread.issue.repo_name, thread.number)),
        *(tools_of(commands) if commands else ()),
    )
    offered = [tool for tool in tools if not (commands and tool.name in BY_SHELL)]
    policy = replace(services.policy, allow=services.policy.allow | {SHELL})
    chat = Chat(services, journal, f"triage/{checkout.commit}", Untracked())
    chat.send("opening", *_opening(services, thread, checkout))

    def ask() -> Findings:
        transcript = chat.run(services.model(), tools, policy=policy, offered=lambda: offered)
        return read_findings(transcript.replies[-1])

    try:
        try:
            return ask()
        except NoFindingsError as fault:
            chat.send("correction", f"{fault} Reply with the JSON alone.")
            return ask()
    except BudgetError:
        raise BudgetError(
            f"The triage posts nothing, as it was not done in {services.settings.max_steps} steps "
            f"and {services.meter.limit:,} tokens. {wording().setting('triage_tokens')} sets those."
        ) from None


def _opening(services: Services, thread: Thread, checkout: Checkout) -> list[Message]:
    commands = checkout.commands
    rules = render(
        "triage/rules",
        commands=commands,
        seconds=f"{min(COMMAND_SECONDS, services.settings.timeout):g}",
        check=commands and commands.workspace.config.verify,
        labels=list(settable(thread)),
    )
    referred = background(thread, ISSUE_TOKENS, lambda: bool(services.settings.images))
    text = f"{clip_tokens(posts(thread), ISSUE_TOKENS)}\n{referred.content}".strip()
    services.screen.check(text, "the issue")
    names = (path.name + "/" * path.is_dir() for path in checkout.root.iterdir())
    request = render(
        "triage/issue",
        conventions=conventions(checkout.root, ISSUE_TOKENS, skills=False),
        files=sorted(name for name in names if name[0] != ".")[:MOST_FILES],
        issue=text,
    )
    return [Message(role="system", content=rules), referred.model_copy(update={"content": request})]


def _existing(thread: Thread, numbers: tuple[int, ...]) -> tuple[int, ...]:
    found = []
    for number in [n for n in dict.fromkeys(numbers) if n != thread.number][:MOST_LISTED]:
        with suppress_status(404):
            found += [thread.beside(number).issue.number] if 0 < number < 2**31 else []
    return tuple(found)
