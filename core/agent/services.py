"""What every flow works with: the settings, Gitea, the models, the policy and its result."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from prefect_gitea.agent.tools.extensions import Extensions
from prefect_gitea.agent.tools.toolbox import Tool, Toolbox
from prefect_gitea.errors import StoppedError, UsageError
from prefect_gitea.events import Emit, Event, Finished, Notice, Step, discard, observing
from prefect_gitea.frontend import Frontend
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.llm.cache import ReplyCache
from prefect_gitea.llm.gateway import Gateway
from prefect_gitea.llm.messages import Model, Usage
from prefect_gitea.llm.meter import Budget, Meter
from prefect_gitea.result import Result, ResultDraft, RunError
from prefect_gitea.safety.policy import Policy, Tier
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings


class GiteaBlock(Protocol):
    def secrets(self) -> list[str]: ...

    def get_client(self) -> Gitea: ...


class ModelBlock(Protocol):
    @property
    def executor_name(self) -> str: ...

    def secrets(self) -> list[str]: ...

    def get_client(self, stop: threading.Event) -> Model: ...


@dataclass(frozen=True)
class Terms:
    """What a kind of run is held to, whatever its options say."""

    narrow: Callable[[Settings], Settings] = lambda settings: settings
    model: str | None = None
    """The name of a model that takes the place of the configured one."""
    own_tools: bool = True
    """Whether the model gets the caller's tools."""


USUAL = Terms()


