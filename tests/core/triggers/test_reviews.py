"""The triggers around reviews, and who may let a fork's code run."""

import pytest

from prefect_gitea import Gitea
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.reviews.earlier import Review, Standing, post_once
from prefect_gitea.reviews.findings import Finding
from prefect_gitea.reviews.pull import read_pull
from prefect_gitea.settings import Settings
from prefect_gitea.triggers import rules
from prefect_gitea.triggers.table import read_review_request
from tests.support.forge import Talk, commit, eventually, open_pull
from tests.support.gitea import unique
from tests.support.triggers import LONG_AGO


@pytest.fixture
def name(make_repo, bot):
    bot.join(name := make_repo(private=False))
    return name


def thread(bot, name, **options):
    return Thread(bot.client.repo(name), 1, "bot", Settings(**options))


def pending(thread):
    return rules.pending(thread, LONG_AGO)


def push(bot, name, repo, files):
    before = len(thread(bot, name).events("pull_push"))
    head = commit(repo, files, branch="work")
    eventually(lambda: len(thread(bot, name).events("pull_push")) > before)
    return head


@pytest.mark.slow
def test_only_a_writers_request_trusts_a_forks_commit_and_a_push_voids_it(
    gitea, gitea_server, bot, name
):
    writer, who = gitea.repo(name), unique("stranger")
    stranger = Gitea(gitea.url, gitea_server.add_user(who))
    fork = stranger.repo(stranger.repo(name).call("create_fork")["full_name"])
    commit(fork, {"a.txt": "a"}, new_branch="work")
    head = commit(fork, {"b.txt": "b"}, branch="work")
    stranger.repo(name).call("repo_create_pull_request", base="main", head=f"{who}:work", title="T")
    eventually(lambda: thread(bot, name).events("pull_push"))  # Gitea records it a moment later.

    def requests():
        now = thread(bot, name, allow_user=who)
        return [read_review_request(now, work.key) for work in pending(now)]

    Talk(stranger.repo(name), 1).say("@bot review")
    Talk(writer, 1).say("@bot review, nits too")
    writer.call("repo_create_pull_review_requests", index=1, reviewers=["bot"])
    writer.call("repo_create_pull_review", index=1, event="COMMENT", body="@bot take another look")
    assert [each.trusted_commit for each in requests()] == [None, head, head, head]
    assert [each.nits for each in requests()] == [False, True, False, False]
    assert read_review_request(thread(bot, name), None).trusted_commit is None

    head = push(bot, name, fork, {"c.txt": "c"})
    Talk(writer, 1).say("@bot review")
    assert [each.trusted_commit for each in requests() if each.trusted_commit] == [head]


@pytest.mark.slow
def test_a_new_push_is_reviewed_only_with_review_opened(gitea, bot, name):
    open_pull(repo := gitea.repo(name), {"a.txt": "a"})
    eventually(lambda: thread(bot, name).events("pull_push"))
    assert [work.key for work in pending(thread(bot, name, review_opened=True))] == ["pull-opened"]
    push(bot, name, repo, {"b.txt": "b"})
    (work,) = pending(thread(bot, name, review_opened=True))
    assert work.flow.name == "review" and not list(pending(thread(bot, name)))
    assert read_review_request(thread(bot, name), work.key).trusted_commit is None


def test_fix_it_hands_the_findings_to_one_follow_up(gitea, bot, name):
    pull, mine = open_pull(gitea.repo(name), {"a.txt": "a"}), bot.client.repo(name)
    found = Finding(path="a.txt", line=1, body="Ask @root --> <b>", proof="test -s b.txt")
    post_once(mine, read_pull(mine, 1), Review("Short.", [], [], Standing(findings=[found])), str)
    pull.say("@bot please fix it!")
    pull.say("@bot fix the title")
    handed, other = (work.parameters["goal"] for work in pending(thread(bot, name)))
    assert "On a.txt:1:\nAsk @root --> <b>" in handed and "test -s b.txt" in handed
    assert other == "@bot fix the title"
