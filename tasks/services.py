"""What every flow works with: settings, Gitea, a model, the policy, and the way a flow ends."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.states import Cancelled
from prefect.utilities.urls import url_for

from prefect_gitea.blocks.credentials import GiteaCredentials
from prefect_gitea.blocks.llm import LLM
from prefect_gitea.errors import AgentError, StoppedError, UsageError
from prefect_gitea.frontend import Frontend
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.llm.cache import CachedModel, ReplyCache
from prefect_gitea.llm.messages import Model
from prefect_gitea.llm.meter import Meter, MeteredModel, cost
from prefect_gitea.llm.screened import ScreenedModel
from prefect_gitea.result import Result, RunError
from prefect_gitea.safety.policy import Policy
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Options, Settings

POLL_SECONDS = 1


class Services:
    """Gitea and the model are looked up on first use, since a run may need neither."""

    def __init__(self, settings: Settings, frontend: Frontend, credentials: str, llm: str) -> None:
        self.settings = settings
        self.frontend = frontend
        self.stop = frontend.stop
        self.policy = Policy.of(settings, frontend.confirm if frontend.interactive else None)
        self.screen = Screen.of(settings, self.say)
        self.meter = Meter(settings.max_tokens_total)
        self.cache = ReplyCache(settings.home / "replies", settings.cache_megabytes)
        self.flow_run_id: str = flow_run.id or ""
        self.flow_run_url = url_for("flow-run", obj_id=self.flow_run_id)
        self.progress: dict[str, Any] = {}
        """Fields of the result that hold however the flow ends."""
        self._log = get_run_logger()
        self._credentials_name = credentials
        self._llm_name = llm
        self._llms: dict[str, tuple[LLM, Model]] = {}
        self._lock = threading.Lock()

    def say(self, text: str) -> None:
        self._log.info("%s", text := self.screen.scrub(text))
        self.frontend.say(text)

    @cached_property
    def gitea(self) -> Gitea:
        block = GiteaCredentials.resolve(self.settings, self._credentials_name)
        for _, value in block:
            if hasattr(value, "get_secret_value"):
                self.screen.add_secret(value.get_secret_value())
        return block.get_client()

    @cached_property
    def has_gitea(self) -> bool:
        with suppress(UsageError):
            return bool(self.gitea)
        return False

    def model(self, name: str | None = None) -> Model:
        """The model of this LLM block, behind redaction, the reply cache and the token limit."""
        name = name or self._llm_name
        with self._lock:
            if name not in self._llms:
                block = LLM.resolve(self.settings, name)
                for secret in block.secrets():
                    self.screen.add_secret(secret)
                self._llms[name] = block, self.wrapped(block.get_client(self.stop))
            return self._llms[name][1]

    def wrapped(self, model: Model) -> Model:
        if not self.settings.no_cache:
            model = CachedModel(model, self.cache, read=not self.settings.fresh)
        return ScreenedModel(MeteredModel(model, self.meter), self.screen)

    @cached_property
    def has_model(self) -> bool:
        with suppress(UsageError):
            return bool(self.model())
        return False

    def result(self, **fields: Any) -> Result:
        """A result with the run's usage filled in, and no credential in it."""
        usage = self.meter.total
        block = next((block for block, _ in reversed(self._llms.values())), None)
        result = Result(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            model_calls=usage.calls,
            executor=block.executor_name if block else None,
            model=block.model_name if block else None,
            cost=cost(block.model_name, usage) if block and len(self._llms) == 1 else None,
            flow_run_id=self.flow_run_id,
            flow_run_url=self.flow_run_url,
            **self.progress | fields,
        )
        return Result.model_validate_json(self.screen.scrub(result.model_dump_json()))

    def conclude(self, **fields: Any) -> Result:
        """The flow's return value. With errors it is raised instead, so that the flow run fails."""
        result = self.result(**fields)
        if result.errors:
            raise RunError(result)
        self.frontend.finished(result)
        return result


@contextmanager
def open_services(
    options: Options | None = None, credentials: str = "default", llm: str = "default"
) -> Iterator[Services]:
    """The body of a flow. Whatever fails in it leaves as a RunError without our credentials."""
    services = Services(Settings.current().overlaid(options), Frontend.current(), credentials, llm)
    try:
        with _stop_on_cancel(services):
            yield services
    except RunError as error:
        services.frontend.finished(error.result)
        raise
    except Exception as error:
        expected = isinstance(error, AgentError)
        logging.getLogger(__name__).debug("The flow failed", exc_info=True)
        result = services.result(errors=[str(error) if expected else f"Unexpected: {error!r}"])
        services.frontend.finished(result)
        if isinstance(error, StoppedError):
            _end_as_cancelled()
        failure = RunError(result, getattr(error, "exit_status", 1))
        raise failure.with_traceback(error.__traceback__) from None
    except BaseException:
        services.stop.set()
        services.frontend.finished(services.result(errors=["The run was interrupted."]))
        raise


def _end_as_cancelled() -> None:
    """Prefect fails a flow that raises, unless its own copy of the flow run has ended."""
    if (context := FlowRunContext.get()) and context.flow_run:
        context.flow_run.state = Cancelled()
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(context.flow_run.id, context.flow_run.state, force=True)


@contextmanager
def _stop_on_cancel(services: Services) -> Iterator[None]:
    """Prefect delivers Cancel only to the runs of a deployment, so each run looks for itself."""
    client, ended = get_client(sync_client=True), threading.Event()

    def watch() -> None:
        while not ended.wait(POLL_SECONDS):
            with suppress(httpx.HTTPError, RuntimeError):
                state = client.read_flow_run(UUID(services.flow_run_id)).state
                if state and (state.is_cancelling() or state.is_cancelled()):
                    services.stop.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
