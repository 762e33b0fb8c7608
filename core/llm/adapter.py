"""The adapter for a model behind any of the three APIs, and the only layer that retries a call."""

import json
import logging
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Set
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property

from prefect_gitea.digest import digest
from prefect_gitea.errors import ContextError, ModelError
from prefect_gitea.frontend import wording
from prefect_gitea.llm.api import Quirk, Speaker, Tuning, useful_schema
from prefect_gitea.llm.assembly import Assembly, Chunk, Ending
from prefect_gitea.llm.endpoint import Endpoint
from prefect_gitea.llm.failures import (
    IN_A_REPLY,
    ExchangeError,
    Kind,
    NoConnectionError,
    NoTokenError,
)
from prefect_gitea.llm.messages import Message, Reply, Request, Usage
from prefect_gitea.llm.presets import Preset, context_size, cost, cost_at, offered_models, preset_at
from prefect_gitea.retry import RETRY_SECONDS, RetryableError, RetryPolicy
from prefect_gitea.settings import Api, ModelProfile, ReasoningEffort

log = logging.getLogger(__name__)

RETRIES = 3
FIRST_PAUSE = 0.5
MOST_TOOLS = 128
NO_TOOLS = "No tools are available. Answer from what you are given."
NO_IMAGES = "[The attached images cannot be shown to you. Say so if you need them.]"

_SIGNS: dict[Quirk, str] = {
    "wants responses": r"v1/responses|responses api",
    "no stream_options": r"stream_options",
    "no stream": r"\bstream(ing)?\b",
    "other limit field": r"max_(completion_)?tokens",
    "no cache_control": r"cache_control",
    "wants reasoning_content": r"reasoning_content",
    "no reasoning": r"reasoning_(content|details)|[.'\"]reasoning['\"]|encrypted.content",
    "no tools": r"support (tool|function)|tool.choice.? requires|tools param requires"
    r"|\b(tools?|function call)\b[\w '\"`]{0,20}(not |un)(supported|enabled|allowed)"
    r"|(unsupported|unknown|unrecognized)[\w :]{0,30}\W+tools\W*$",
}
"""The words by which a refusal shows each quirk, in the order in which they are tried."""
_ABOUT_IMAGES = re.compile(r"image|vision|multi.?modal", re.I)


def _advice(kind: Kind | None, status: int | None) -> str:
    """Say what to do about a failure, by its kind or else by its status."""
    setting = wording().setting
    match kind, status:
        case "quota", _:
            return "The account's credit or quota is used up: add to it, or wait until it renews."
        case "policy", _:
            return "The model or its vendor refuses this request, so it is not sent again."
        case "overflow", _:
            return f"Set {setting('context_tokens')} to the model's real context size."
        case _, None:
            return f"Check that it runs, and {setting('base_url')}."
        case _, 401 | 403:
            return f"Check {setting('api_keys', spelled='the API key')}."
        case _, 404:
            return f"Check {setting('model')} and {setting('base_url')}."
    return ""


@dataclass
class _Call:
    """What the attempts at one request have found and cost so far."""

    quirks: frozenset[Quirk]
    attempts: int = 0
    wasted: Usage = field(default_factory=Usage)


class _FailedAttemptError(ModelError):
    def __init__(self, message: str, failure: ExchangeError) -> None:
        super().__init__(message)
        self.failure = failure


