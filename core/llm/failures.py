"""How an exchange with a model fails, and the one table of what each failure means."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from prefect_gitea.llm.assembly import json_or_none
from prefect_gitea.llm.messages import Usage

Kind = Literal[
    "quota", "policy", "overflow", "stale thinking", "unknown model", "garbled", "outage", "refused"
]
"""An `outage` is waited out, and a `garbled` reply is asked for a few times more. After an
`overflow`, `stale thinking` or a `refused` request, another request may work. The rest is final."""

IN_A_REPLY = 200
"""The status of a failure that is reported after the endpoint has accepted the request."""
_UNFINISHED = "unfinished"
_COMPLETE = re.compile(
    r"stop|stop_sequence|end_turn|eos|eos_token|completed?|tool_calls?|tool_use|function_call", re.I
)
_CUT_OFF = re.compile(r"length|model_length|max_(output_)?tokens", re.I)
_CODE_FIELDS = ("code", "type", "error_code", "error_type", "status", "reason", "quotaId")


@dataclass(frozen=True)
class Rule:
    """A failure is of this kind if all that the rule states holds."""

    kind: Kind
    code: str = ""
    """A pattern for the whole of one of the error's codes and types, or of a finish reason."""
    statuses: Collection[int | None] = ()
    words: str = ""
    """A pattern in the message, for endpoints that give the failure no code of its own."""


_REJECTED = (IN_A_REPLY, 400, 413, 422, 500, 502)
RULES = (
    Rule(
        "quota",
        code=r"insufficient_quota|billing_\w+|credit_balance_exhausted|exceeded_current_quota_error"
        r"|\w*(spend|usage)_limit_(exceeded|reached)|\w+PerDay[\w-]*",
    ),
    Rule("quota", statuses=(402,)),
    Rule("quota", statuses=(429,), words=r"free-models-per-day"),  # OpenRouter
    Rule(
        "policy",
        code=r"\w+_policy(_violation)?|invalid_prompt|content_filter.*|refusal"
        r"|safety|recitation|prohibited_content|blocklist|spii|sensitive",
    ),
    Rule("overflow", code=r"(model_)?context_(length|window)_exceeded|exceed_context_size_error"),
    Rule("unknown model", code=r"model_not_found|DeploymentNotFound"),
    Rule(
        "outage",
        code=r"rate_limit\w*|too_many_requests|RESOURCE_EXHAUSTED|slow_down",
        statuses=(IN_A_REPLY,),
    ),
    Rule(
        "overflow",
        statuses=_REJECTED,
        words=r"context[ _](length|size|window)|prompt is too long|maximum number of tokens",
    ),
    Rule(
        "stale thinking",
        statuses=(400,),
        words=r"bound to a different conversation|`?signature`? in `?thinking",
    ),
    Rule(
        "unknown model",
        statuses=(400, 404, 422),
        words=r"(invalid|unknown|not a valid|no such) model|model\b.*not (found|exist)",
    ),
    Rule(
        "outage",
        code=r"\w*(server_?error|overloaded|unavailable|timeout|internal|upstream)\w*"
        r"|(api_|network_)error|insufficient_system_resource|abort(ed)?",
        statuses=(IN_A_REPLY,),
    ),
    Rule("garbled", code=_UNFINISHED),
    Rule("outage", statuses=(None, 408, 409, 429, 500, *range(502, 600))),
)
"""The first rule that holds decides. With none, the request was `refused`."""


class ExchangeError(Exception):
    """One failed exchange. Without a status, the connection was at fault."""

    def __init__(
        self,
        detail: str,
        status: int | None = None,
        codes: Collection[str] = (),
        wait: float | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.codes = codes
        self.wait = wait
        self.usage = usage
        """What a reply cost that came to no good end."""

    @property
    def kind(self) -> Kind:
        return next((rule.kind for rule in RULES if self._meets(rule)), "refused")

    def _meets(self, rule: Rule) -> bool:
        return (
            (not rule.code or any(re.fullmatch(rule.code, code, re.I) for code in self.codes))
            and (not rule.statuses or self.status in rule.statuses)
            and bool(re.search(rule.words, str(self), re.I))
        )


class NoConnectionError(ExchangeError):
    """Nothing took the connection."""


class NoTokenError(ExchangeError):
    """No token came in time."""


def is_cut_off(reason: str, refusal: str, usage: Usage | None) -> bool:
    """Whether a reply ended at the token limit. Raises unless it did that, or is complete."""
    if refusal:
        raise ExchangeError(refusal, IN_A_REPLY, ["refusal"], usage=usage)
    if not (_COMPLETE.fullmatch(reason) or _CUT_OFF.fullmatch(reason)):
        detail = f"the reply ended with {reason}"
        raise ExchangeError(detail, IN_A_REPLY, [reason, _UNFINISHED], usage=usage)
    return bool(_CUT_OFF.fullmatch(reason))


def reported(
    body: Any, status: int | None = None, wait: float | None = None, otherwise: str = ""
) -> ExchangeError:
    """The failure in an error's body. One inside a reply may carry a status as its code."""
    found = list(_codes(body))
    codes = [code for code in found if isinstance(code, str) and code != "error"]
    numbers = (int(code) for code in found if re.fullmatch(r"[45]\d\d", str(code)))
    status = status or next(numbers, IN_A_REPLY if codes else 502)
    detail = _message(body) or ", ".join(codes) or otherwise or "an unnamed error"
    return ExchangeError(detail, status, codes, wait)


def checked(event: Any, expected: str) -> Any:
    """The event, if it is an object. OpenRouter reports errors inside a 200, Gemini in an array."""
    match event:
        case {"error": error} | [{"error": error}, *_] if error:
            raise reported(error)
        case {"choices": [{"error": error}, *_]} if error:
            raise reported(error)
        case dict():
            return event
    raise ExchangeError(f"this is not {expected}; does the address lack /v1?", IN_A_REPLY)


def _codes(error: Any) -> Iterator[str | int]:
    """Every code and type in an error, outermost first. OpenRouter quotes a vendor's as `raw`."""
    match error:
        case list():
            for each in error:
                yield from _codes(each)
        case dict():
            named = (error.get(field) for field in _CODE_FIELDS)
            yield from (code for code in named if code and isinstance(code, str | int))
            for name, value in error.items():
                quoted = name == "raw" and isinstance(value, str)
                yield from _codes(json_or_none(value) if quoted else value)


def _message(error: Any) -> str:
    match error:
        case {"message": str(message), "metadata": {"raw": str(raw)}}:
            return f"{message}: {_message(json_or_none(raw)) or raw}"
        case [inner, *_] | {"error": inner} | {"message": inner} | {"detail": inner}:
            return _message(inner)
    return str(error or "")
