import re

from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.llm.messages import estimate_tokens
from prefect_gitea.workspace.codemap.excerpt import excerpt

GAP = re.compile(r"\[… lines (\d+)-(\d+) not shown …\]\n")
STEPS = "".join(f"    def step{n}(self):\n        return {n}\n\n" for n in range(200))
REFUND = "    @audited\n    def refund(self, total):\n        total -= 1\n        return total\n"
SHOP = f"import math\n\n\nclass Shop:\n{STEPS}{REFUND}\n{STEPS}"


def test_a_file_that_fits_is_shown_whole():
    assert excerpt("shop.py", SHOP, "refund", 100_000) == SHOP


def test_the_function_in_question_is_whole_with_its_class_and_the_imports():
    shown = excerpt("shop.py", SHOP, "Refunds are one short", 150)
    assert shown.startswith("import math\n\n\nclass Shop:\n")
    assert REFUND in shown


def test_the_line_that_a_traceback_names_is_shown():
    line = SHOP.split("\n").index("        return 77") + 1
    for about in (f'File "/ci/shop.py", line {line}, in x', f"shop.py:{line}: Error"):
        assert "    def step77(self):\n        return 77\n" in excerpt("shop.py", SHOP, about, 100)


def test_a_file_without_a_grammar_is_searched_too():
    text = "".join(f"key{n}: value\n" for n in range(500)).replace("key300:", "timeout:")
    assert "key299: value\ntimeout: value\n" in excerpt("a.yaml", text, "Raise the timeout", 200)


LINES = ["def f():", "    return a", "", "class A:", "    def g(self): b", "# é\f", "x" * 400, "@d"]


@given(
    st.lists(st.sampled_from(LINES), min_size=20),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "return", "a.py:7"]),
    st.integers(15, 300),
)
def test_an_excerpt_is_verbatim_within_budget_and_marks_every_gap(lines, ending, about, tokens):
    text = ending.join(lines)
    shown = excerpt("a.py", text, about, tokens)
    whole = re.findall(r".*\n|.+", text)
    assert GAP.sub(lambda gap: "".join(whole[int(gap[1]) - 1 : int(gap[2])]), shown) == text
    assert estimate_tokens(shown) <= tokens
