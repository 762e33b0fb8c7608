"""The flows as tools. Prefect is imported, and its server started, when a call first needs it."""

import contextvars
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, TypeVar

from pydantic import Field

from prefect_gitea.agent.services import GiteaBlock, ModelBlock
from prefect_gitea.agent.tools.toolbox import built_in
from prefect_gitea.cli.action import client_for
from prefect_gitea.cli.session import log_of, prefect_api
from prefect_gitea.errors import AgentError, ArgumentError, DeniedError
from prefect_gitea.frontend import Frontend
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.result import Result, RunError
from prefect_gitea.safety.policy import Tier
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings

T = TypeVar("T")
Repo = Annotated[str | None, Field(description="OWNER/NAME. Default: what the server works on.")]
TOLD = {"text", "errors", "verified", "diff_stat", "branch", "pull_request_url", "flow_run_url"}


class Flows:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._prefect = ExitStack()
        self._context: contextvars.Context | None = None
        """Holds Prefect's settings, which lead to the temporary server."""
        self._lock = threading.Lock()

    @built_in(Tier.MODERATE)
    def solve(
        self,
        goal: str | None = None,
        repo: Repo = None,
        issue: Annotated[int | None, Field(description="Take the goal from this issue.")] = None,
        base: Annotated[str | None, Field(description="The branch to start from.")] = None,
        verify: Annotated[str | None, Field(description="A command that must pass.")] = None,
    ) -> str:
        """Have the coding agent reach a goal or resolve an issue, and open a verified pull request.

        It takes minutes. If it is cut off, the same call goes on from where it was.
        """
        settings, repo = self._settings, self._repository(repo)
        if not (repo or settings.directory):
            raise ArgumentError("solve needs a repo, as OWNER/NAME.")
        scrub = Screen.of(settings).scrub  # A flow's parameters are stored on the server.

        def run() -> Result:
            from prefect_gitea.flows.solve import solve

            result: Result = solve(
                goal=goal and scrub(goal),
                repo=repo,
                directory=None if repo else settings.directory,
                base=settings.base or base,
                issue=issue,
                verify=settings.verify or (verify and scrub(verify)),
                options=settings.options,
            )
            return result

        return self._told(run)

    @built_in(Tier.MODERATE)
    def review(self, pr: int, repo: Repo = None) -> str:
        """Have the agent review a pull request, and post its summary and inline comments."""
        if not (name := self._repository(repo)):
            raise ArgumentError("review needs a repo, as OWNER/NAME.")

        def run() -> Result:
            from prefect_gitea.flows.review import review

            result: Result = review(name, pr, self._settings.options)
            return result

        return self._told(run)

    def credentials(self) -> GiteaBlock:
        settings = self._settings
        if settings.gitea_url and settings.gitea_access_token:
            return _Given(settings)
        from prefect_gitea.blocks.credentials import GiteaCredentials

        return self._with_prefect(lambda: GiteaCredentials.resolve(settings))

    def llm(self, name: str | None) -> ModelBlock:
        from prefect_gitea.blocks.llm import LLM

        return self._with_prefect(lambda: LLM.named(self._settings, name))

    def close(self) -> None:
        with self._lock:
            if self._context:
                self._context.run(self._prefect.close)

    def _repository(self, asked: str | None) -> str | None:
        if (ours := self._settings.repo) and asked and asked.lower() != ours.lower():
            raise DeniedError(f"This server works on {ours} alone.")
        return ours or asked

    def _told(self, run: Callable[[], Result]) -> str:
        try:
            result = self._with_prefect(run)
        except RunError as error:
            result = error.result
        text = result.model_dump_json(include=TOLD, exclude_none=True)
        if result.errors:
            raise AgentError(text)
        return text

    def _with_prefect(self, work: Callable[[], T]) -> T:
        frontend = Frontend.current()
        with self._lock:
            if not self._context:
                context = contextvars.copy_context()
                opening = prefect_api(frontend, log_of(self._settings), check=True)
                context.run(self._prefect.enter_context, opening)
                self._context = context

        def watched() -> T:
            with frontend.active():
                return work()

        return self._context.copy().run(watched)


@dataclass(frozen=True)
class _Given:
    """The credentials of flags and the environment, which need no Prefect."""

    settings: Settings

    def secrets(self) -> list[str]:
        return self.settings.secrets()

    def get_client(self) -> Gitea:
        return client_for(self.settings)
