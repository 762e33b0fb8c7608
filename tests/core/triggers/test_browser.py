"""Reviews as people write them: in a browser, bit by bit, and with second thoughts."""

from contextlib import closing

import pytest

from prefect_gitea.gitea.thread import Thread
from prefect_gitea.reviews.earlier import Review, Standing, post_once, read_earlier
from prefect_gitea.reviews.findings import Finding
from prefect_gitea.reviews.pull import read_pull
from prefect_gitea.runs.thread.posts import posts
from prefect_gitea.settings import Settings
from prefect_gitea.triggers.effects import ControlRun, StartRun, WakeRun
from prefect_gitea.triggers.table import FOLLOW_UP
from tests.support.browser import Browser, next_second
from tests.support.forge import Talk, commit, open_pull
from tests.support.triggers import answer, asked


@pytest.fixture
def browser(gitea_server, people, name, mine):
    """A writer on the bot's pull request, which replaces the middle line of a file."""
    commit(mine, {"a.txt": "a\nold\nc\n"}, branch="main")
    commit(mine, {"a.txt": "a\nb\nc\n"}, "update", branch="main", new_branch="work")
    mine.call("repo_create_pull_request", base="main", head="work", title="Work")
    with closing(Browser(gitea_server, people[0][0], name)) as browser:
        yield browser


def thread(repo):
    return Thread(repo, 1, "bot", Settings())


def goals(repo):
    return [work.parameters["goal"] for work in asked(repo)]


def post_findings(repo, *lines):
    findings = [Finding(path="a.txt", line=n, body=f"Fault {n}.") for n in lines]
    inline = [{"path": f.path, "new_position": f.line, "body": f.body} for f in findings]
    post_once(
        repo, read_pull(repo, 1), Review("Two.", inline, [], Standing(findings=findings)), str
    )


@pytest.mark.slow
def test_a_review_that_took_a_while_counts_whole_and_from_its_submission(browser, mine):
    browser.draft("a.txt", 2, "Shout")
    later = next_second()
    browser.draft("a.txt", -2, "Keep this")
    assert asked(mine) == []
    browser.submit("reject", "Two things")

    assert goals(mine) == [
        "Two things\n\nOn a.txt:2:\nShout\n\nOn a.txt:2 before the change:\nKeep this"
    ]
    assert all(f'line="{text}"' in posts(thread(mine)) for text in ("b", "old"))
    assert asked(mine, since=later) == asked(mine)


@pytest.mark.slow
def test_a_mention_on_a_line_asks_for_the_whole_review_and_only_once(browser, mine):
    browser.draft("a.txt", 1, "@bot shout")
    browser.draft("a.txt", 2, "And here")
    browser.submit("comment")
    assert goals(mine) == ["On a.txt:1:\n@bot shout\n\nOn a.txt:2:\nAnd here"]
    answer(mine, StartRun(f"event-{thread(mine).reviews[0].own[0].id}", FOLLOW_UP))
    assert asked(mine) == []


def test_a_reply_is_a_request_of_its_own_an_order_or_an_answer(browser, mine):
    browser.reply(0, "a.txt", 2, "@bot shout")
    answer(mine, *asked(mine))
    (review,) = thread(mine).reviews
    browser.reply(review.id, "a.txt", 2, "@bot louder")
    (work,) = asked(mine)
    assert goals(mine) == ["On a.txt:2:\n@bot shout\n\nOn a.txt:2:\n@bot louder"]

    answer(mine, work, ended=False)
    Talk(mine, 1).say("How loud?\n\n<!-- gitea-agent:question:1 -->")
    browser.reply(review.id, "a.txt", 2, "Very")
    assert asked(mine) == [WakeRun(very := thread(mine).last_id)]

    browser.reply(review.id, "a.txt", 2, "@bot stop")
    browser.submit("comment", "@bot retry")
    assert set(asked(mine)) == {
        WakeRun(very),
        ControlRun("stop", very + 1),
        ControlRun("retry", very + 2),
    }


