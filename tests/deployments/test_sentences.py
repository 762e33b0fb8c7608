"""Sentences to the bot, from the comment to its effect. Each queued run is entered by hand."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest
from prefect import get_client
from prefect.exceptions import Pause
from prefect.flow_engine import run_flow
from prefect.states import Pending

from prefect_gitea import AgentError
from prefect_gitea.deployments.definitions import deploy
from prefect_gitea.deployments.dispatch import Dispatcher
from prefect_gitea.flows.served.follow_up import follow_up
from prefect_gitea.flows.served.solve import solve
from prefect_gitea.settings import Settings
from prefect_gitea.triggers.events import ThreadRef
from tests.support.forge import commit, open_issue, open_pull
from tests.support.gitea import unique
from tests.support.model import call
from tests.support.runs import command, edit, is_planning, whole

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


class Receiver:
    def __init__(self, client, bot, name, deployments):
        self.client, self.bot, self.name, self.deployments = client, bot, name, deployments
        self.settings = Settings()

    def look(self):
        parts = (self.bot.client, "bot", self.client, self.deployments, None, LONG_AGO, str, print)
        Dispatcher(self.settings, *parts).dispatch(ThreadRef(self.name, 1))

    def work(self, talk, nth=0):
        """Look at the thread, carry out its `nth` run, and look again. Returns the run's state."""
        self.look()
        run = self.client.read_flow_run(talk.run_id(nth))
        assert run.state.is_scheduled()
        self.client.set_flow_run_state(run.id, Pending())
        with suppress(Pause, AgentError):
            flow = solve if "issue" in run.parameters else follow_up
            run_flow(flow, flow_run=self.client.read_flow_run(run.id), parameters=run.parameters)
        self.look()
        return self.client.read_flow_run(run.id).state


@pytest.fixture
def receiver(prefect, make_repo, bot, monkeypatch):
    bot.join(name := make_repo({"note.txt": "old\n"}))
    monkeypatch.setenv("GITEA_URL", bot.client.url)
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", bot.token)
    monkeypatch.setenv("GITEA_AGENT_SANDBOX", "off")
    with get_client(sync_client=True) as client:
        deployments = deploy(Settings(), pool := unique("pool"))
        yield Receiver(client, bot, name, deployments)
        for deployment in deployments.values():
            client.delete_deployment(deployment)
        client.delete_work_pool(pool)


@pytest.fixture
def repo(gitea, receiver):
    return gitea.repo(receiver.name)


@pytest.mark.slow
def test_wait_stop_during_a_node_delivers_nothing_and_go_on_keeps_the_work(receiver, repo, model):
    issue = open_issue(repo, body="@bot")
    tell = {"id": "tell", "kind": "gitea", "action": "issue_create_comment"}
    tell |= {"arguments": {"index": 1, "body": "It is mended"}, "depends_on": ["note.txt"]}

    def respond(request):
        last = request.messages[-1]["content"]
        if not is_planning(request):
            issue.say("@bot wait, stop")
            return whole("new\n")
        if "wait, stop" in last:
            return {"intent": "stop", "answer": "I have stopped."}
        if len(request.messages) > 2:
            return {"answer": ""}
        return {"title": "Rewrite the note", "nodes": [edit("note.txt"), tell]}

    model.respond = respond
    assert receiver.work(issue).is_cancelled()
    assert "**Stopped**" in issue.statuses()[0] and "I have stopped." in issue.comments()[-1]
    assert len(repo.call("repo_list_branches")) == 1 and "It is mended" not in str(issue.comments())

    issue.say("@bot go on")
    assert receiver.work(issue).is_completed()
    assert len(issue.statuses()) == len(repo.call("repo_list_pull_requests")) == 1
    assert sum(not is_planning(request) for request in model.requests) == 1


@pytest.mark.slow
def test_a_waiting_plan_hears_sentences_and_only_the_command_approves_it(receiver, repo, model):
    receiver.settings, issue = Settings(approval=True), open_issue(repo, body="@bot")
    model.script(
        call("write", path="note.txt", content="new\n"),
        {"title": "Rewrite the note", "nodes": [command("more", "echo x > more.txt")]},
        {"answer": "Then comment approve."},
    )
    assert receiver.work(issue).is_paused()
    issue.say("@bot yes, looks good")
    assert receiver.work(issue).is_paused()
    assert "Then comment approve." in issue.comments()[-1]
    assert not repo.call("repo_list_pull_requests")

    issue.say("@bot approve")
    assert receiver.work(issue).is_completed()
    files = repo.call("repo_get_pull_request_files", index=2)
    assert {each["filename"] for each in files} == {"note.txt", "more.txt"}
    assert (len(issue.statuses()), len(model.requests)) == (1, 3)


@pytest.mark.slow
def test_an_intent_starts_the_run_of_its_command(receiver, repo, model):
    pull = open_pull(repo, {"a.txt": "a\n"})
    head, base = pull.head(), commit(repo, {"b.txt": "b\n"}, branch="main")
    model.script(
        {"intent": "merge_base", "answer": "I will update it."},
        {"answer": ""},
        {"intent": "review", "answer": "I will look."},
    )
    pull.say("@bot this is behind, bring it up to date")
    assert receiver.work(pull).is_completed() and pull.head() == head
    assert receiver.work(pull, 1).is_completed()
    merged = repo.call("repo_get_branch", branch="work")["commit"]["id"]
    parents = repo.call("repo_get_single_commit", sha=merged)["parents"]
    assert [parent["sha"] for parent in parents] == [head, base]

    pull.say("@bot review my fix")
    assert receiver.work(pull, 2).is_completed()
    review = receiver.client.read_flow_run(pull.run_id(3))
    assert review.deployment_id == receiver.deployments["review"]
    assert repo.call("repo_get_branch", branch="work")["commit"]["id"] == merged
    assert sum("I will look." in body for body in pull.comments()) == 1


@pytest.mark.slow
def test_a_mention_on_a_closed_issue_gets_words_and_never_a_change(receiver, repo, model):
    issue = open_issue(repo)
    repo.call("issue_edit_issue", index=1, state="closed")
    model.script({"answer": "It was a typo."}, {"title": "Mend it", "nodes": [edit("note.txt")]})
    for nth, (said, reply) in enumerate((("why?", "It was a typo."), ("redo it", "Reopen it"))):
        issue.say(f"@bot {said}")
        assert receiver.work(issue, nth).is_completed()
        assert reply in issue.comments()[-1]
    assert len(repo.call("repo_list_branches")) == 1
