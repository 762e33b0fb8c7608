import json
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea import Message, Tier, Tool, Toolbox, ToolCall
from prefect_gitea.agent.conversation import errors_in
from prefect_gitea.agent.loop import run_loop
from prefect_gitea.agent.trimming import REMOVED, fitted, tokens_in
from prefect_gitea.errors import BudgetError, ContextError, StoppedError
from prefect_gitea.events import observing
from prefect_gitea.llm.adapter import EndpointModel
from prefect_gitea.safety.policy import Policy
from tests.support.model import Call, Chunks, Raw, Said, call, delta

TOO_LONG = Raw(400, {"error": {"message": "This model's maximum context length is 4096"}})


def talk(model, *tools, policy=None, context=None, max_steps=9, **options):
    adapter = EndpointModel(model.url, "scripted", context_tokens=context)
    messages = [Message(role="user", content="Go")]
    policy = policy or Policy()
    return run_loop(adapter, messages, Toolbox("", *tools), policy, max_steps=max_steps, **options)


def safe(function):
    return Tool.of(function, tier=Tier.SAFE)


def divide(a: int, b: int):
    return {"quotient": a // b}


def dump(letter: str):
    return letter * 3000


def test_the_model_gets_each_result_or_error_and_goes_on_to_its_answer(model):
    calls = [call("divide", a=6, b=3), call("divide", a=1, b=0), call("divde"), Call("divide", "{")]
    model.script(calls, "Two")
    transcript = talk(model, divide)
    assert (transcript.text, transcript.finished, transcript.usage.calls) == ("Two", True, 2)
    results = [m for m in model.requests[1].messages if m["role"] == "tool"]
    assert [m["tool_call_id"] for m in results] == [c.id for c in transcript.calls]
    beginnings = ['{"quotient":2}', "Error: ZeroDiv", "Error: There is no tool", "Error: The argum"]
    assert all(m["content"].startswith(b) for m, b in zip(results, beginnings, strict=True))


def test_the_loop_ends_at_its_step_limit(model):
    model.respond = lambda _: call("divide", a=1, b=1)
    transcript = talk(model, divide, max_steps=3)
    assert len(model.requests) == 3
    assert not transcript.finished


@pytest.mark.parametrize("circle", [1, 2, 4])
def test_a_model_that_repeats_itself_is_told_and_stopped_within_a_dozen_turns(model, circle):
    def check(name: int):
        return f"1 failed in 0.{len(model.requests)}s"

    model.respond = lambda _: call("check", name=len(model.requests) % circle)
    with pytest.raises(BudgetError, match="keeps calling check with the same result"):
        talk(model, check, max_steps=200)
    told = ["made this call before" in request.text for request in model.requests]
    assert told == [False] * (circle + 2) + [True] * 6


def test_the_same_call_with_new_results_or_between_new_ones_is_no_repetition(model):
    def progress():
        return f"{len(model.requests)} done"

    between = [c for n in range(9) for c in (call("divide", a=n, b=1), call("dump", letter="a"))]
    model.script(*[call("progress")] * 10, *between, "Done")
    assert talk(model, progress, divide, dump, max_steps=99).finished
    assert "made this call before" not in model.requests[-1].text


def test_a_denied_tool_is_neither_offered_nor_run(model):
    model.script(call("divide", a=1, b=1), "Done")
    transcript = talk(model, divide, dump, policy=Policy(deny=frozenset({"divide"})))
    assert model.requests[0].tools == ["dump"]
    assert transcript.calls[0].content == "divide is denied by --deny."


def test_the_user_is_shown_the_arguments_and_may_refuse(model):
    questions = []
    model.script(call("divide", a=1, b=1), "Done")
    transcript = talk(model, divide, policy=Policy("default", confirm=questions.append))
    assert questions == ['Allow divide {"a":1,"b":1}?']
    assert transcript.calls[0].is_error


@pytest.mark.parametrize("on_text", [None, print])
def test_reads_run_side_by_side_and_a_write_keeps_its_place_among_them(model, on_text):
    together, state = threading.Barrier(2, timeout=10), ["old"]

    def look():
        together.wait()
        time.sleep(0.05)
        return state[-1]

    def change():
        state.append("new")
        return "changed"

    model.script([call(name) for name in ("look", "look", "change", "look", "look")], "Done")
    transcript = talk(model, safe(look), change, on_text=on_text)
    assert [c.content for c in transcript.calls] == ["old", "old", "changed", "new", "new"]


def test_a_streamed_call_runs_once_and_before_its_reply_has_ended(model):
    ran, runs = threading.Event(), []

    def mark():
        runs.append(ran.set())

    def events():
        yield delta(tool_calls=[{"index": 0, "function": {"name": "mark", "arguments": "{}"}}])
        yield delta("tool_calls", content="early" if ran.wait(10) else "late")

    model.script(Chunks(events()), "Done")
    assert talk(model, mark, on_text=print).replies[0].text == "early"
    assert len(runs) == 1


@pytest.mark.timeout(20)
def test_a_stop_does_not_wait_for_a_read_and_starts_nothing_more(model):
    stop, written = threading.Event(), []

    def hang():
        stop.set()
        model.closed.wait()

    def write():
        written.append(True)

    model.script([call("hang"), call("write")])
    with pytest.raises(StoppedError):
        talk(model, safe(hang), write, stop=stop)
    assert not written and len(model.requests) == 1


def test_observers_see_results_and_errors_even_if_one_of_them_fails(model):
    seen = []

    class Faulty:
        def on_result(self, name, arguments, outcome):
            seen.append((name, arguments["b"], outcome))
            raise RuntimeError

        on_error = on_result

    model.script([call("divide", a=4, b=2), call("divide", a=1, b=0)], "Done")
    assert talk(model, divide, emit=observing(Faulty())).finished
    assert seen[0] == ("divide", 2, {"quotient": 2})
    assert isinstance(seen[1][2], ZeroDivisionError)


@pytest.mark.parametrize(
    ("turns", "strict", "count"),
    [([[0], [1]], False, 0), ([[0], [1]], True, 1), ([[0, 1]], False, 1), ([[1], [0]], False, 1)],
)
def test_a_failed_call_counts_unless_a_later_turn_succeeded(model, turns, strict, count):
    model.script(*([call("divide", a=1, b=b) for b in turn] for turn in turns), "Done")
    assert len(errors_in(talk(model, divide), strict)) == count


@pytest.mark.parametrize("reply", [Said("The answer i", finish="length"), ""])
def test_a_cut_off_or_empty_answer_is_an_error(model, reply):
    model.script(reply)
    assert errors_in(talk(model), strict=False)


def test_the_oldest_output_makes_room_first_and_the_transcript_keeps_it(model):
    model.script(*(call("dump", letter=letter) for letter in "abcd"), "Done")
    transcript = talk(model, dump, context=3500)
    sent = [m["content"] for m in model.requests[-1].messages if m["role"] == "tool"]
    assert sent == [REMOVED, REMOVED, "c" * 3000, "d" * 3000]
    assert transcript.messages[2].content == "a" * 3000


def test_a_context_that_proves_smaller_than_stated_is_trimmed_to(model):
    replies = iter([*(call("dump", letter=letter) for letter in "abcd"), "Done"])
    model.respond = lambda r: TOO_LONG if len(json.dumps(r.body)) > 8000 else next(replies)
    assert talk(model, dump).text == "Done"


def test_a_request_that_cannot_be_shortened_fails_at_once(model):
    model.respond = lambda _: TOO_LONG
    with pytest.raises(ContextError):
        talk(model)
    assert len(model.requests) == 1


@given(st.lists(st.lists(st.integers(0, 9000), max_size=4), max_size=12), st.integers(600, 9000))
def test_a_trimmed_conversation_fits_and_keeps_every_call_with_its_result(turns, tokens):
    messages = [Message(role="system", content="Rules"), Message(role="user", content="Goal")]
    for turn, sizes in enumerate(turns):
        calls = tuple(ToolCall(id=f"{turn}-{n}", name="read") for n in range(len(sizes)))
        messages.append(Message(role="assistant", content="Next", tool_calls=calls))
        for each, size in zip(calls, sizes, strict=True):
            messages.append(Message(role="tool", content="x" * size, tool_call_id=each.id))
    kept = fitted(messages, tokens)
    assert sum(map(tokens_in, kept)) <= tokens
    assert kept[:2] == messages[:2]
    asked = [each.id for message in kept for each in message.tool_calls]
    assert asked == [message.tool_call_id for message in kept if message.role == "tool"]


def test_a_conversation_that_outgrows_its_context_keeps_its_beginning_for_many_turns():
    messages, beginnings = [Message(role="user", content="Goal")], set()
    for turn in range(130):
        made = ToolCall(id=str(turn), name="read")
        messages.append(Message(role="assistant", tool_calls=(made,)))
        messages.append(Message(role="tool", content="x" * 3000, tool_call_id=made.id))
        beginnings.add(sum(message.content == REMOVED for message in fitted(messages, 100_000)))
    assert 1 < len(beginnings) <= 5
