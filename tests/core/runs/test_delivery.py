from dataclasses import replace

import pytest

from prefect_gitea import RunError
from prefect_gitea.runs.checks import verify
from prefect_gitea.runs.delivery import deliver, give_up
from prefect_gitea.runs.entries import InlineComment
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.plans import make_plan
from prefect_gitea.runs.replies import reply_inline
from tests.support.context import opened, run_nodes
from tests.support.model import call
from tests.support.runs import BUGS, edit, whole

MEND = call("edit", path="add.py", old="a - b", new="a + b")


@pytest.fixture
def job(gitea, gitea_env, make_repo, bot, monkeypatch):
    name = make_repo(BUGS | {".gitea/PULL_REQUEST_TEMPLATE.md": "\ufeff## Why\r\n"})
    gitea.repo(name).files.create(filepath="b", content="b", message="docs: add b")
    gitea.repo(name).call("issue_create_issue", title="Bad sums")
    bot.join(name)
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", bot.token)
    return Job(repo=name, issue=1, verify="true")


def delivered(job, **facts):
    with opened(job) as run:
        run.opened, run.services.served = run.opened.model_copy(update=facts), True
        make_plan(run)
        assert run_nodes(run) is None
        return deliver(run, verify(run), lambda page: None), run


def said(repo):
    return [comment["body"] for comment in repo.call("issue_get_comments", index=1)]


@pytest.mark.slow
def test_a_pull_request_is_written_for_its_reader_and_a_follow_up_keeps_it_true(
    job, gitea, gitea_env, model, home
):
    (home / "gitconfig").write_text("[user]\nname = Operator\nemail = op@example.com\n")
    repo, first = gitea.repo(job.repo), "## Why\nThe sign was wrong."
    model.script(MEND, {"title": "fix: add", "summary": first, "answer": "It was **never** right."})
    result, _ = delivered(job, asker=gitea_env.user)

    pull = repo.call("repo_get_pull_request", index=2)
    [commit] = repo.call("repo_get_pull_request_commits", index=2)
    assert "## Why" in model.requests[0].text and "docs: add b" in model.requests[0].text
    assert pull["body"].startswith(f"{first}\n\n### Check\n\nVerified")
    assert [user["login"] for user in pull["requested_reviewers"]] == [gitea_env.user]
    assert (commit["author"]["login"], commit["committer"]["login"]) == ("bot", "bot")
    assert commit["commit"]["message"].startswith(
        "fix: add\n\nThe sign was wrong.\n\nCo-authored-by"
    )
    assert said(repo)[0].startswith("It was **never** right.") and result.outcome == "delivered"

    repo.call("repo_edit_pull_request", index=2, body=f"{pull['body']}\n\nShip it on Monday.")
    notes = [{"path": "add.py", "new_position": line, "body": "Hm"} for line in (1, 2)]
    review = repo.call("repo_create_pull_review", index=2, event="COMMENT", comments=notes)
    asked = repo.call("repo_get_pull_review_comments", index=2, id=review["id"])
    inline = [InlineComment(id=c["id"], path=c["path"], line=c["position"]) for c in asked]
    retitle = {"id": "t", "kind": "gitea", "action": "repo_edit_pull_request"}
    retitle["arguments"] = {"index": 2, "title": "fix: both helpers"}
    replies = {str(inline[0].id): "Renamed, @root."}
    model.script(
        call("write", path="neg.py", content="def neg(a):\n    return -a\n"),
        {"summary": "## Why\nBoth were wrong.", "replies": replies, "nodes": [retitle]},
    )
    _, run = delivered(replace(job, goal="Also neg", issue=None, pull_request=2), inline=inline)
    reply_inline(run, replies, ())

    pull = repo.call("repo_get_pull_request", index=2)
    assert pull["title"] == "fix: both helpers" and "The sign" not in pull["body"]
    assert all(text in pull["body"] for text in ("Both were", "on Monday", "Closes #1"))
    [ours] = [
        r for r in repo.each("repo_list_pull_reviews", index=2) if r["user"]["login"] == "bot"
    ]
    posted = repo.call("repo_get_pull_review_comments", index=2, id=ours["id"])
    assert {c["position"]: c["body"].split("\n")[0] for c in posted} == {
        inline[0].line: "Renamed, `@root`.",
        inline[1].line: "`add.py` is not changed. The model gave no reason.",
    }


def test_why_nothing_changed_reaches_the_thread_and_is_not_called_verified(job, gitea, model):
    why = "I changed nothing: I cannot read the attachment."
    model.script({"nodes": [edit("add.py")]}, f"{why}\n\n{whole(BUGS['add.py'], 'add.py')}")
    result, _ = delivered(job)
    assert result.outcome == "unchanged" and why in result.text and "Verified" not in result.text
    assert said(gitea.repo(job.repo))[0].startswith(f"{why}\n\n<!--")


def test_a_blocked_run_says_what_to_add_and_tries_again_later(job, gitea, model):
    model.script({"blocked": "libpq is missing."}, {"answer": "All is well."})
    with opened(job, stored := []) as run, pytest.raises(RunError, match="libpq"):
        give_up(run, None, make_plan(run))
    [comment] = said(gitea.repo(job.repo))
    assert "libpq is missing." in comment and "```toml\n# setup = " in comment
    with opened(job, stored) as run:
        assert make_plan(run).text == "All is well."
