"""The receiver, the sweep and the recovery, on a pool that has no worker."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx
import pytest
from fastapi.testclient import TestClient
from prefect import State, flow, get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import WorkPoolFilter
from prefect.exceptions import Pause
from prefect.flow_engine import run_flow
from prefect.settings import PREFECT_API_AUTH_STRING, temporary_settings
from prefect.states import Completed, Failed, Running

from prefect_gitea import AgentError
from prefect_gitea.deployments.definitions import deploy, deployed
from prefect_gitea.deployments.dispatch import Dispatcher
from prefect_gitea.deployments.receiver import Inbox, receiver
from prefect_gitea.deployments.service import serving
from prefect_gitea.flows.served.follow_up import follow_up
from prefect_gitea.flows.served.solve import solve
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.served import HANDED, served_settings
from prefect_gitea.triggers.events import ThreadRef, sign
from prefect_gitea.triggers.install import Place, install_label
from tests.support.browser import next_second
from tests.support.forge import Talk, eventually, open_issue, open_pull
from tests.support.gitea import unique
from tests.support.model import Silence

SECRET = "the-webhook-secret"


@pytest.fixture
def client(prefect):
    with get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def pool(client):
    deployments = deploy(Settings(), name := unique("pool"))
    yield name
    for deployment in deployments.values():
        client.delete_deployment(deployment)
    client.delete_work_pool(name)


@pytest.fixture
def name(gitea, make_repo, bot):
    bot.join(name := make_repo())
    install_label(gitea, Place(name), "agent")
    return name


@pytest.fixture
def serve(pool, name, bot):
    @contextmanager
    def start(**options):
        flags = {"gitea_url": bot.client.url, "gitea_access_token": bot.token, "repo": name}
        flags |= {"pool": pool, "webhook_secret": SECRET, "sweep_seconds": 3600} | options
        with serving(Settings.load(flags)) as url:
            yield url

    return start


def runs(client, pool):
    ours = WorkPoolFilter.model_validate({"name": {"any_": [pool]}})
    return client.read_flow_runs(work_pool_filter=ours)


def deliver(url, body, secret=SECRET):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    signature = {"X-Gitea-Signature": sign(secret, body)} if secret else {}
    headers = {"X-Gitea-Event-Type": "issue_label", **signature}
    return httpx.post(f"{url}/webhook", content=body, headers=headers, timeout=30).status_code


def event(name, number=1, sender="root"):
    return {
        "repository": {"full_name": name},
        "issue": {"number": number},
        "sender": {"login": sender},
    }


def test_only_a_signed_and_well_formed_delivery_is_accepted(serve, name):
    with serve() as url:
        assert deliver(url, event(name), secret=None) == 401
        assert deliver(url, event(name), secret="another") == 401
        for bad in (b"{", b"[]", b"\xff", b"[" * 100_000, event(name, "x"), event("../x")):
            assert deliver(url, bad) == 400
        assert deliver(url, b" " * (11 * 1024 * 1024)) == 413
        chunks = (b" " * 1024 * 1024 for _ in range(11))
        assert httpx.post(f"{url}/webhook", content=chunks).status_code == 413
        assert deliver(url, {"ref": "refs/heads/main"}) == 200
        assert deliver(url, event(name, sender="bot")) == 200
        assert deliver(url, event(name)) == 202
        assert httpx.get(f"{url}/health").json() == {"status": "ok", "deliveries": 3}


@pytest.mark.slow
def test_duplicates_and_a_restart_make_one_run_for_each_request(serve, gitea, name, client, pool):
    with serve() as url:
        issues = [open_issue(gitea.repo(name), labels=["agent"]) for _ in range(3)]
        with ThreadPoolExecutor(12) as senders:
            answers = senders.map(lambda n: deliver(url, event(name, n % 3 + 1)), range(12))
        assert set(answers) == {202}
        for issue in issues:
            issue.wait_for("Queued")
    for comment in gitea.repo(name).call("issue_get_comments", index=1):
        gitea.repo(name).call("issue_delete_comment", id=comment["id"])
    last = open_issue(gitea.repo(name), labels=["agent"])
    with serve():
        last.wait_for("Queued")

    assert sorted(run.parameters["issue"] for run in runs(client, pool)) == [1, 2, 3, 4]
    assert [len(issue.comments()) for issue in issues] == [1, 1, 1]


@pytest.mark.slow
def test_a_mention_is_left_to_the_run_under_way_and_starts_one_if_that_never_read_it(
    serve, gitea, name, client, pool
):
    issue = open_issue(gitea.repo(name), labels=["agent"])
    with serve() as url:
        issue.wait_for("Queued")
        late = issue.say("@bot and the docs")
        deliver(url, event(name))
        eventually(lambda: issue.repo.call("issue_get_comment_reactions", id=late))
        assert len(runs(client, pool)) == 1
        client.set_flow_run_state(issue.run_id(), Completed(), force=True)
        issue.wait_for("Queued", 1)
    assert "and the docs" in client.read_flow_run(issue.run_id(1)).parameters["goal"]


@pytest.fixture
def dispatch(name, client, pool, bot):
    def once(prefect=client):
        since, deployments = datetime(2000, 1, 1, tzinfo=UTC), deployed(client, pool)
        parts = (Settings(), bot.client, "bot", prefect, deployments, None, since, str, print)
        Dispatcher(*parts).dispatch(ThreadRef(name, 1))

    return once


def test_each_new_issue_starts_one_quiet_triage_until_the_days_are_used_up(
    gitea, name, client, pool, bot
):
    issues = [open_issue(gitea.repo(name)) for _ in range(3)]
    settings, since = Settings(triage=True, daily_triages=2), datetime(2000, 1, 1, tzinfo=UTC)
    parts = (settings, bot.client, "bot", client, deployed(client, pool), None, since, str, print)
    for number in (1, 1, 2, 3):
        Dispatcher(*parts).dispatch(ThreadRef(name, number))
    assert sorted(run.parameters["issue"] for run in runs(client, pool)) == [1, 2]
    assert not any(issue.comments() for issue in issues)
    assert not gitea.repo(name).call("issue_get_issue_reactions", index=1)


@pytest.mark.slow
def test_a_stop_that_prefect_did_not_take_is_not_lost(gitea, name, client, dispatch):
    class ReadOnly:
        def __getattr__(self, method):
            if method == "set_flow_run_state":
                raise httpx.ConnectError("Prefect is away")
            return getattr(client, method)

    issue = open_issue(gitea.repo(name), labels=["agent"])
    dispatch(client)
    issue.say("@bot stop")
    with pytest.raises(AgentError, match="Prefect is away"):
        dispatch(ReadOnly())
    dispatch(client)
    assert client.read_flow_run(issue.run_id()).state.is_cancelled()


@pytest.mark.slow
def test_a_label_works_again_after_its_queued_run_was_deleted(gitea, name, client, dispatch):
    issue = open_issue(gitea.repo(name), labels=["agent"])
    dispatch()
    client.delete_flow_run(issue.run_id())
    issue.repo.call("issue_clear_labels", index=issue.number)
    issue.label()

    dispatch()
    dispatch()

    deleted, queued = issue.statuses()
    assert "was deleted" in deleted and "**Queued**" in queued


@pytest.mark.slow
def test_a_stop_on_a_line_is_obeyed_and_a_deleted_status_holds_up_no_red_build(
    gitea, name, client, bot, dispatch
):
    repo, pull = gitea.repo(name), open_pull(bot.client.repo(name), {"a.txt": "a\n"})
    Talk(repo, 1).say("@bot shout")
    dispatch()
    stop = [{"path": "a.txt", "new_position": 1, "body": "@bot stop"}]
    repo.call("repo_create_pull_review", index=1, event="COMMENT", comments=stop)
    dispatch()
    assert client.read_flow_run(pull.run_id()).state.is_cancelled()
    assert len(pull.statuses()) == 1

    Talk(repo, 1).say("@bot whisper")
    dispatch()
    client.set_flow_run_state(run := pull.run_id(1), Completed(), force=True)
    repo.call("issue_delete_comment", id=repo.call("issue_get_comments", index=1)[-1]["id"])
    repo.call("repo_create_status", sha=pull.head(), state="failure", context="ci")
    dispatch()
    dispatch()
    assert pull.run_id(1) == run and "ended -->\n**Completed**" in pull.statuses()[1]
    assert "build-" in pull.statuses()[2]


@pytest.mark.slow
def test_a_label_counts_after_the_failed_runs_status_was_deleted(gitea, name, client, dispatch):
    issue = open_issue(repo := gitea.repo(name), body="@bot")
    dispatch()
    client.set_flow_run_state(issue.run_id(), Failed(), force=True)
    repo.call("issue_delete_comment", id=repo.call("issue_get_comments", index=1)[-1]["id"])
    next_second()
    issue.label()
    next_second()
    dispatch()
    dispatch()
    failed, queued = issue.statuses()
    assert "**Failed**" in failed and "**Queued**" in queued


@pytest.mark.slow
def test_a_run_that_is_paused_or_deleted_in_the_ui_stops_and_says_so(
    gitea, gitea_env, name, client, pool, model, monkeypatch
):
    def enter_and(interfere):
        model.respond = lambda _: (interfere(), Silence())[1]
        run_flow(solve, flow_run=client.read_flow_run(run), parameters=parameters)

    monkeypatch.setenv("GITEA_AGENT_SANDBOX", "off")
    issue = open_issue(gitea.repo(name))
    parameters = {"repo": name, "issue": issue.number}
    deployment = deployed(client, pool)["solve"]
    run = client.create_flow_run_from_deployment(deployment, parameters=parameters).id
    as_the_ui = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}

    with pytest.raises(Pause):
        enter_and(lambda: client.set_flow_run_state(run, State(**as_the_ui), force=True))
    assert "**Paused**" in issue.statuses()[0]

    client.resume_flow_run(run)
    with pytest.raises(AgentError, match="was deleted"):
        enter_and(lambda: client.delete_flow_run(run))
    (status,) = issue.statuses()
    assert " ended -->" in status and "was deleted" in status


@pytest.mark.slow
def test_without_a_webhook_it_polls_and_a_queued_run_can_be_stopped(
    serve, gitea, name, client, bot
):
    with serve(sweep_seconds=1, approval=True):
        issue = open_issue(gitea.repo(name))
        issue.say(f"@bot log in with {bot.token}")
        issue.wait_for("Queued")
        stop = issue.say("@bot stop")
        issue.wait_for("Stopped")
        issue.say("@bot now something else")
        issue.wait_for("Queued", 1)
        idle = issue.say("@bot approve")
        reactions = eventually(lambda: issue.repo.call("issue_get_comment_reactions", id=idle))

    first, second = (client.read_flow_run(issue.run_id(nth)) for nth in (0, 1))
    assert first.state.is_cancelled() and second.state.is_scheduled()
    assert first.parameters["approval"] and bot.token not in first.parameters["goal"]
    assert reactions[0]["content"] == "confused"
    assert issue.repo.call("issue_get_comment_reactions", id=stop)[0]["content"] == "+1"


@pytest.mark.slow
def test_a_silent_run_is_resumed_and_one_that_failed_unheard_is_reported(
    serve, gitea, name, client, monkeypatch
):
    monkeypatch.setattr("prefect_gitea.tasks.liveness.LAPSE_SECONDS", 1)
    monkeypatch.setattr("prefect_gitea.deployments.service.SUPERVISE_SECONDS", 1)
    silent, unheard, done = (open_issue(gitea.repo(name), labels=["agent"]) for _ in range(3))
    with serve():
        client.set_flow_run_state(run := silent.run_id(), Running(), force=True)
        client.set_flow_run_state(unheard.run_id(), Failed(message="Set GITEA_URL"), force=True)
        client.set_flow_run_state(done.run_id(), Completed(), force=True)
        done.wait_for("Done")
        assert "Set GITEA_URL" in unheard.wait_for("Failed")
        eventually(lambda: client.read_flow_run(run).state.is_scheduled())
    assert "Crashed" in [state.name for state in client.read_flow_run_states(run)]


def test_a_recorded_event_outlives_the_process_that_could_not_act_on_it(client):
    prefix, ref, failures, seen = unique("inbox"), ThreadRef("a/b", 7), [], []

    def fail(_):
        raise AgentError("Gitea is down")

    with Inbox(client, prefix, fail, failures.append) as inbox:
        inbox.record(ref).result()
        eventually(lambda: failures)
    with Inbox(client, prefix, seen.append, failures.append) as inbox:
        inbox.reload()
        eventually(lambda: seen)
    assert seen == [ref]
    assert not [each for each in client.read_variables() if each.name.startswith(prefix)]


def test_an_event_that_prefect_does_not_record_is_answered_with_503(prefect):
    wrong = {PREFECT_API_AUTH_STRING: "admin:wrong"}
    with (
        temporary_settings(wrong),
        get_client(sync_client=True) as client,
        Inbox(client, unique("inbox"), print, print) as inbox,
    ):
        app = receiver(SECRET, lambda kind, e: inbox.record(e.thread_ref(kind, "bot")), list)
        body = json.dumps(event("a/b")).encode()
        headers = {"X-Gitea-Signature": sign(SECRET, body)}
        assert TestClient(app).post("/webhook", content=body, headers=headers).status_code == 503


def test_a_worker_is_sandboxed_and_offline_unless_told_otherwise(client, pool, monkeypatch):
    def on_a_worker(**flags):
        deploy(Settings.load({"gitea_access_token": "a-secret-token"} | flags), pool)
        variables = client.read_deployment_by_name(f"solve/{pool}").job_variables
        assert "a-secret-token" not in str(variables)
        monkeypatch.setenv(HANDED, variables["env"][HANDED])
        return served_settings()

    strict, open_ = on_a_worker(session="x"), on_a_worker(sandbox="off", network=True, max_runs=2)
    assert (strict.sandbox, strict.network, strict.session) == ("required", False, None)
    assert (open_.sandbox, open_.network) == ("off", True)
    assert client.read_work_pool(pool).concurrency_limit == 2


@pytest.mark.parametrize("wrong", [{"cron": "daily"}, {"timezone": "Mars"}, {"name": "A b"}])
def test_a_wrong_schedule_is_named(prefect, wrong):
    job = {"name": "tidy", "cron": "0 3 * * *", "repo": "a/b", "goal": "Tidy"} | wrong
    with pytest.raises(AgentError, match=f"schedule.*{next(iter(wrong))}"):
        deploy(Settings.load({"schedule": [json.dumps(job)]}), unique("pool"))


@pytest.mark.slow
@pytest.mark.parametrize("slug", [None, "by-hand"])
def test_a_schedule_from_the_ui_stays_and_one_that_left_the_config_file_goes(client, pool, slug):
    def deployed_with(*names):
        jobs = [{"name": n, "cron": "0 3 29 2 *", "repo": "a/b", "goal": "Tidy"} for n in names]
        deploy(Settings.load({"schedule": list(map(json.dumps, jobs))}), pool)
        return client.read_deployment_by_name(f"solve/{pool}")

    solve = deployed_with("weekly", "daily")
    weekly = next(each for each in solve.schedules if each.slug == "weekly")
    client.update_deployment_schedule(solve.id, weekly.id, active=False)
    client.update_deployment(solve.id, DeploymentUpdate(parameters={"repo": "a/b"}))
    added = {"schedule": {"cron": "0 4 29 2 *"}, "slug": slug, "parameters": {"goal": "Mine"}}
    client.request("POST", f"/deployments/{solve.id}/schedules", json=[added])

    active = {each.slug: each.active for each in deployed_with("weekly").schedules}
    assert active == {"weekly": False, slug: True}
    (left,) = (solve := deployed_with()).schedules
    assert (left.slug, left.schedule.cron) == (slug, "0 4 29 2 *")
    assert solve.parameters | left.parameters == {"repo": "a/b", "goal": "Mine"}


def test_a_busy_port_and_a_pool_without_deployments_are_explained(prefect, gitea_env):
    settings = Settings.load({"pool": "nowhere"})
    with pytest.raises(AgentError, match="deploy --pool nowhere"), serving(settings):
        pass
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(AgentError, match="Cannot listen"), serving(settings, port=port):
            pass


def test_a_served_flow_is_a_subflow_and_explains_a_wrong_number(prefect, gitea_env, name):
    @flow
    def parent():
        return follow_up(name, 99, "Do it")

    with pytest.raises(AgentError, match="has no issue or pull request #99"):
        parent()