class EndpointModel:
    """A model at an address. It learns the endpoint's quirks from what that refuses."""

    def __init__(
        self,
        base_url: str,
        name: str,
        api_key: str | None = None,
        *,
        preset: Preset | None = None,
        api: Api | None = None,
        profile: ModelProfile = "capable",
        context_tokens: int | None = None,
        reply_tokens: int | None = None,
        temperature: float | None = None,
        reasoning_effort: ReasoningEffort | None = None,
        prices: str | None = None,
        timeout: float = 300,
        stop: threading.Event | None = None,
        notify: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.name = name
        self.profile = profile
        # Options that are not set stay out, so that replies cached before they existed still hit.
        later = [api, reasoning_effort] if api or reasoning_effort else []
        self.identity = json.dumps([base_url, name, reply_tokens, temperature, *later])
        self.quirks: frozenset[Quirk] = frozenset()
        self._prices = prices
        self._declared_api = api
        self._declared_context = context_tokens
        self._endpoint = Endpoint(base_url, api_key, timeout, stop or threading.Event())
        preset = preset or preset_at(base_url)
        self._tuning = Tuning(name, preset, reply_tokens, temperature, reasoning_effort)
        self._speakers: dict[Api, Speaker] = {}
        self._notify = notify
        self._stale: set[str] = set()
        """Digests of thinking that the endpoint no longer takes back."""
        self._has_answered = False
        self._lock = threading.Lock()

    @cached_property
    def context_tokens(self) -> int:
        preset = self._tuning.preset
        return self._declared_context or context_size(self._endpoint, self.name, preset)

    @property
    def api(self) -> Api:
        return self._api(self.quirks)

    def complete(self, request: Request) -> Reply:
        if len(request.tools) > MOST_TOOLS:
            raise ModelError(f"A model takes at most {MOST_TOOLS} tools, not {len(request.tools)}.")
        call, policy = _Call(self.quirks), replace(RetryPolicy.current(), stop=self._endpoint.stop)
        try:
            return policy.call(lambda: self._attempt(request, call))
        except _FailedAttemptError as last:
            raise self._explained(last.failure, call).caused_by(last) from None

    def _attempt(self, request: Request, call: _Call) -> Reply:
        """Ask once, and again at once for each quirk that a refusal shows."""
        call.attempts += 1
        while True:
            try:
                reply = self._ask(request, call.quirks)
            except ExchangeError as failure:
                call.wasted += self._priced(failure.usage) if failure.usage else Usage()
                if failure.kind == "stale thinking" and self._drop_thinking(request):
                    continue
                if not (quirk := next(self._quirks_behind(failure, request, call.quirks), None)):
                    raise self._classified(failure, call.quirks) from None
                call.quirks |= {quirk}
            else:
                self._has_answered = True
                self._learn(call.quirks)
                return reply.model_copy(update={"usage": call.wasted + reply.usage})

    def _api(self, quirks: Set[Quirk]) -> Api:
        told = "wants responses" in quirks
        return self._declared_api or ("responses" if told else preset_at(self._endpoint.url).api)

    def _ask(self, request: Request, quirks: Set[Quirk]) -> Reply:
        assembly = Assembly(request)
        try:
            with closing(self._endpoint.read(self._exchange(request, quirks))) as pieces:
                for piece in pieces:
                    assembly.add(piece)
            if not assembly.ending:
                raise ExchangeError("the reply ended before it was complete")
        except ExchangeError as failure:
            # Calls that are already running would run twice if the request were sent again.
            if not (assembly.calls and request.on_call) or failure.kind in ("policy", "quota"):
                raise
        reply = assembly.reply()
        return reply.model_copy(update={"usage": self._priced(reply.usage, assembly.ending)})

    def _priced(self, usage: Usage, ending: Ending | None = None) -> Usage:
        """The usage, under the name of the model that answered and with its cost."""
        name, preset = (ending and ending.model) or self.name, self._tuning.preset
        name = self.name if name.startswith(self.name) else name  # It only adds a date.
        if self._prices:
            return usage.of_model(name, cost_at(self._prices, usage))
        if ending and ending.cost is not None and preset.vendor:
            return usage.of_model(name, ending.cost)
        return usage.of_model(name, cost(name, preset, usage) or cost(self.name, preset, usage))

    def _drop_thinking(self, request: Request) -> bool:
        """Send none of this request's thinking again, and say whether there was any.

        Claude binds its thinking to all that came before, which blanking old results changes.
        """
        sent = {digest(each.reasoning) for each in request.messages if each.reasoning} - self._stale
        self._stale |= sent
        return bool(sent)

    def _without_stale_thinking(self, message: Message) -> Message:
        stale = self._stale and message.reasoning and digest(message.reasoning) in self._stale
        return message.model_copy(update={"reasoning": None}) if stale else message

    async def _exchange(self, request: Request, quirks: Set[Quirk]) -> AsyncIterator[Chunk]:
        if (api := self._api(quirks)) not in self._speakers:
            self._speakers[api] = _speaker(api, self._endpoint, self._tuning)
        messages = list(map(self._without_stale_thinking, request.messages))
        request = replace(request, messages=messages)
        async for piece in self._speakers[api].exchange(_as_taken(request, quirks), quirks):
            yield piece

    def _quirks_behind(
        self, failure: ExchangeError, request: Request, known: Set[Quirk]
    ) -> Iterator[Quirk]:
        """The quirks that may explain a refusal, and that the request can allow for."""
        if failure.kind not in ("refused", "outage"):
            return
        detail, chat = str(failure), self._api(known) == "chat"
        images = "no images" not in known and any(message.images for message in request.messages)
        refused = failure.status in (400, 404, 422, 500, 501)
        if images and (failure.status in (413, 415) or (refused and _ABOUT_IMAGES.search(detail))):
            yield "no images"
        if not refused:
            return
        named = [quirk for quirk, sign in _SIGNS.items() if re.search(sign, detail, re.I)]
        if "wants responses" in named and chat:
            # Such a refusal also blames the tools, and a run is better failed than left without.
            if not self._declared_api:
                yield "wants responses"
            return
        applies: dict[Quirk, object] = {
            "wants responses": False,
            "no stream": failure.status != 500 or "support" in detail,
            "other limit field": chat and self._tuning.reply_tokens,
            "wants reasoning_content": chat,
            "no tools": request.tools,
        }
        yield from (quirk for quirk in named if applies.get(quirk, True) and quirk not in known)
        if useful_schema(_as_taken(request, known), self._tuning.preset, known):
            yield "no schema"
        if images and failure.status in (400, 422):  # Some only say that the content is no string.
            yield "no images"

    def _learn(self, quirks: Set[Quirk]) -> None:
        with self._lock:
            if "no tools" in quirks - self.quirks:
                notice = f"Tools are unavailable for {self.name} here, so it goes on without them."
                log.warning(notice)
                self._notify(notice)
            if "no images" in quirks - self.quirks:
                self._notify(f"{self.name} refused the images, so it goes on without them.")
            self.quirks |= quirks

    def _classified(self, failure: ExchangeError, quirks: Set[Quirk]) -> Exception:
        """Return the error that ends an attempt, which is retryable if another may succeed."""
        # Without a stream, a slow reply looks like a silent endpoint.
        slow = isinstance(failure, NoTokenError) and "no stream" in quirks
        passing = failure.kind == "outage" and not slow
        error = _FailedAttemptError(self._describe(failure), failure)
        error.as_passing(passing, failure.wait)
        log.info("%s", error)
        # An address where nothing has ever answered is more likely wrong than away.
        self._has_answered |= not isinstance(failure, NoConnectionError)
        if passing or failure.kind == "garbled":
            return RetryableError(error, RETRIES, FIRST_PAUSE, passing and self._has_answered)
        return error

    def _explained(self, failure: ExchangeError, call: _Call) -> ModelError:
        """Return the error of a call that has failed for good, with advice."""
        status, kind, described = failure.status, failure.kind, self._describe(failure)
        tried = f"It was tried {call.attempts} times." if call.attempts > 1 else ""
        asked = failure.wait or 0
        pause = f"It asks for a pause of {asked:.0f} s." if asked > RETRY_SECONDS else ""
        offered = ""
        if status == 404 or kind == "unknown model":
            offered = offered_models(self._endpoint, self.name, self._api(call.quirks))
        parts = [described, tried, pause, _advice(kind, status), offered]
        error = ContextError if kind == "overflow" else ModelError
        return error(" ".join(filter(None, parts)))

    def _describe(self, failure: ExchangeError) -> str:
        key = self._endpoint.key
        detail = str(failure).replace(key, "***") if key else str(failure)
        detail = " ".join(detail.split())[:400].rstrip(".")
        what = (
            f"answered {failure.status}" if failure.status not in (None, IN_A_REPLY) else "failed"
        )
        return f"The model {self.name} at {self._endpoint.url} {what}: {detail}."


def _speaker(api: Api, endpoint: Endpoint, tuning: Tuning) -> Speaker:
    """The code for one API. It is imported here, so that a run that asks nothing loads no SDK."""
    if api == "chat":
        from prefect_gitea.llm.completions import Completions

        return Completions(endpoint, tuning)
    from prefect_gitea.llm.direct import Direct

    return Direct(endpoint, tuning, api)


def _as_taken(request: Request, quirks: Set[Quirk]) -> Request:
    """The request without the tools or images that are refused, and with a word to the model."""
    if "no images" in quirks:
        request = replace(request, messages=[_without_images(each) for each in request.messages])
    if not (request.tools and "no tools" in quirks):
        return request
    first, *rest = request.messages
    told = first.model_copy(update={"content": f"{first.content}\n\n{NO_TOOLS}"})
    return replace(request, messages=[told, *rest], tools=())


def _without_images(message: Message) -> Message:
    told = {"content": f"{message.content}\n\n{NO_IMAGES}", "images": ()}
    return message.model_copy(update=told) if message.images else message
