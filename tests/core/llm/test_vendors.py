import threading
import time

import pytest

from prefect_gitea.agent.history import open_history
from prefect_gitea.errors import ContextError, ModelError, StoppedError
from prefect_gitea.llm import presets
from prefect_gitea.llm.adapter import EndpointModel
from prefect_gitea.llm.messages import Message, Reply, Request, ToolCall
from prefect_gitea.retry import RetryPolicy
from tests.support import vendors
from tests.support.gateway import gateway
from tests.support.model import Chunks, Raw, Said, Silence, call, delta
from tests.support.vendors import APIS, VENDORS, Anthropic, DeepSeek, OpenAI

ASKED = [Message(role="system", content="Be brief."), Message(role="user", content="ann@acme.io?")]
PARAMETERS = {"type": "object", "properties": {"path": {"type": ["string", "null"]}}}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": PARAMETERS}}]
each_api = pytest.mark.parametrize("vendor", [DeepSeek, OpenAI, Anthropic])


def client(model, vendor, name="scripted", **options):
    return EndpointModel(model.url, name, "the-key", api=APIS.get(vendor), **options)


def reading(request):
    answered = request.messages[-1]["role"] == "tool"
    return "Done" if answered else Said("Let me look.", [call("read", path="a")])


def after(reply):
    result = Message(role="tool", content="text", tool_call_id=reply.tool_calls[0].id)
    return [*ASKED, reply.message, result]


@pytest.mark.parametrize("vendor", [v for v in VENDORS if v is not vendors.Vllm])
def test_reasoning_goes_back_intact_through_redaction_and_storage(model, vendor, home):
    def new_process():
        return gateway(client(model, vendor))

    model.respond = played = vendor(reading)
    heard, calls = [], []
    reply = new_process().complete(Request(ASKED, TOOLS, None, heard.append, calls.append))
    assert (reply.text, calls) == ("Let me look.", list(reply.tool_calls))
    assert "".join(heard).startswith("Let me look.")
    assert [(each.name, each.arguments) for each in calls] == [("read", {"path": "a"})]

    journalled = Reply.model_validate_json(reply.model_dump_json())
    with open_history(home, "talk", lambda text: text.replace("Ask", "***")) as history:
        history.save(after(journalled))
    with open_history(home, "talk", str) as history:
        resumed = Request([ASKED[0], *history.earlier], TOOLS)
    assert new_process().complete(resumed).text == "Done"
    assert played.refused == []


@pytest.mark.parametrize(
    ("vendor", "counts"),
    [
        (OpenAI, (100, 60, 0, 10, 4)),
        (Anthropic, (100, 60, 30, 10, 0)),
        (DeepSeek, (100, 60, 0, 10, 0)),
        (vendors.OpenRouter, (100, 60, 30, 10, 0)),
        (vendors.Gemini, (100, 0, 0, 50, 40)),
    ],
)
def test_cached_and_thinking_tokens_are_counted_as_parts_of_the_whole(model, vendor, counts):
    model.respond = vendor(reading)
    usage = client(model, vendor).complete(Request(ASKED, TOOLS)).usage
    read = (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    assert (*read, usage.output_tokens, usage.reasoning_tokens) == counts


@pytest.mark.parametrize(
    ("vendor", "name", "field", "value"),
    [
        (DeepSeek, presets.DEEPSEEK.model, "reasoning_effort", "high"),
        (OpenAI, presets.OPENAI.model, "reasoning", {"effort": "high"}),
        (OpenAI, "my-deployment", "reasoning", {"effort": "high"}),
        (Anthropic, presets.ANTHROPIC.model, "output_config", {"effort": "high"}),
    ],
)
def test_the_effort_has_each_apis_spelling(model, vendor, name, field, value):
    model.respond = played = vendor(reading)
    adapter = client(model, vendor, name, reasoning_effort="high")
    reply = adapter.complete(Request(after(adapter.complete(Request(ASKED, TOOLS))), TOOLS))
    sent = model.requests[0].body[field]
    assert sent == value or sent.items() >= value.items()
    assert (reply.text, played.refused) == ("Done", [])


def test_an_endpoint_that_names_responses_gets_it_from_then_on(model):
    model.respond = OpenAI(reading)
    adapter = EndpointModel(model.url, "scripted")
    adapter.complete(Request(after(adapter.complete(Request(ASKED, TOOLS))), TOOLS))
    assert [r.path for r in model.requests] == ["/v1/chat/completions", *["/v1/responses"] * 2]
    with pytest.raises(ModelError, match="use /v1/responses"):
        EndpointModel(model.url, "scripted", api="chat").complete(Request(ASKED, TOOLS))


def test_reasoning_goes_to_no_other_model_and_deepseek_gets_a_blank_for_it(model):
    model.respond = Anthropic(reading)
    reply = client(model, Anthropic).complete(Request(ASKED, TOOLS))
    model.respond = DeepSeek(reading)
    assert client(model, DeepSeek).complete(Request(after(reply), TOOLS)).text == "Done"
    assert model.requests[-1].messages[2]["reasoning_content"] == ""
    assert "c2ln" not in str(model.requests[-1].body)


def test_an_endpoint_that_refuses_its_own_reasoning_goes_without(model):
    refusal = Raw(400, {"error": {"message": "property 'reasoning_content' is unsupported"}})
    played = vendors.LlamaCpp(reading)
    model.respond = lambda r: refusal if "reasoning_content" in str(r.body) else played(r)
    adapter = client(model, None)
    assert adapter.complete(Request(after(adapter.complete(Request(ASKED, TOOLS))))).text == "Done"


def test_without_tools_the_user_is_told_once_and_the_model_each_time(model):
    model.respond, told = vendors.Vllm(lambda _: "Hi"), []
    adapter = client(model, None, notify=told.append)
    assert [adapter.complete(Request(ASKED, TOOLS)).text for _ in "12"] == ["Hi", "Hi"]
    assert len(told) == 1 and "Tools are unavailable" in told[0]
    assert ["No tools" in request.text for request in model.requests] == [False, True, True]


@pytest.mark.parametrize("vendor", APIS)
def test_one_piece_in_answer_to_a_stream_is_read_and_not_asked_for_again(model, vendor):
    played = vendor(reading)
    model.respond = lambda request: request.body.pop("stream") and played(request)
    adapter = client(model, vendor)
    reply = adapter.complete(Request(after(adapter.complete(Request(ASKED, TOOLS))), TOOLS))
    assert (reply.text, reply.usage.spent, len(model.requests)) == ("Done", 110, 2)


@pytest.mark.parametrize("vendor", [None, *APIS])
def test_an_endpoint_that_refuses_to_stream_is_asked_plainly_from_then_on(model, vendor):
    refusal = Raw(400, {"error": {"message": "Streaming is not supported"}})
    played = vendor(lambda _: "Hi") if vendor else lambda _: "Hi"
    model.respond = lambda request: refusal if request.body.get("stream") else played(request)
    adapter = client(model, vendor)
    assert [adapter.complete(Request(ASKED)).text for _ in "12"] == ["Hi", "Hi"]
    assert len(model.requests) == 3


@each_api
def test_a_stream_that_ends_early_is_asked_for_again(model, vendor):
    played = vendor(lambda _: "Whole")
    cut = iter([3, 0])

    def respond(request):
        events = list(played(request).events)
        return Chunks(events[: len(events) - next(cut)])

    model.respond = respond
    assert client(model, vendor).complete(Request(ASKED)).text == "Whole"
    assert len(model.requests) == 2


@each_api
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (Raw(401, {"error": {"message": "Bad the-key"}}), ModelError, r"Bad \*\*\*\. Check the"),
        (Raw(404, {"error": {"message": "model: x"}}), ModelError, "It offers scripted"),
        (Raw(400, {"error": {"message": "prompt is too long"}}), ContextError, "context-tokens"),
        (Raw(200, "<html>Sign in</html>"), ModelError, "does the address lack /v1"),
        (Raw(307, "", {"Location": "/elsewhere"}), ModelError, "307"),
        (vendors.OpenRouter(None).refusal("No capacity"), ModelError, "error: No capacity"),
    ],
)
def test_a_lasting_fault_reads_alike_in_every_api(model, vendor, fault, error, message):
    model.script(fault)
    with pytest.raises(error, match=message):
        client(model, vendor).complete(Request(ASKED))
    assert len(model.requests) == 1


