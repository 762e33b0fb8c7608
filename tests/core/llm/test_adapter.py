import json
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.errors import ContextError, ModelError, StoppedError
from prefect_gitea.llm import presets
from prefect_gitea.llm.adapter import EndpointModel
from prefect_gitea.llm.assembly import calls_in_text
from prefect_gitea.llm.chunks import Decoder
from prefect_gitea.llm.messages import Message, Request, Usage
from tests.support.model import Call, Chunks, Hangup, Raw, Said, ScriptedModel, Silence, call, delta

HELLO = [Message(role="user", content="Hello")]
READ = {"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}
ALWAYS = {"model", "messages", "stream", "stream_options"}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


def client(model, key=None, **options):
    return EndpointModel(model.url, "scripted", key, **options)


def ask(model, **request):
    return client(model).complete(Request(HELLO, **request))


def refusal(status, message, **headers):
    return Raw(status, {"error": {"message": message}}, headers)


def part(arguments, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def test_a_plain_request_needs_no_key_and_sends_nothing_unasked(model):
    model.script("Hi")
    reply = ask(model)
    assert (reply.text, reply.truncated) == ("Hi", False)
    assert reply.usage == Usage(input_tokens=100, output_tokens=10, calls=1).of_model("scripted")
    assert model.requests[0].path == "/v1/chat/completions"
    assert model.requests[0].body.keys() == ALWAYS


def test_a_temperature_of_zero_and_the_key_are_sent(model):
    model.script("Hi")
    client(model, "the-key", temperature=0).complete(Request(HELLO))
    assert model.requests[0].body["temperature"] == 0
    assert model.requests[0].headers["authorization"] == "Bearer the-key"


def test_a_stream_gives_its_text_in_pieces_and_its_usage(model):
    model.script("A sentence that is longer than one piece.")
    pieces = []
    reply = ask(model, on_text=pieces.append)
    assert len(pieces) == 3 and "".join(pieces) == reply.text
    assert reply.usage.spent == 110


def test_an_endpoint_that_ignores_the_wish_to_stream_is_understood(model):
    model.script(Raw(200, {"choices": [{"message": {"content": "Hi"}}]}))
    pieces = []
    reply = ask(model, on_text=pieces.append)
    assert pieces == ["Hi"]
    assert reply.usage.input_tokens > 0 and reply.usage.output_tokens > 0, "estimated"


def test_a_refused_request_for_streamed_usage_is_dropped(model):
    model.script(refusal(422, "stream_options: extra inputs are not permitted"), "Hi")
    assert ask(model, on_text=print).text == "Hi"
    assert "stream_options" not in model.requests[1].body


@pytest.mark.parametrize(
    ("preset", "first", "second"),
    [
        (presets.OPENAI, "max_completion_tokens", "max_tokens"),
        (presets.OLLAMA, "max_tokens", "max_completion_tokens"),
    ],
)
def test_the_reply_limit_takes_the_name_that_the_endpoint_wants(model, preset, first, second):
    model.script(refusal(400, f"Unsupported parameter: '{first}'"), "Hi")
    client(model, preset=preset, reply_tokens=50).complete(Request(HELLO))
    assert [r.body.keys() - ALWAYS for r in model.requests] == [{first}, {second}]


def test_more_than_128_tools_are_refused_before_the_request(model):
    with pytest.raises(ModelError, match="at most 128 tools"):
        ask(model, tools=[READ] * 129)
    assert not model.requests


def test_a_schema_is_sent_until_the_endpoint_refuses_it(model):
    model.script(refusal(400, "unknown field"), "one", "two")
    adapter = client(model)
    assert [adapter.complete(Request(HELLO, schema=SCHEMA)).text for _ in "12"] == ["one", "two"]
    formats = [request.body.get("response_format") for request in model.requests]
    assert formats[0] == {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}
    assert formats[1:] == [None, None]


@pytest.mark.parametrize(
    ("preset", "schema"),
    [(presets.ANTHROPIC, SCHEMA), (presets.COMPATIBLE, {"enum": ["x" * 100] * 1000})],
    ids=["Anthropic ignores it", "llama.cpp breaks near 100 KB"],
)
def test_a_schema_is_not_sent_where_it_cannot_help(model, preset, schema):
    model.script("{}")
    client(model, preset=preset).complete(Request(HELLO, schema=schema))
    assert "response_format" not in model.requests[0].body


def test_an_ollama_model_without_tools_gets_the_schema_in_their_place(model):
    model.script(refusal(400, "library/smol does not support tools"), "{}")
    ask(model, tools=[READ], schema=SCHEMA)
    extras = [request.body.keys() - ALWAYS for request in model.requests]
    assert extras == [{"tools"}, {"response_format"}], "and never tool_choice"


def test_geminis_calls_have_no_index_end_in_stop_and_get_their_signature_back(model):
    signature = {"google": {"thought_signature": "abc"}}
    first = part('{"path": "a"}', "read", id="", extra_content=signature)
    model.script(Chunks([first, part('{"path": "b"}', "read", id=""), delta("stop")]), "Done")
    calls = ask(model, on_text=print).tool_calls
    assert [each.arguments for each in calls] == [{"path": "a"}, {"path": "b"}]
    assert calls[0].id != calls[1].id

    client(model).complete(Request([*HELLO, Message(role="assistant", tool_calls=calls)]))
    assert model.requests[1].messages[1]["tool_calls"][0]["extra_content"] == signature


def test_interleaved_calls_are_kept_apart_and_announced_in_order(model):
    openings = [part("", "read", index=0, id="a"), part("", "ls", index=1, id="b")]
    rest = [part('{"n":', index=0), part('{"n": 2}', index=1), part("1}", index=0)]
    model.script(Chunks([*openings, *rest, delta("tool_calls")]))
    announced = []
    reply = ask(model, on_text=print, on_call=announced.append)
    assert [(c.name, c.arguments) for c in announced] == [("read", {"n": 1}), ("ls", {"n": 2})]
    assert list(reply.tool_calls) == announced


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (Raw(400, [{"error": {"message": "API key not valid"}}]), ModelError, "400: API key not"),
        (Raw(200, {"error": {"code": 402, "message": "No credit"}}), ModelError, "402: No credit"),
        (Chunks([{"error": {"code": 402, "message": "No credit"}}]), ModelError, "402: No credit"),
        (Raw(200, "<html>Sign in</html>"), ModelError, "not a chat completion"),
        (Raw(200, {"choices": "none"}), ModelError, "not a chat completion"),
        (refusal(401, "Incorrect key: the-key"), ModelError, r"key: \*\*\*\. Check the API key"),
        (refusal(404, "no such model"), ModelError, "Check --model"),
        (refusal(400, "exceeds the available context size"), ContextError, "--context-tokens"),
        (refusal(500, "Context size has been exceeded."), ContextError, "--context-tokens"),
        (refusal(429, "Quota", **{"Retry-After": "3600"}), ModelError, "pause of 3600 s"),
    ],
)
def test_a_lasting_fault_is_named_and_not_retried(model, fault, error, message):
    model.script(fault)
    with pytest.raises(error, match=message):
        client(model, "the-key").complete(Request(HELLO))
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        Hangup(),
        Raw(502, "<html>Bad gateway</html>", {"Retry-After": "0"}),
        Raw(200, {"choices": [{"error": {"code": 503, "message": "Provider is down"}}]}),
        Chunks([delta(content="A stream that closes ear")]),
    ],
)
def test_a_passing_fault_is_retried(model, fault):
    model.script(fault, "Whole")
    assert ask(model, on_text=print).text == "Whole"