class Services:
    """One flow's collaborators. The blocks are loaded on first use, as a flow may need neither."""

    def __init__(
        self,
        settings: Settings,
        frontend: Frontend,
        load_gitea: Callable[[], GiteaBlock],
        load_model: Callable[[str | None], ModelBlock],
        terms: Terms = USUAL,
        open_log: Callable[[Screen], Emit] = lambda _: discard,
        flow_run_id: str = "",
        flow_run_url: str | None = None,
    ) -> None:
        self.screen = Screen.of(settings, self.say)  # A withdrawn credential is still a secret.
        self.settings = settings = terms.narrow(settings)
        self.frontend = frontend
        self.stop = frontend.stop
        self.policy = Policy.of(settings, frontend.confirm if frontend.interactive else None)
        self.meter = Meter(settings.max_tokens_total)
        self.cache = ReplyCache(settings.home / "replies", settings.cache_megabytes, settings.fresh)
        self.flow_run_id = flow_run_id
        self.flow_run_url = flow_run_url
        self.served = frontend.served
        self.repo: str | None = None
        """The repository that the flow works on, once that is known."""
        self.in_charge: str | None = None
        """The name of a model that has taken all the work over."""
        self.draft = ResultDraft()
        self._terms = terms
        self._load_gitea = load_gitea
        self._load_model = load_model
        self._models: dict[str | None, tuple[ModelBlock | None, Model]] = {}
        self._lock = threading.Lock()
        self._tools: list[Tool] | None = None
        self._servers = ExitStack()
        given = Extensions.current()
        self.extensions = given if terms.own_tools else replace(given, tools=())
        observers = map(observing, self.extensions.observers)
        self._subscribers = (*observers, open_log(self.screen), frontend.show)

    def close(self) -> None:
        self._servers.close()

    def emit(self, event: Event) -> None:
        """Pass an event to the user's observers, the flow run's log and the front end."""
        if isinstance(event, Notice):
            event = Notice(self.screen.scrub(event.text))
        for subscriber in self._subscribers:
            subscriber(event)

    def say(self, text: str) -> None:
        self.emit(Notice(text))

    def step(self, text: str) -> None:
        self.emit(Step(text))

    def worded(self, error: str) -> str:
        """Make an error fit to leave the process: no credential, and no path of a worker."""
        return self.screen.scrub(self.frontend.wording.without_paths(error))

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            retry = self.frontend.wording.retry.capitalize()
            raise StoppedError(f"The run was stopped. {retry} resumes it.")

    def fence(self) -> None:
        """Raise if the run is not to go on. Call it before what cannot be undone."""
        self.raise_if_stopped()

    @property
    def budgets(self) -> Sequence[Budget]:
        """All that must admit a model call."""
        return (self.meter,)

    @cached_property
    def gitea(self) -> Gitea:
        """The client. Nothing that it writes holds one of our credentials."""
        block = self._load_gitea()
        for secret in block.secrets():
            self.screen.add_secret(secret)
        return block.get_client()._filtering(self.screen.scrub)

    @cached_property
    def has_gitea(self) -> bool:
        with suppress(UsageError):
            return bool(self.gitea)
        return False

    def own_tools(self, acting: bool = True) -> list[Tool]:
        """The user's own tools and those of the MCP servers, which start on first use.

        Work that is not `acting`, such as a review, gets only the safe ones.
        """
        with self._lock:
            if self._tools is None:
                given = [*Toolbox("", *self.extensions.tools), *self._mcp_tools()]
                self._tools = [replace(tool, external=True) for tool in given]
        return [tool for tool in self._tools if acting or tool.tier is Tier.SAFE]

    def _mcp_tools(self) -> list[Tool]:
        if not self.settings.mcp_server:
            return []
        from prefect_gitea.agent.tools.mcp_servers import mcp_tools  # The SDK is slow to import.

        opening = mcp_tools(self.settings, self.screen, self.stop, self.say)
        return self._servers.enter_context(opening)

    def model(self, name: str | None = None) -> Model:
        """The model to ask: `named_model`, until another has taken over."""
        return self.named_model(self.in_charge or name)

    def named_model(self, name: str | None) -> Model:
        """The flow's model, which may be the user's adapter, or the block or model `name`."""
        name = name or self._terms.model
        with self._lock:
            if name not in self._models and not name and self.extensions.model:
                self._models[name] = None, self._gateway(self.extensions.model)
            elif name not in self._models:
                block = self._load_model(name)
                for secret in block.secrets():
                    self.screen.add_secret(secret)
                self._models[name] = block, self._gateway(block.get_client(self.stop))
            return self._models[name][1]

    def _gateway(self, adapter: Model) -> Gateway:
        cache = None if self.settings.no_cache else self.cache
        return Gateway(adapter, self.screen, self.budgets, cache, self.emit)

    @cached_property
    def has_model(self) -> bool:
        with suppress(UsageError):
            return bool(self.model())
        return False

    def cost(self) -> float | None:
        """US dollars so far, if each model's price is known."""
        return self.meter.total.cost

    def result(self, errors: Sequence[str] = (), usage: Usage | None = None) -> Result:
        """The result so far, with no credential in it. `usage` replaces the flow's own."""
        usage = usage or self.meter.total
        called, loaded = [each.model for each in usage.models], [*self._models.values()]
        used = [(block, model) for block, model in loaded if model.name in called] or loaded[-1:]
        executors = dict.fromkeys(block.executor_name for block, _ in used if block)
        result = Result(
            errors=list(map(self.worded, errors)),
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            model_calls=usage.calls,
            executor=", ".join(executors) or None,
            model=", ".join(called or [model.name for _, model in used]) or None,
            models=list(usage.models),
            cost=usage.cost,
            flow_run_id=self.flow_run_id,
            flow_run_url=self.flow_run_url,
            **vars(self.draft),
        )
        return Result.model_validate_json(self.screen.scrub(result.model_dump_json()))

    def conclude(self, text: str | None = None, errors: Sequence[str] = ()) -> Result:
        """End the flow with its result. With errors that is raised, so that the flow run fails."""
        self.draft.text = self.draft.text if text is None else text
        if errors:
            self.draft.text = self.frontend.wording.without_paths(self.draft.text)
        result = self.result(errors)
        if errors:
            self.cache.forget_all()
            raise RunError(result)
        self.emit(Finished(result))
        return result
