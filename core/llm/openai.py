"""The adapter for every OpenAI-compatible endpoint, and the only layer that retries a call."""

import json
import logging
import random
import re
import threading
from contextlib import closing
from typing import Any

from pydantic import ValidationError

from prefect_gitea.errors import ContextError, ModelError, explain
from prefect_gitea.llm.endpoint import Endpoint, Failure
from prefect_gitea.llm.messages import Reply, Request
from prefect_gitea.llm.presets import Preset, preset_at
from prefect_gitea.llm.wire import Assembly, encode

log = logging.getLogger(__name__)

ATTEMPTS = 4
FIRST_WAIT = 0.5
LONGEST_WAIT = 120
MOST_TOOLS = 128
LARGEST_SCHEMA = 50_000

_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|prompt is too long|maximum number of tokens", re.I
)
_NO_TOOLS = re.compile(r"support tool|tool choice requires|tools param requires", re.I)
_OTHER_LIMIT = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_CHECK_KEY = "Check the API key."
_ADVICE = {
    None: "Check that it runs, and OPENAI_BASE_URL.",
    401: _CHECK_KEY,
    403: _CHECK_KEY,
    404: "Check --model and OPENAI_BASE_URL.",
}


class OpenAIModel:
    def __init__(
        self,
        base_url: str,
        name: str,
        api_key: str | None = None,
        *,
        preset: Preset | None = None,
        context_tokens: int | None = None,
        reply_tokens: int | None = None,
        temperature: float | None = None,
        timeout: float = 300,
        stop: threading.Event | None = None,
    ) -> None:
        self._preset = preset or preset_at(base_url)
        self.name = name
        self.context_tokens = context_tokens or self._preset.context_tokens
        self.identity = json.dumps([base_url, name, reply_tokens, temperature])
        self._key = api_key
        self._options = {"temperature": temperature, self._preset.limit_field: reply_tokens}
        self._stop = stop or threading.Event()
        self._endpoint = Endpoint(base_url, api_key, timeout, self._stop)
        self._refused: frozenset[str] = frozenset()

    def complete(self, request: Request) -> Reply:
        refused, attempt = self._refused, 1
        while True:
            body = self._body(request, refused)
            try:
                reply = self._ask(request, body)
            except Failure as failure:
                if _OVERFLOW.search(str(failure)):
                    advice = "Set --context-tokens to the model's real context size."
                    raise ContextError(f"{self._describe(failure)} {advice}") from None
                if field := _refused_field(failure, body, request, refused):
                    refused |= {field}
                else:
                    self._back_off(failure, attempt)
                    attempt += 1
            else:
                self._refused |= refused
                return reply

    def _body(self, request: Request, refused: frozenset[str]) -> dict[str, Any]:
        if len(request.tools) > MOST_TOOLS:
            raise ModelError(f"A model takes at most {MOST_TOOLS} tools, not {len(request.tools)}.")
        body: dict[str, Any] = {"model": self.name, "messages": list(map(encode, request.messages))}
        for field, value in self._options.items():
            if value is not None:
                body[_OTHER_LIMIT[field] if field in refused else field] = value
        if request.tools and not ("tools" in refused and request.schema):
            body["tools"] = list(request.tools)
        # Local servers turn a schema into a grammar, under which no tool can be called.
        elif self._helps(request.schema) and "response_format" not in refused:
            wanted = {"name": "reply", "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": wanted}
        if request.on_text:
            body["stream"] = True
            if "stream_options" not in refused:
                body["stream_options"] = {"include_usage": True}
        return body

    def _helps(self, schema: dict[str, Any] | None) -> bool:
        small = len(json.dumps(schema)) <= LARGEST_SCHEMA
        return bool(schema) and small and self._preset.takes_schema

    def _ask(self, request: Request, body: dict[str, Any]) -> Reply:
        assembly = Assembly(request)
        try:
            with closing(self._endpoint.post(body)) as events:
                for event in events:
                    _add(assembly, event)
            if not assembly.finish:
                raise Failure("the reply ended before it was complete")
        except Failure:
            # Calls that are already running would run twice if the request were sent again.
            if not (assembly.announced and request.on_call):
                raise
        return assembly.reply()

    def _back_off(self, failure: Failure, attempt: int) -> None:
        status = failure.status
        passing = status is None or status in (408, 409, 429) or status >= 500
        wait = failure.wait
        if wait is None:
            wait = FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.75, 1)
            wait *= 4 if status == 429 else 1
        if not passing or attempt == ATTEMPTS or wait > LONGEST_WAIT:
            tried = f"It was tried {attempt} times." if attempt > 1 else ""
            pause = f"It asks for a pause of {wait:.0f} s." if wait > LONGEST_WAIT else ""
            parts = [self._describe(failure), tried, pause, _ADVICE.get(status, "")]
            raise ModelError(" ".join(filter(None, parts))) from None
        log.info("%s Trying again in %.1f s.", self._describe(failure), wait)
        self._stop.wait(wait)

    def _describe(self, failure: Failure) -> str:
        detail = str(failure).replace(self._key, "***") if self._key else str(failure)
        detail = " ".join(detail.split())[:400].rstrip(".")
        what = f"answered {failure.status}" if failure.status else "failed"
        return f"The model {self.name} at {self._endpoint.url} {what}: {detail}."


def _add(assembly: Assembly, event: Any) -> None:
    try:
        assembly.add(event)
    except ValidationError as error:
        raise Failure(f"this is not a chat completion ({explain(error)})", 200) from None


def _refused_field(
    failure: Failure, body: dict[str, Any], request: Request, refused: frozenset[str]
) -> str | None:
    """The part of a request that the endpoint does not take, if the request can do without it."""
    if failure.status not in (400, 404, 422, 500, 501):
        return None
    for field in ("stream_options", *_OTHER_LIMIT):
        if field in body and field in str(failure) and field not in refused:
            return field
    if "tools" in body and request.schema and _NO_TOOLS.search(str(failure)):
        return "tools"
    return "response_format" if "response_format" in body else None