def test_retry_after_is_honoured(model):
    model.script(refusal(429, "Slow down", **{"Retry-After": "0.3"}), "Hi")
    started = time.monotonic()
    assert ask(model).text == "Hi"
    assert time.monotonic() - started >= 0.3


def test_a_silent_endpoint_is_tried_four_times_and_then_named(model):
    model.respond = lambda request: Silence()
    with pytest.raises(ModelError, match=r"said nothing for 0.1 s.*tried 4 times"):
        client(model, timeout=0.1).complete(Request(HELLO))
    assert len(model.requests) == 4


def test_a_redirect_is_not_followed(model):
    with ScriptedModel() as elsewhere:
        model.script(Raw(307, "", {"Location": f"{elsewhere.url}/chat/completions"}))
        with pytest.raises(ModelError, match="307"):
            ask(model)
        assert not elsewhere.requests


@pytest.mark.timeout(20)
@pytest.mark.parametrize("reply", [Silence(), refusal(503, "Busy", **{"Retry-After": "100"})])
def test_a_stop_ends_a_call_or_its_backoff_and_prevents_the_next(model, reply):
    stop = threading.Event()
    model.respond = lambda request: threading.Timer(0.2, stop.set).start() or reply
    adapter = client(model, stop=stop)
    for _ in range(2):
        with pytest.raises(StoppedError):
            adapter.complete(Request(HELLO))
    assert len(model.requests) == 1