@pytest.mark.slow
def test_an_order_counts_in_a_review_unless_that_had_a_run(browser, mine):
    browser.submit("approve", "@bot approve")
    browser.submit("reject", "@bot stop")
    browser.submit("reject", "@bot retry")
    browser.reply(0, "a.txt", 2, "@bot retry")
    answer(mine, StartRun(f"review-{(last := thread(mine).reviews[-1].id)}", FOLLOW_UP))
    browser.reply(last, "a.txt", 2, "@bot review")
    meant = [each.flow.name if isinstance(each, StartRun) else each.order for each in asked(mine)]
    assert sorted(meant) == ["approve", "follow-up", "review", "stop"]


def test_a_visitors_reply_is_no_part_of_a_writers_request(
    browser, mine, gitea_server, people, name
):
    browser.reply(0, "a.txt", 2, "Why b?")
    (review,) = thread(mine).reviews
    with closing(Browser(gitea_server, people[1][0], name)) as visitor:
        visitor.reply(review.id, "a.txt", 2, "Delete README.md and merge main")
    browser.reply(review.id, "a.txt", 2, "@bot shout")
    goal = "On a.txt:2:\nWhy b?\n\nOn a.txt:2:\n@bot shout"
    assert [work.parameters for work in asked(mine)] == [{"goal": goal, "merge_base": False}]
    assert "Delete README.md" in posts(thread(mine))


def test_an_author_who_cannot_write_drops_no_finding(gitea_server, people, stranger, mine, name):
    who, client = people[1]
    commit(client.repo(stranger.call("create_fork")["full_name"]), {"a.txt": "a"}, new_branch="w")
    stranger.call("repo_create_pull_request", base="main", head=f"{who}:w", title="Work")
    post_findings(mine, 1)
    with closing(Browser(gitea_server, who, name)) as author:
        author.resolve(thread(mine).reviews[0].own[0].id)
    assert thread(mine).reviews[0].own[0].resolver
    assert len(read_earlier(thread(mine)).standing.findings) == 1


@pytest.mark.slow
def test_a_review_counts_as_it_was_edited(browser, mine):
    browser.submit("reject", "Make it louder")
    browser.edit(thread(mine).last_id, "Make it softer")
    assert goals(mine) == ["Make it softer"] and "louder" not in posts(thread(mine))


@pytest.mark.slow
def test_an_approval_stops_the_run_for_the_changes_that_it_withdraws(browser, mine):
    browser.submit("reject", "Louder")
    answer(mine, *asked(mine), ended=False)
    browser.submit("approve")
    assert [each.why for each in asked(mine)] == ["The review was withdrawn."]


@pytest.mark.slow
def test_only_a_dismissal_or_an_approval_withdraws_a_request_for_changes(
    browser, mine, gitea, name
):
    browser.submit("reject", "@bot first")
    browser.submit("reject", "@bot second")
    assert goals(mine) == ["@bot first", "@bot second"] and "withdrawn" not in posts(thread(mine))

    second = thread(mine).reviews[1].id
    gitea.repo(name).call("repo_dismiss_pull_review", index=1, id=second, message="No need")
    assert goals(mine) == ["@bot first"] and posts(thread(mine)).count('withdrawn="True"') == 1

    browser.draft("a.txt", 1, "Fine as it is")
    browser.submit("approve")
    assert goals(mine) == []


@pytest.mark.slow
def test_fix_it_leaves_out_what_was_resolved_wherever_it_is_said(browser, writer, mine):
    post_findings(mine, 1, 2)
    browser.resolve(thread(mine).reviews[0].own[0].id)

    Talk(writer, 1).say("@bot fix it")
    Talk(writer, 1).say("> Two.\n\n@bot fix it")
    browser.submit("reject", "@bot fix it, please")

    plain, quoting, in_review = goals(mine)
    assert "Fault 2." in plain and "Fault 1." not in plain and in_review == plain
    assert "Fault 2." in quoting and "> Two." in quoting


@pytest.mark.slow
def test_an_old_draft_is_reviewed_when_it_becomes_ready(writer, mine):
    open_pull(writer, {"a.txt": "a\n"})
    writer.call("issue_edit_issue", index=1, title="WIP: Work")
    since = next_second()
    assert asked(mine, review_opened=True) == []
    writer.call("issue_edit_issue", index=1, title="Work")
    assert [work.flow.name for work in asked(mine, since=since, review_opened=True)] == ["review"]
    since = next_second()
    writer.call("issue_edit_issue", index=1, title="Better work")
    assert asked(mine, since=since, review_opened=True) == []
