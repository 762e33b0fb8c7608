import json
import warnings

import pytest

from prefect_gitea.errors import ContextError, ModelError
from prefect_gitea.llm import adapter
from prefect_gitea.llm.adapter import EndpointModel
from prefect_gitea.llm.cache import ReplyCache
from prefect_gitea.llm.messages import Message, Request
from prefect_gitea.retry import RetryPolicy
from tests.support.gateway import gateway
from tests.support.model import Chunks, Raw, Said, call, delta
from tests.support.vendors import APIS, Anthropic, OpenAI, OpenRouter

ASKED = Request([Message(role="user", content="Hello")], schema={"type": "object"})
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """As a served run is, so that whatever is taken for an outage is sent again."""
    monkeypatch.setattr(adapter, "FIRST_PAUSE", 0.001)
    with RetryPolicy(60).active():
        yield


def client(model, vendor=None, name="scripted"):
    return EndpointModel(model.url, name, api=APIS.get(vendor))


def error(status, message="No.", /, **fields):
    return Raw(status, {"error": {"message": message, **fields}})


def gemini_quota(name):
    details = [{"@type": "google.rpc.QuotaFailure", "violations": [{"quotaId": name}]}]
    return Raw(429, [error(429, code=429, status="RESOURCE_EXHAUSTED", details=details).body])


def in_stream(vendor, **fields):
    """A stream that begins well, and then reports an error."""
    fault = {"message": "Flagged.", **fields}
    if not vendor:
        return Chunks([delta(content="I"), {"error": fault}])
    begun = next(iter(vendor(None).answer("I", [], {"model": "m", "stream": True}).events))
    if vendor is Anthropic:
        return Chunks([begun, {"type": "error", "error": fault}])
    failed = begun["response"] | {"status": "failed", "error": fault}
    return Chunks([begun, {"type": "response.failed", "response": failed}])


def ended(vendor, reason):
    """A reply with another finish reason."""
    if not vendor:
        return Said("Half", finish=reason)
    events = list(vendor(None).answer("Half", [], {"model": "m", "stream": True}).events)
    if vendor is Anthropic:
        events[-2]["delta"]["stop_reason"] = reason
    else:
        why = {"status": "incomplete", "incomplete_details": {"reason": reason}}
        events[-1] = {"type": "response.incomplete", "response": events[-1]["response"] | why}
    return Chunks(events)


@pytest.mark.parametrize(
    ("vendor", "fault", "said"),
    [
        (None, error(429, code="insufficient_quota"), "quota is used up"),
        (None, error(429, type="insufficient_quota"), "quota is used up"),
        (OpenAI, error(429, code="project_spend_limit_exceeded"), "quota is used up"),
        (OpenAI, in_stream(OpenAI, code="insufficient_quota"), "quota is used up"),
        (
            Anthropic,
            error(
                429, type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}
            ),
            "quota is used up",
        ),
        (None, gemini_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"), "quota is used"),
        (None, error(429, "Rate limit exceeded: free-models-per-day", code=429), "quota is used"),
        (
            None,
            error(429, metadata={"raw": json.dumps({"error": {"code": "insufficient_quota"}})}),
            "quota is used up",
        ),
        (None, in_stream(None, code="cyber_policy"), "Flagged. The model or its vendor refuses"),
        (OpenAI, in_stream(OpenAI, code="cyber_policy"), "Flagged. The model or its vendor"),
        (OpenAI, in_stream(OpenAI, code="invalid_prompt"), "Flagged. The model or its vendor"),
        (None, error(400, code="invalid_prompt"), "vendor refuses"),
        (None, in_stream(None, code="never_seen"), "Flagged"),
        (Anthropic, in_stream(Anthropic, type="invalid_request_error"), "Flagged"),
        (None, Chunks([delta(refusal="I will "), delta("stop", refusal="not")]), "I will not"),
        (None, ended(None, "content_filter"), "ended with content_filter. The model or its"),
        (OpenAI, ended(OpenAI, "content_filter"), "ended with content_filter. The model or its"),
        (Anthropic, ended(Anthropic, "refusal"), "ended with refusal. The model or its"),
    ],
)
def test_what_no_wait_mends_fails_at_once_with_its_reason(model, vendor, fault, said):
    model.script(fault)
    with pytest.raises(ModelError, match=said) as raised:
        client(model, vendor).complete(ASKED)
    assert not raised.value.passing and len(model.requests) == 1