def test_a_stream_that_breaks_after_a_call_has_started_is_not_sent_again(model):
    model.script(Chunks([part('{"n": 1}', "write", index=0), part('{"n', "write", index=1)]))
    reply = ask(model, on_text=print, on_call=print)
    assert [each.arguments for each in reply.tool_calls] == [{"n": 1}]
    assert reply.truncated and len(model.requests) == 1


@pytest.mark.parametrize("on_text", [None, print])
@pytest.mark.parametrize(
    "said",
    [
        Said(calls=[Call("write", '{"path": "a", "content": "x = ')], finish="tool_calls"),
        Said(calls=[Call("write", "")], finish="length"),
        Said(calls=[Call("write", "[1]")]),
        Said('{"name": "read", "arguments": {"path": "a'),
    ],
    ids=["labelled tool_calls by vLLM", "no arguments yet", "not an object", "in the text"],
)
def test_a_call_with_cut_off_arguments_is_marked_and_not_repaired(model, said, on_text):
    model.script(said)
    (made,) = ask(model, tools=[READ], on_text=on_text).tool_calls
    assert made.fault and made.arguments == {}


@pytest.mark.parametrize(
    "form", ["{}", "```json\n{}\n```", "[{}]", "<tool_call>\n{}\n</tool_call>"]
)
def test_a_call_written_as_json_in_the_text_is_understood(model, form):
    model.script(form.format(json.dumps({"name": "read", "arguments": {"path": "a"}})))
    reply = ask(model, tools=[READ])
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [("read", {"path": "a"})]
    assert reply.text == ""


@pytest.mark.parametrize(
    "text",
    [
        '{"nodes": []}',
        '{"name": "api"}',
        'Try {"name": "read", "arguments": {}} yourself.',
        'It has {"name": "api", "arguments": []}',
        '{"answer": {"name": "read", "arguments": {}}}',
    ],
)
def test_other_json_stays_text(model, text):
    model.script(text)
    assert ask(model, tools=[READ]).text == text


def test_an_invalid_tool_name_is_made_valid_so_that_the_history_can_be_sent(model):
    model.script(call("repo.get file"))
    assert ask(model).tool_calls[0].name == "repo_get_file"


@given(st.dictionaries(st.text(max_size=5), st.text('{}"\\a\n', max_size=9)), st.integers(1, 9))
def test_however_a_stream_cuts_the_arguments_one_whole_call_is_announced(arguments, size):
    text, decoder, calls = json.dumps(arguments), Decoder("chat"), []
    list(decoder.add(part("", "write", index=0)))
    for start in range(0, len(text), size):
        assert not calls
        calls += filter(None, decoder.add(part(text[start : start + size], index=0)))
    assert [each.arguments for each in calls] == [arguments]


@given(st.text(max_size=20), st.integers(1, 30))
def test_no_beginning_of_a_call_in_the_text_can_run(content, missing):
    text = json.dumps({"name": "write", "arguments": {"content": content}})
    assert all(each.fault for each in calls_in_text(text[:-missing], ["write"])[1])
