import random

import pytest

from prefect_gitea import Message, Reply, ToolCall
from prefect_gitea.agent.calls import CallRecord
from prefect_gitea.agent.loop import Transcript
from prefect_gitea.agent.trimming import MOST_OUTPUT, REMOVED, fitted, tokens_in

OPENING = [Message(role="system", content="r" * 3000), Message(role="user", content="g" * 3000)]


def turn(step, *outputs, said=""):
    calls = tuple(ToolCall(id=f"{step}-{n}", name="read") for n in range(len(outputs)))
    results = zip(calls, outputs, strict=True)
    return [
        Message(role="assistant", content=said, tool_calls=calls),
        *(Message(role="tool", content=text, tool_call_id=call.id) for call, text in results),
    ]


def requests(seed, tokens, wordy):
    """What is sent at each of 200 steps. A check fails at every fortieth."""
    chance, messages = random.Random(seed), list(OPENING)
    for step in range(1, 201):
        sizes = [min(8000, int(chance.expovariate(1 / 2000))) for _ in range(1 + (step % 5 == 0))]
        messages += turn(step, *("o" * n for n in sizes), said="s" * chance.randrange(wordy))
        if step % 40 == 0:
            messages += [*turn(step, said="Done"), Message(role="user", content=f"Failed {step}")]
        yield fitted(messages, tokens)


def size(messages):
    return sum(map(tokens_in, messages))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("tokens", "wordy"), [(24_000, 400), (32_000, 2000), (120_000, 4000), (1_000_000, 400)]
)
def test_most_of_a_long_loops_input_is_an_unchanged_prefix(seed, tokens, wordy):
    sent = list(requests(seed, tokens, wordy))
    unchanged = [
        size(after[: next((n for n, m in enumerate(before) if m != after[n]), len(before))])
        for before, after in zip([[], *sent], sent, strict=False)
    ]
    sizes = list(map(size, sent))
    assert max(sizes) <= tokens
    assert sum(unchanged) >= 0.85 * sum(sizes)
    assert sum(unchanged[150:]) >= 0.85 * sum(sizes[150:])
    asked = [message.content for message in sent[-1] if message.role == "user"]
    assert asked[1:] == [f"Failed {step}" for step in range(40, 201, 40)]
    lost_turns = "1-0" not in [message.tool_call_id for message in sent[-1]]
    assert lost_turns == (tokens < 1_000_000)


def test_a_huge_context_is_not_filled_with_old_output():
    messages = [*OPENING, *(m for step in range(200) for m in turn(step, "o" * 6000))]
    assert fitted(messages[:40], 1_000_000) == messages[:40]
    kept = fitted(messages, 1_000_000)
    assert size(kept) < MOST_OUTPUT + 15_000 and kept[-10:] == messages[-10:]


def test_a_comment_outlasts_even_the_newest_output():
    asked = [Message(role="user", content=letter * 3000) for letter in "ab"]
    kept = fitted([*OPENING, *turn(1, "o" * 900), *asked, *turn(2, "o" * 30_000)], 8000)
    assert [message for message in kept if message in asked] == asked and size(kept) <= 8000


def test_a_folders_rules_outlast_the_result_that_showed_them_and_their_likeness_does_not():
    rules = "\n\n[Conventions for the files below web/, from web/AGENTS.md]\nUse tabs."
    reply = Reply(tool_calls=(ToolCall(id="1", name="read"), ToolCall(id="2", name="read")))
    shown = CallRecord("1", "read", "o" * 4500, False, 1, rules)
    quoted = CallRecord("2", "read", "o" * 4500 + rules, False, 1)
    messages = Transcript(tuple(OPENING)).after(reply, [shown, quoted]).messages
    assert messages[3].content == "o" * 4500 + rules
    kept = fitted([*messages, *turn(2, "o" * 9000)], 7000)
    assert [kept[3].content, kept[4].content] == [REMOVED + rules, REMOVED]
