"""A whole conversation with `gitea-agent serve`, which polls, and is restarted in the middle."""

import os
import re
import threading

import pytest

from prefect_gitea.triggers.install import Place, install_label
from tests.support.forge import Talk, eventually, open_issue, serve_command
from tests.support.gitea import unique
from tests.support.model import ScriptedModel, call

pytestmark = pytest.mark.slow

QUESTION = "Should the note be in **English** or in French?"


@pytest.mark.timeout(900)
def test_a_vague_issue_becomes_a_mergeable_branch(gitea_server, gitea, make_repo, tmp_path):
    repo, bot = gitea.repo(name := make_repo({"note.txt": "old\n"})), unique("helper")
    env = os.environ | {
        "GITEA_URL": gitea_server.url,
        "GITEA_ACCESS_TOKEN": gitea_server.add_user(bot),
        "PREFECT_HOME": str(tmp_path / "prefect"),
    }
    repo.collaborators.add(collaborator=bot, permission="write")
    install_label(gitea, Place(name), "agent")
    issue = open_issue(repo, "The note is bad", labels=["agent"])
    interrupted = threading.Event()

    def respond(request):
        last = request.messages[-1]
        if asked := re.search(r"(\d+) on note.txt:1", request.text):
            if last["role"] != "tool":
                return call("write", path="note.txt", content="Bonjour !\n")
            return {"title": "Add the mark", "replies": {asked[1]: "Added it."}}
        if len(request.messages) == 2:
            return call("write", path="draft.txt", content="Written before the question\n")
        if "In French" not in request.text:
            return {"question": QUESTION}
        if "In French" in last["content"]:
            interrupted.wait(120)
            return call("write", path="note.txt", content="Bonjour\n")
        signed = " Signed, as asked." * ("say that it is signed" in request.text)
        return {"title": "Greet in French", "summary": f"The note was stale.{signed}"}

    with ScriptedModel() as model:
        model.respond = respond
        flags = ["--base-url", model.url, "--model", model.name, "--repo", name]
        flags += ["--prefect-port", "0", "--sweep-seconds", "2", "--max-runs", "1"]
        with serve_command(tmp_path / "first.log", env, *flags):
            issue.wait_for("Waiting for an answer", seconds=200)
            assert QUESTION in issue.comments()[-1]
            other = open_issue(repo, "Is the one slot free?", labels=["agent"])
            other.wait_for("Waiting for an answer", seconds=200)
        pull = Talk(repo, other.number + 1)
        issue.say("In French, please")

        with serve_command(tmp_path / "second.log", env, *flags):
            eventually(lambda: "In French" in model.requests[-1].text, 200)
            more = issue.say(f"@{bot} and say that it is signed")
            eventually(lambda: repo.call("issue_get_comment_reactions", id=more))
            interrupted.set()
            assert f"Pull request: #{pull.number}" in issue.wait_for("Done", seconds=200)
            inline = [{"path": "note.txt", "new_position": 1, "body": "End with a mark"}]
            repo.call(
                "repo_create_pull_review",
                index=pull.number,
                event="REQUEST_CHANGES",
                body="Nearly",
                comments=inline,
            )
            pull.wait_for("Done", seconds=200)
            repo.call("issue_edit_issue", index=other.number, state="closed")
            assert "was closed" in other.wait_for("Stopped")

    assert len(issue.statuses()) == len(pull.statuses()) == 1
    assert sum(QUESTION in body for body in issue.comments()) == 1
    reply = repo.call("repo_list_pull_reviews", index=pull.number)[-1]
    (said,) = repo.call("repo_get_pull_review_comments", index=pull.number, id=reply["id"])
    assert "Added it." in said["body"] and (said["path"], said["position"]) == ("note.txt", 1)
    made = eventually(
        lambda: (now := repo.call("repo_get_pull_request", index=pull.number))["mergeable"] and now
    )
    assert "Signed, as asked." in made["body"]
    for path, text in (("note.txt", "Bonjour !\n"), ("draft.txt", "Written before the question\n")):
        assert repo.call("repo_get_raw_file", filepath=path, ref=made["head"]["ref"]) == text