@each_api
def test_a_stop_ends_a_call_in_every_api(model, vendor):
    stop = threading.Event()
    model.respond = lambda _: stop.set() or Silence()
    with pytest.raises(StoppedError):
        client(model, vendor, stop=stop).complete(Request(ASKED))


@each_api
def test_the_proxy_of_the_environment_is_used_and_only_our_key_is_sent(model, vendor, monkeypatch):
    monkeypatch.setenv("http_proxy", model.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "another-key")
    model.script(Raw(401, "No"))
    with pytest.raises(ModelError, match="401"):
        client(model, vendor).complete(Request(ASKED))
    assert model.requests[0].path.startswith(model.url), "a proxy is given the whole address"
    assert "another-key" not in str(model.requests[0].headers)


@pytest.mark.parametrize("vendor", APIS)
def test_a_conversation_without_reasoning_or_with_odd_text_can_be_sent(model, vendor):
    model.respond = lambda request: vendor(None).answer("Hi", [], request.body)
    made = ToolCall(id="call_1", name="read")
    messages = [
        *ASKED,
        Message(role="assistant", tool_calls=(made,)),
        Message(role="tool", content="caf\udce9", tool_call_id=made.id),
        Message(role="assistant"),
        Message(role="user", content="Go on"),
    ]
    assert client(model, vendor).complete(Request(messages, TOOLS)).text == "Hi"
    sent = vendor(None).as_chat(model.requests[0].body)["messages"]
    assert [m["content"] for m in sent] == ["Be brief.", "ann@acme.io?", "caf?", "(empty)", "Go on"]


def slowly(events):
    for event in events:
        time.sleep(0.1)
        yield event


def test_a_reply_that_takes_longer_than_the_timeout_is_asked_for_once(model):
    model.script(
        Chunks(slowly([*[delta(reasoning_content="hm")] * 30, delta("stop", content="Hi")]))
    )
    assert client(model, None, timeout=2).complete(Request(ASKED)).text == "Hi"
    assert len(model.requests) == 1


def test_keeping_the_connection_alive_is_no_progress(model):
    idle = [b": processing\n\n", delta(content="")] * 100
    model.script(Chunks(slowly([*idle, delta("stop", content="Late")])), "Hi")
    assert client(model, None, timeout=2).complete(Request(ASKED)).text == "Hi"


def test_a_rate_limit_is_waited_out_beyond_the_usual_attempts(model):
    model.script(*[Raw(429, "Slow down", {"Retry-After": "0"})] * 4, "Hi")
    with RetryPolicy(120).active():
        assert client(model, None).complete(Request(ASKED)).text == "Hi"