@pytest.mark.parametrize(
    ("vendor", "fault"),
    [
        (None, error(429, "Over the maximum number of tokens per minute")),
        (None, error(429, "Insufficient capacity. You exceeded your current quota.")),
        (None, gemini_quota("GenerateRequestsPerMinutePerProjectPerModel")),
        (None, in_stream(None, type="server_error")),
        (None, in_stream(None)),
        (None, ended(None, "insufficient_system_resource")),
        (None, ended(None, "aborted")),
        (OpenAI, in_stream(OpenAI, code="rate_limit_exceeded")),
        (Anthropic, in_stream(Anthropic, type="overloaded_error")),
    ],
)
def test_an_outage_is_waited_out(model, vendor, fault):
    played = vendor(lambda _: "Whole") if vendor else lambda _: "Whole"
    model.respond = lambda request: fault if len(model.requests) < 6 else played(request)
    assert client(model, vendor).complete(ASKED).text == "Whole"


@pytest.mark.parametrize(
    ("vendor", "fault"),
    [
        (None, error(400, code="context_length_exceeded")),
        (None, error(400, type="exceed_context_size_error")),
        (OpenAI, in_stream(OpenAI, code="context_length_exceeded")),
    ],
)
def test_a_full_context_is_known_by_its_code(model, vendor, fault):
    model.script(fault)
    with pytest.raises(ContextError):
        client(model, vendor).complete(ASKED)


@pytest.mark.parametrize(
    ("vendor", "reason"),
    [
        (None, "MALFORMED_FUNCTION_CALL"),
        (None, "never_seen"),
        (OpenAI, "never_seen"),
        (Anthropic, "never_seen"),
    ],
)
def test_a_reply_with_no_good_end_is_tried_four_times_and_not_cached(model, vendor, reason, home):
    model.respond = lambda _: ended(vendor, reason)
    with pytest.raises(ModelError, match=f"ended with {reason}") as raised:
        gateway(client(model, vendor), cache=ReplyCache(home / "replies", 1)).complete(ASKED)
    assert not raised.value.passing and len(model.requests) == 4
    assert not (home / "replies").exists()


def test_the_tokens_of_a_garbled_reply_count(model):
    model.script(ended(None, "MALFORMED_FUNCTION_CALL"), Said("Whole", finish="STOP"))
    reply = client(model).complete(ASKED)
    assert (reply.text, reply.usage.spent, reply.usage.models[0].calls) == ("Whole", 220, 2)


@pytest.mark.parametrize(
    ("vendor", "name"),
    [(Anthropic, "claude-sonnet-5-5"), (Anthropic, "an-alias"), (OpenRouter, "openrouter/auto")],
)
def test_thinking_that_is_bound_to_another_prefix_is_left_out_and_newer_is_kept(
    model, vendor, name
):
    played = vendor(None)

    def respond(request):
        turn = len(model.requests)
        if turn > 1 and "signature 1" in json.dumps(request.body):
            return played.refusal("The block is bound to a different conversation")
        events = played.answer("", [(f"call_{turn}", call("read"))], request.body).events
        signed = json.dumps(list(events)).replace("c2ln", f"signature {turn}")
        return Chunks(json.loads(signed))

    model.respond, messages, claude = respond, [*ASKED.messages], client(model, vendor, name)
    with warnings.catch_warnings(record=True) as warned:
        for _ in range(3):
            reply = claude.complete(Request(messages, TOOLS))
            result = Message(role="tool", content="text", tool_call_id=reply.tool_calls[0].id)
            messages += [reply.message, result]
    assert len(model.requests) == 4 and not warned
    assert "signature 3" in json.dumps(model.requests[-1].body)
