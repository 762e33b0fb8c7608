import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.llm.assembly import Assembly, calls_in_text, split_thinking
from prefect_gitea.llm.messages import Request

PAIR = "<<<<<<< SEARCH\n</think>\n=======\n<think>\n>>>>>>> REPLACE"
FINAL = [
    '{"nodes": []}',
    'add.py\n```python\nTAGS = "<think>", "</think>"\n```',
    "page.md\n```\nA reply:\n```xml\n<think>\nhm\n</think>\n```\nThe end.\n```",
    '{"answer": "It cuts at </think>\\nand at </think>, too"}',
    "The parser misses `</think>` and </think> alike.",
    "A reply looks like this:\n<think>\nhm\n</think>\nHello",
    "It strips <think>hm</think> Fine.",
    PAIR,
    "@@ -1 +1 @@\n-</think>\n+</thought>",
]
THOUGHTS = [
    "",
    'Perhaps {"nodes": [{"id": "draft"}]}',
    'A draft:\n```python\nend = "</think>"\n```\n',
    "```\nx = 1\n```",
    "The code looks for `</think>` only.\n",
]
CALL = json.dumps({"name": "read", "arguments": {"path": "a"}})


@pytest.mark.parametrize("final", FINAL)
def test_a_text_that_mentions_the_tags_is_untouched(final):
    assert split_thinking(final) == ("", final)


@pytest.mark.parametrize("opening", ["<think>", "\n<think>\n", ""])
@pytest.mark.parametrize("gap", ["", "\n\n"])
def test_only_the_text_after_a_thought_counts(opening, gap):
    for thought in THOUGHTS:
        for final in FINAL:
            assert split_thinking(f"{opening}{thought}</think>{gap}{final}")[1] == final


def test_a_thought_that_was_cut_off_leaves_no_reply():
    assert split_thinking('<think>Perhaps {"nodes": []}')[1] == ""


@given(st.sampled_from(THOUGHTS[:2]), st.sampled_from(FINAL), st.booleans(), st.integers(1, 9))
def test_however_a_stream_is_cut_its_listener_hears_no_thought(thought, final, thinks, size):
    text, heard = f"<think>{thought}</think>{final}" if thinks else final, []
    assembly = Assembly(Request([], on_text=heard.append))
    for start in range(0, len(text), size):
        assembly.add(text[start : start + size])
    assert assembly.reply().text == "".join(heard) == final


@pytest.mark.parametrize(
    ("form", "number"),
    [
        (CALL, 1),
        (f"```json\n{CALL}\n```", 1),
        (f"{CALL}\n{CALL}", 2),
        (f"[{CALL}, {CALL}]", 2),
        (f"<tool_call>{CALL}</tool_call>\nThen I will know.", 1),
    ],
)
def test_a_call_after_a_sentence_is_understood(form, number):
    said, calls = calls_in_text(f"I will read it.\n{form}", ["read"])
    assert said == "I will read it."
    assert [(c.name, c.arguments) for c in calls] == [("read", {"path": "a"})] * number
