import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea import Usage
from prefect_gitea.markdown import inert
from prefect_gitea.runs.description import described
from prefect_gitea.runs.entries import NodeEnded, RunOpened
from prefect_gitea.runs.report import Report
from prefect_gitea.safety.hidden import visible
from prefect_gitea.verify.verdict import Row, Verdict
from prefect_gitea.workspace.recipe import CheckSpec
from tests.support.runs import command, plan

PASSED = Row(CheckSpec(name="pytest", command="pytest"), "passed")
EVIDENCE = "### Check\n\nVerified: `{}` passes.\n\n```mermaid\na\n```"
TEMPLATE = "<!-- Say why -->\n## Why\n\n## Checklist\n- [ ] Docs\n"


def report(*nodes, template="", **fields):
    made = plan(*nodes or [command("a", "true")], **fields)
    endings = {n.id: NodeEnded(key="", id=n.id, completed=True, attempts=1) for n in made.nodes}
    opened = RunOpened(goal="Resolve this issue.", title="Bad sums", issue=7)
    return Report(opened, made, endings, Verdict((PASSED,)), (), Usage(), None, template)


def test_an_update_replaces_our_text_and_keeps_what_people_added_anywhere():
    first = described("Old cause.\n- [ ] Docs", EVIDENCE.format("a") + "\n\nCloses #7")
    edited = first.replace("Old cause.", "Read me first.\nOld cause.\n```\nmine\n```")
    edited = edited.replace("[ ]", "[x]").replace("\n", "\r\n") + "\r\nSigned off."

    second = visible(described("New cause.\n- [ ] Docs", EVIDENCE.format("b"), edited))

    assert second.startswith("Read me first.\n\nNew cause.\n- [x] Docs\n\n### Check")
    assert "Old cause" not in second and "`a`" not in second and second.count("Closes #7") == 1
    assert "```\nmine\n```" in second and "Signed off." in second


def test_an_update_with_no_summary_keeps_the_old_one():
    first = described("The cause.", EVIDENCE.format("a"))
    assert described("", EVIDENCE.format("b"), first) == described(
        "The cause.", EVIDENCE.format("b")
    )


def test_a_description_from_before_the_marker_is_brought_up_to_date():
    old = "### Goal\n\nSums\n\n### Check\n\nOld.\n\nTokens: 1 input\n\nCloses #7\n\nMine."
    new = visible(described("The cause.", EVIDENCE.format("b"), old)).strip()
    assert new == f"The cause.\n\n{EVIDENCE.format('b')}\n\nCloses #7\n\nMine."


@given(st.lists(st.tuples(st.integers(0, 20), st.text("xyz", min_size=1)), max_size=5))
def test_no_line_of_a_persons_is_lost_and_a_second_update_changes_nothing(added):
    lines = described("The cause.", EVIDENCE.format("a")).split("\n")
    for place, text in added:
        lines.insert(place, text)
    new = described("Another.", EVIDENCE.format("b"), "\n".join(lines))
    assert sorted(t for t in new.split("\n") if t[:1] in tuple("xyz")) == sorted(
        t for _, t in added
    )
    assert described("Another.", EVIDENCE.format("b"), new) == new


def test_the_graph_is_folded_away_and_left_out_if_it_has_no_edges():
    chained = report(command("a", "true"), command("b", "true", depends_on=["a"])).evidence()
    assert chained.index("Verified") < chained.index("<details>") < chained.index("mermaid")
    assert chained.endswith("</details>\n\nCloses #7") and "mermaid" not in report().evidence()


def test_a_summary_that_ignores_the_template_is_followed_by_it():
    filled = "## Why\nThe sign was **wrong**.\n## Checklist\n- [x] Docs"
    assert report(summary=filled, template=TEMPLATE).summary() == filled
    assert report(summary="The sign.", template=TEMPLATE).summary() == (
        "The sign.\n\n## Why\n\n## Checklist\n- [ ] Docs"
    )


def test_a_page_keeps_its_layout_and_still_mentions_links_and_closes_nothing():
    page = inert("# @all **closes #1** <img src=x>\n- [ ] [a](http://x) `**b**`", page=True)
    assert page == "# `@all` \\*\\*closes `#1**` \\<img src=x\\>\n- [ ] `[a](http://x)` `**b**`"


def test_the_commit_message_is_prose_and_credits_who_asked():
    summary = (
        f"## Why\n{'The **sign** was wrong. ' * 5}\n\n```\na  **b\n```\n- [x] Docs\n\nIt fixes #3."
    )
    message = report(title="Mend add", summary=summary).commit_message("Ann <ann@example.com>")
    subject, why, quoted, rest, credit = message.split("\n\n")
    assert (subject, rest, credit) == (
        "Mend add",
        "It fixes 3.",
        "Co-authored-by: Ann <ann@example.com>",
    )
    assert quoted == "```\na  **b\n```"
    assert why.split() == ["The", "sign", "was", "wrong."] * 5 and len(why.split("\n")[0]) <= 72


def test_a_long_title_and_a_long_message_arrive_whole():
    title = f"{'Round half up ' * 5}PAY-1234"
    made = report(title=title, summary="\n\n".join(f"{'word ' * 99}end{n}" for n in range(20)))
    assert made.title == title and made.commit_message().startswith(f"{title}\n\n")
    assert made.commit_message().count("word") == 99 * 20
    assert report(title="Mend PAY-1234 " * 30).title.endswith(" PAY-1234…")


@pytest.mark.parametrize(
    ("written", "committed"),
    [
        ("It quotes `[skip ci]`.", "It quotes `(skip ci)`."),
        ("[CI Skip] [no ci] [skip actions] a[skip]", "(CI Skip) (no ci) (skip actions) a[skip]"),
        ("[skip\u200b **ci**]", "(skip ci)"),
        ("```\n[actions skip] ***NO_CI***\n```", "```\n(actions skip) NO_CI\n```"),
        (
            "Closes: a/b#3, fixes http://g/a/b/issues/4",
            "Closes: a/b3, fixes <http://g/a/b/issues/4>",
        ),
        ("See #3 @1h30m", "See #3 `@1h30m`"),
        ("Signed-off-by: Ann <a@example.com>", "`Signed-off-by:` Ann <a@example.com>"),
        ("skip-checks:true", "`skip-checks:`true"),
    ],
)
def test_no_directive_in_the_models_text_reaches_the_commit(written, committed):
    made = report(title="fixup! Keep [skip ci]", summary=written)
    assert made.title == "`fixup!` Keep (skip ci)"
    assert made.commit_message() == f"{made.title}\n\n{committed}"
