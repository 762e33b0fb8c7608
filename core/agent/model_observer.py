"""An observer that lets a model react to the direct calls of a Gitea client."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any

from prefect_gitea.agent.calls import CallRecord, as_json
from prefect_gitea.agent.conversation import findable, gitea_actions
from prefect_gitea.agent.loop import LONGEST_RESULT, run_loop
from prefect_gitea.agent.services import GiteaBlock, ModelBlock, Services
from prefect_gitea.agent.tools.gitea_actions import COMMON, LazyTools, search
from prefect_gitea.agent.tools.toolbox import Toolbox
from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.events import Event, Notice
from prefect_gitea.frontend import Frontend
from prefect_gitea.gitea.responses import trimmed
from prefect_gitea.llm.budget import clip_bytes
from prefect_gitea.llm.messages import Message, ToolCall
from prefect_gitea.llm.prompts import render
from prefect_gitea.settings import Options, Settings

log = logging.getLogger(__name__)

SPARE_STEPS = 3
"""Turns beyond one for each action: for searches, and for the answer."""


class _Warnings(Frontend):
    def show(self, event: Event) -> None:
        if isinstance(event, Notice):
            log.warning(event.text)


class ModelObserver:
    """Hands each call's result or error to a model, which may answer it with further actions.

    The observed call waits for the model, and then returns or raises as it would have.
    """

    def __init__(
        self,
        credentials: GiteaBlock,
        llm: ModelBlock,
        instructions: str,
        *,
        repo: str | None = None,
        max_actions: int = 5,
        errors_only: bool = False,
        on_answer: Callable[[str], None] = lambda text: log.info("%s", text),
        options: Options | None = None,
    ) -> None:
        if max_actions < 0:
            raise UsageError("max_actions cannot be negative.")
        self._credentials, self._llm, self._instructions = credentials, llm, instructions
        self._repo, self._max_actions, self._errors_only = repo, max_actions, errors_only
        self._on_answer = on_answer
        self._settings = Settings.current().overlaid(options)

    def on_result(self, name: str, arguments: dict[str, Any], result: Any) -> None:
        if not self._errors_only:
            self._react(name, arguments, f"Its result: {as_json(trimmed(result))}")

    def on_error(self, name: str, arguments: dict[str, Any], error: Exception) -> None:
        self._react(name, arguments, f"It failed: {error}")

    def _react(self, name: str, arguments: dict[str, Any], outcome: str) -> None:
        services = Services(
            self._settings, _Warnings(), lambda: self._credentials, lambda _: self._llm
        )
        try:
            with closing(services), services.gitea:
                answer = self._converse(services, f"{name} {as_json(arguments)}", outcome)
        except AgentError as error:  # The observed call has had its effect, and must say so.
            services.say(f"The model could not react to {name}: {error}")
        else:
            self._on_answer(services.screen.scrub(answer))

    def _converse(self, services: Services, call: str, outcome: str) -> str:
        """The actions run on a client of their own, which nothing observes, so none starts this."""
        model, actions = services.model(), gitea_actions(services, self._repo)
        lazy_tools = LazyTools(
            findable(services, actions, self._repo), COMMON, search, model.context_tokens
        )
        left = threading.Semaphore(self._max_actions)

        def within_limit(asked: ToolCall, act: Callable[[], CallRecord]) -> CallRecord:
            if asked.name == lazy_tools.finder.name or left.acquire(blocking=False):
                return act()
            return CallRecord(asked.id, asked.name, "No action is left. Answer now.", True, 0)

        rules = render(
            "agent/observer",
            instructions=self._instructions,
            repo=self._repo,
            most=self._max_actions,
        )
        longest = min(LONGEST_RESULT, model.context_tokens) // 2
        told = f"The call: {clip_bytes(call, longest)}\n{clip_bytes(outcome, longest)}"
        transcript = run_loop(
            model,
            [Message(role="system", content=rules), Message(role="user", content=told)],
            Toolbox("", lazy_tools.finder, *actions),
            services.policy,
            max_steps=self._max_actions + SPARE_STEPS,
            offered=lambda: lazy_tools.beside([lazy_tools.finder]),
            run_call=within_limit,
        )
        return transcript.text if transcript.finished else "The model stopped at its limit."
