"""A conversation with the user: its tools, and what is shown of it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from prefect_gitea.agent.calls import CallRecord, RunCall
from prefect_gitea.agent.chat import Chat
from prefect_gitea.agent.entries import ToolCalled
from prefect_gitea.agent.history import History
from prefect_gitea.agent.loop import Transcript
from prefect_gitea.agent.services import Services
from prefect_gitea.agent.tools import gitea_actions as actions
from prefect_gitea.agent.tools.gitea_actions import LazyTools, search
from prefect_gitea.agent.tools.issues import IssueSearch
from prefect_gitea.agent.tools.toolbox import Tool, Toolbox, tools_of
from prefect_gitea.errors import AgentError
from prefect_gitea.events import TextStreamed
from prefect_gitea.frontend import wording
from prefect_gitea.gitea.responses import trimmed
from prefect_gitea.llm.budget import conventions_budget
from prefect_gitea.llm.messages import Message, Model, ToolCall
from prefect_gitea.llm.prompts import render
from prefect_gitea.markdown import line
from prefect_gitea.result import CallResult
from prefect_gitea.workspace.codemap.conventions import conventions

SHOWN_CHARACTERS = 100
STATEFUL = ("enter_worktree", "exit_worktree", "find_actions")
"""What these tools did is gone with the process, so a resume calls them again."""


def gitea_actions(services: Services, repo: str | None) -> list[Tool]:
    """Gitea's actions as tools: none if no Gitea is configured and no repository is named."""
    if not (repo or services.has_gitea):
        return []
    client = services.gitea.confined_to(repo) if repo else services.gitea
    client._catalogue()  # The tools are made of what it learns.
    if repo and services.settings.issue:
        client = client.issue(services.settings.issue)
    return [replace(tool, shown=trimmed) for tool in actions.toolbox(client)]


def findable(services: Services, tools: Sequence[Tool], repo: str | None) -> list[Tool]:
    """Those of Gitea's actions that the policy, and a run on `repo`, may let through."""
    allowed = [tool for tool in tools if services.policy.permission(tool.name, tool.tier) != "no"]
    if not repo:
        return allowed
    confined = services.gitea.confined_to(repo)
    return [tool for tool in allowed if confined.permits(tool.name)]


class Conversation:
    def __init__(
        self,
        services: Services,
        model: Model,
        built_in: Toolbox,
        repo: str | None,
        stream: bool,
        run_call: RunCall,
    ) -> None:
        self._services = services
        self._model = model
        self._stream = stream
        self._run_call = run_call
        self._mid_line = False
        self.actions = gitea_actions(services, repo)
        usable = findable(services, self.actions, repo)
        self._lazy_tools = LazyTools(usable, actions.COMMON, search, model.context_tokens)
        finder = [self._lazy_tools.finder] if usable else []
        issues = tools_of(IssueSearch(services.gitea, repo)) if repo else []
        self._fixed = Toolbox("", *services.own_tools(), built_in, *issues, *finder)

    def run(self, chat: Chat, history: History, finished: Sequence[ToolCalled]) -> Transcript:
        """Go on with the chat until the model answers, from where its `finished` calls left it."""
        services, toolbox = self._services, Toolbox("", self._fixed, *self.actions)

        def after_turn(transcript: Transcript) -> None:
            self._end_line()
            services.draft.text = transcript.text
            services.draft.tool_calls = list(map(_as_result, transcript.calls))
            history.save(transcript.messages)

        for called in finished:
            record = called.record
            if record and record.tool_name in STATEFUL and not record.is_error:
                with suppress(AgentError):
                    toolbox[record.tool_name].run(dict(called.arguments))
            else:
                chat.restore([called])
        after_turn(chat.transcript)
        return chat.run(
            self._model,
            toolbox,
            offered=self._offered,
            on_text=self._show if self._stream else None,
            on_turn=after_turn,
            run_call=self._run,
            undoable=False,
        )

    def _offered(self) -> list[Tool]:
        return self._lazy_tools.beside([tool for tool in self._fixed if self._permitted(tool)])

    def _permitted(self, tool: Tool) -> bool:
        return self._services.policy.permission(tool.name, tool.tier) != "no"

    def _run(self, call: ToolCall, act: Callable[[], CallRecord]) -> CallRecord:
        self._end_line()
        self._say(f"→ {call.name} {next(iter(call.arguments.values()), '')}")
        record = self._run_call(call, act)
        # Noted at once, so that a run that is stopped in mid-turn still reports what it did.
        self._services.draft.tool_calls.append(_as_result(record))
        if record.is_error:
            self._say(f"✗ {call.name}: {record.content}")
        return record

    def _say(self, text: str) -> None:
        self._services.say(line(text, SHOWN_CHARACTERS))

    def _show(self, text: str) -> None:
        self._mid_line = not text.endswith("\n")
        self._services.emit(TextStreamed(text))

    def _end_line(self) -> None:
        if self._mid_line:
            self._show("\n")


def _as_result(record: CallRecord) -> CallResult:
    return CallResult.model_validate(record, from_attributes=True)


def briefing(root: Path, model: Model, say: Callable[[str], None], **facts: object) -> Message:
    told = conventions(root, conventions_budget(model), say=say)
    return Message(role="system", content=render("agent/conversation", conventions=told, **facts))


def errors_in(transcript: Transcript, strict: bool) -> list[str]:
    """What went wrong in a conversation.

    A failed call counts unless a call of a later turn succeeded; if `strict`, it always does.
    """
    calls = transcript.calls
    recovered = 0 if strict else max((c.turn for c in calls if not c.is_error), default=0)
    errors = [f"{c.tool_name}: {c.content}" for c in calls if c.is_error and c.turn >= recovered]
    if transcript.truncated:
        limit = wording().setting("reply_tokens")
        errors.append(f"The model's answer was cut off at its token limit. Raise {limit}.")
    elif not (transcript.text.strip() or calls):
        errors.append("The model's reply was empty.")
    return errors
