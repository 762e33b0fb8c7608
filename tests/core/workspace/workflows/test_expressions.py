import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.workspace.workflows.document import WorkflowError
from prefect_gitea.workspace.workflows.expressions import Partial, Scope, Unknown

SCOPE = Scope(
    {
        "matrix": {"py": "3.10", "Lint": True, "os-list": ["a", "b"]},
        "needs": {"a": {"result": "success"}, "b": {"result": "skipped"}},
        "secrets": Partial("secrets", {}),
    }
)


def literal(text):
    return "'" + text.replace("'", "''") + "'"


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("matrix.py", "3.10"),
        ("MATRIX['lint']", "true"),
        ("matrix.os-list[1]", "b"),
        ("matrix.absent.deeper", ""),
        ("matrix.py == 3.1", "true"),
        ("matrix.lint == 'true'", "false"),
        ("'A' == 'a' && null == 0 && '' == false", "true"),
        ("'abc' < 1 || 'abc' >= 1", "false"),
        ("!matrix.absent == true", "true"),
        ("matrix.lint && 'yes' || 'no'", "yes"),
        ("true || false && false", "true"),
        ("0xff", "255"),
        ("-2.5e1", "-25"),
        ("join(needs.*.result, '+')", "success+skipped"),
        ("contains(needs.*.result, 'fail')", "false"),
        ("contains(fromJSON('[\"3.10\"]'), matrix.py)", "true"),
        ("startsWith(matrix.py, '3.') && endsWith('aB', 'b')", "true"),
        ("format('{{{0}}} {1}', 'it''s', 2)", "{it's} 2"),
        ("toJSON(matrix.py)", '"3.10"'),
        ("false && secrets.KEY", "false"),
    ],
)
def test_an_expression_has_the_value_that_a_runner_gives_it(source, text):
    assert SCOPE.text(f"${{{{ {source} }}}}") == text


@pytest.mark.parametrize(
    "source", ["secrets.KEY", "format('{0}', secrets.KEY)", "secrets.KEY != ''", "toJSON(secrets)"]
)
def test_what_is_computed_from_a_secret_is_unknown(source):
    assert SCOPE.text(f"a ${{{{ hashFiles('x') }}}} ${{{{ {source} }}}}").secret


@given(st.text())
def test_a_literal_comes_back_whole_and_is_not_evaluated_again(text):
    text += "${{ secrets.KEY }}"
    assert SCOPE.text(f"<${{{{ {literal(text)} }}}}>") == f"<{text}>"


PIECES = [*"()[].,*!<'", "&&", "||", "==", "${{", "}}", " ", "1", "1e999", "'{9}'", "'[1]'", "null"]
PIECES += ["matrix", "needs", "secrets", "os-list", "format(", "join(", "fromJSON(", "contains("]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text())
def test_any_text_gives_a_value_or_a_message(source):
    try:
        assert isinstance(SCOPE.text(f"${{{{ {source} }}}}"), str | Unknown)
        assert isinstance(SCOPE.holds(source), bool | Unknown)
    except WorkflowError as error:
        assert "expression" in str(error) or "not closed" in str(error)


FORMULAS = st.recursive(
    st.sampled_from(["true", "false", "secrets.KEY"]),
    lambda inner: (
        inner.map("!({})".format)
        | st.tuples(inner, st.sampled_from(["&&", "||"]), inner).map(" ".join)
    ),
    max_leaves=12,
)


@given(FORMULAS)
def test_a_condition_that_is_known_agrees_with_python_whatever_the_secret(formula):
    python = formula.replace("&&", "and").replace("||", "or").replace("!", "not ")
    python = python.replace("secrets.KEY", "key")
    answers = {eval(python, {"true": True, "false": False, "key": key}) for key in (True, False)}
    found = SCOPE.holds(formula)
    assert "secrets" in formula if isinstance(found, Unknown) else answers == {found}


@pytest.mark.parametrize("source", ["(" * 5000, "!" * 399 + "1" * 2 + " 1", "1 || " * 5000])
def test_an_outsize_expression_is_refused(source):
    with pytest.raises(WorkflowError):
        SCOPE.holds(source)
