"""The one way from a flow to a model: through redaction, the token limit, the cache and the log."""

from collections.abc import Sequence

import httpx
import httpx2

from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, ModelError
from prefect_gitea.events import Emit, ModelReplied, PromptSent, discard
from prefect_gitea.llm.budget import profile_of
from prefect_gitea.llm.cache import ReplyCache
from prefect_gitea.llm.messages import Message, Model, Reply, Request, Usage, estimate_usage
from prefect_gitea.llm.meter import Budget
from prefect_gitea.llm.screening import screened
from prefect_gitea.safety.screen import Screen

_AWAY = (ConnectionError, TimeoutError, httpx.TransportError, httpx2.TransportError)


class Gateway:
    """A model as a flow uses it. Only an adapter with an `identity` has its replies cached."""

    def __init__(
        self,
        adapter: Model,
        screen: Screen,
        budgets: Sequence[Budget],
        cache: ReplyCache | None = None,
        emit: Emit = discard,
    ) -> None:
        self.name = adapter.name
        self.identity: str | None = getattr(adapter, "identity", None)
        self.profile = profile_of(adapter)
        self._adapter = adapter
        self._screen = screen
        self._budgets = budgets
        self._cache = cache
        self._emit = emit
        self._sent: set[str] = set()

    @property
    def context_tokens(self) -> int:
        return self._adapter.context_tokens

    def complete(self, request: Request) -> Reply:
        return screened(self._screen, request, self._answer)

    def _answer(self, request: Request) -> Reply:
        self._emit(PromptSent(self._unsent(request)))
        for budget in self._budgets:
            budget.admit()
        if self._cache and self.identity:
            reply = self._cache.answer(self.identity, request, self._ask)
        else:
            reply = self._ask(request)
        for budget in self._budgets:
            budget.spend(reply.usage)
        usage, tools = reply.usage, [call.name for call in reply.tool_calls]
        cached = bool(usage.cached_tokens)
        self._emit(ModelReplied(reply.text, tools, usage.input_tokens, usage.output_tokens, cached))
        return reply

    def _ask(self, request: Request) -> Reply:
        try:
            reply = self._adapter.complete(request)
        except AgentError:
            raise
        except Exception as error:
            adapter = f"{type(self._adapter).__name__} ({self.name})"
            failure = ModelError(f"The model adapter {adapter} failed: {error!r}")
            raise failure.as_passing(isinstance(error, _AWAY)) from error
        usage = estimate_usage(request, reply) if reply.usage == Usage() else reply.usage
        usage = usage if usage.models else usage.of_model(self.name)
        return reply.model_copy(update={"usage": usage})

    def _unsent(self, request: Request) -> str:
        """Write the request as text, less the messages that an earlier turn has sent."""
        messages = request.messages
        replied = max((n for n, m in enumerate(messages, 1) if m.role == "assistant"), default=0)
        keys = [digest(message.role, message.content) for message in messages]
        known = {n for n in range(replied) if keys[n] in self._sent or messages[n].tool_calls}
        self._sent.update(keys)
        parts = [f"[{len(known)} earlier messages]"] if known else []
        return "\n".join(parts + [_text(m) for n, m in enumerate(messages) if n not in known])


def _text(message: Message) -> str:
    return f"[{message.role}]\n{message.content}" + "\n[an image]" * len(message.images)
