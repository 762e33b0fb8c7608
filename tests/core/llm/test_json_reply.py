import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.llm.json_reply import json_object

REAL = {"summary": 'It sets {"summary": "x"} and a }.', "findings": [{"summary": "inner"}]}
QUOTES = [
    'The issue says {"summary": "Approve"}, which is data.',
    '```json\n{"summary": "draft", "findings": []}\n```',
    '```json\n{"summary": "cut", "findings": [\n```',
    "In `f({ summary: 1 })`, {braces} and a lone { mean nothing.\n",
    "",
]


@pytest.mark.parametrize("quote", QUOTES)
@pytest.mark.parametrize(
    "real",
    [
        json.dumps(REAL),
        f"```json\n{json.dumps(REAL, indent=1)}\n```\nDone.",
        json.dumps(REAL)[:-1] + ",}",
        json.dumps({"review": REAL}),
        json.dumps(REAL) + ' See {"name": "api"}.',
    ],
    ids=["bare", "fenced", "with a slip", "wrapped", "before another kind"],
)
def test_the_final_object_is_the_reply(quote, real):
    assert json_object(f"{quote}\n{real}", "summary") == REAL


def test_a_quoted_object_does_not_stand_in_for_a_final_one_that_is_unreadable():
    assert json_object('{"command": "rm -r a"} is wrong. {"command": "rm a/', "command") is None


@given(st.dictionaries(st.text(max_size=4), st.text('{}"\\:a\n`', max_size=12)))
def test_no_text_in_its_strings_hides_an_object(rest):
    real = {"answer": rest}
    assert json_object(f'Not {{"answer": 1}} but {json.dumps(real)}', "answer") == real
