"""One `gitea-agent serve` with its own Prefect server and worker, and a real Gitea's webhooks.

The sweep runs only at the start, so everything later arrives by webhook.
"""

import json
import os
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
import psutil
import pytest
from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.deployments import run_deployment
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings
from prefect.states import Scheduled

from prefect_gitea import LLM, AgentError, Gitea, GiteaCredentials
from prefect_gitea.cli import setup
from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.deployments.local.programs import free_port
from prefect_gitea.deployments.webhook import install, webhook_secret
from prefect_gitea.settings import Settings
from prefect_gitea.tasks.history import listed
from prefect_gitea.tasks.temporary_server import flush_prefect
from prefect_gitea.triggers.install import Place, install_label
from tests.support.extension import install_extension
from tests.support.forge import (
    WORKFLOW,
    Talk,
    commit,
    eventually,
    fail_job,
    merge,
    open_issue,
    open_pull,
    serve_command,
)
from tests.support.gitea import unique
from tests.support.history import SUBTRACTS, UNITTEST, mended_add, mending
from tests.support.model import Raw, ScriptedModel, Silence, call
from tests.support.runs import command, edit, is_planning, whole

SECRET = "the-webhook-secret"
DAILY = 1_000_000
NOTE = {"note.txt": "old\n"}
REWRITE = {"title": "Rewrite the note", "nodes": [edit("note.txt")]}


@dataclass
class Site:
    org: str
    bot: str
    as_bot: Gitea
    token: str
    model: ScriptedModel
    process: Any
    url: str
    ui: str
    login: str
    missed: Talk
    scheduled: str


def rewriting(text="new\n", plan=REWRITE):
    return lambda request: plan if is_planning(request) else whole(text)


@pytest.fixture(scope="module")
def site(gitea_server, gitea, make_repo, tmp_path_factory):
    folder, org, bot = tmp_path_factory.mktemp("serve"), unique("org"), unique("helper")
    token = gitea_server.add_user(bot)
    gitea.call("org_create", username=org)
    units = dict.fromkeys(("repo.code", "repo.issues", "repo.pulls", "repo.actions"), "write")
    team = gitea.call(
        "org_create_team", org=org, name="bots", includes_all_repositories=True, units_map=units
    )
    gitea.call("org_add_team_member", id=team["id"], username=bot)
    install_label(gitea, Place(org=org), "agent")
    missed = open_issue(gitea.repo(scheduled := make_repo(NOTE, org=org)))
    missed.label()
    (config := folder / "config.toml").write_text(
        f'gitea_access_token = "{token}"\nsweep_seconds = 3600\nresumes = 1\nno_cache = true\n'
        f"daily_repo_tokens = {DAILY}\n"
        f'[[schedule]]\nname = "weekly"\ncron = "0 3 29 2 *"\nrepo = "{scheduled}"\ngoal = "Tidy"\n'
    )
    with ScriptedModel() as model:
        model.respond = rewriting()
        env = os.environ | {
            "GITEA_URL": gitea_server.url,
            "GITEA_WEBHOOK_SECRET": SECRET,
            "GITEA_AGENT_HOME": str(folder / "home"),
            "PREFECT_HOME": str(folder / "prefect"),
            "PYTHONPATH": str(install_extension(folder / "packages")),
        }
        flags = ("--config-file", config, "--base-url", model.url, "--model", model.name)
        log = folder / "serve.log"
        with serve_command(log, env, *flags, "--prefect-port", "0") as (process, url):
            install(gitea, Place(org=org), "agent", f"{url}/webhook", SECRET)
            ui, login = re.search(r"UI is at (\S+), with the login (\S+)", log.read_text()).groups()
            missed.wait_for("Done")
            with Gitea(gitea_server.url, token) as as_bot:
                yield Site(
                    org, bot, as_bot, token, model, process, url, ui, login, missed, scheduled
                )
            children = psutil.Process(process.pid).children(recursive=True)
        assert process.returncode == 0
        assert not psutil.wait_procs(children, timeout=5)[1]
        assert "Error" not in log.read_text()


@pytest.fixture
def client(site):
    with (
        temporary_settings(
            {PREFECT_API_URL: f"{site.ui}/api", PREFECT_API_AUTH_STRING: site.login}
        ),
        get_client(sync_client=True) as client,
    ):
        site.model.requests.clear()
        yield client
        flush_prefect()  # or this process would send its later events to this server too


@pytest.fixture
def repo(site, client, gitea, make_repo):
    return gitea.repo(make_repo(NOTE, org=site.org))


def name(repo):
    return "{owner}/{repo}".format(**repo.active)


def bots_pull(site, repo, files):
    return Talk(repo, open_pull(site.as_bot.repo(name(repo)), files).number)


def read(repo, path, ref):
    return repo.call("repo_get_raw_file", filepath=path, ref=ref)


def state(client, run):
    return client.read_flow_run(run).state


def kill_run(site, run):
    def its_process():
        for child in psutil.Process(site.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                is_a_run = "prefect.engine" in child.cmdline()
                if is_a_run and child.environ()["PREFECT__FLOW_RUN_ID"] == str(run):
                    return child
        return None

    eventually(its_process).kill()


def test_an_issue_labelled_while_nothing_ran_gets_its_pull_request_at_the_start(site):
    (status,) = site.missed.statuses()
    assert "Pull request: #2" in status
    assert f"({site.ui}/v2/runs/flow-run/{site.missed.run_id()})" in status
    assert read(site.missed.repo, "note.txt", "agent/issue-1") == "new\n"


def test_the_local_prefect_server_wants_its_password(site):
    assert httpx.post(f"{site.ui}/api/flow_runs/filter").status_code == 401


@pytest.mark.slow
def test_an_issue_with_label_assignee_and_mention_makes_one_offline_run(site, repo, client):
    offline = "grep -q new note.txt && test $(grep -c : /proc/net/dev) = 1"
    offline += " && ! env | grep -i gitea_agent_served"
    site.model.respond = rewriting(plan=REWRITE | {"verify": offline})
    issue = open_issue(repo, body=f"@{site.bot} see", labels=["agent"], assignees=[site.bot])

    status = issue.wait_for("Done")

    assert issue.comments() == [status]
    assert "✅ `note.txt`" in status and "Verified" in status
    (pull,) = repo.call("repo_list_pull_requests")
    assert "Closes #1" in pull["body"]
    assert [r["content"] for r in repo.call("issue_get_issue_reactions", index=1)] == ["eyes"]
    (run,) = [r for r in client.read_flow_runs() if r.parameters["repo"] == name(repo)]
    deployment = client.read_deployment(run.deployment_id)
    assert site.token not in run.model_dump_json() + deployment.model_dump_json()


@pytest.mark.slow
def test_a_failure_says_how_to_retry_and_a_question_then_gets_an_answer(site, repo):
    site.model.respond = lambda _: Raw(401, {"error": {"message": "The key has expired"}})
    issue = open_issue(repo)
    issue.say(f"@{site.bot} what does `$(reboot)` in the note mean?")
    assert f"`@{site.bot} retry`" in (status := issue.wait_for("Failed"))
    assert "401" in status

    site.model.respond = lambda _: {"answer": f"Nothing. Ask @{site.bot} again."}
    issue.say(f"@{site.bot} retry")
    eventually(lambda: "**Answered**" in issue.statuses()[0])

    assert "`$(reboot)`" in site.model.requests[-1].text
    assert "Nothing. Ask" in issue.comments()[-1]
    assert len(issue.statuses()) == 1
    assert not repo.call("repo_list_pull_requests")


@pytest.mark.slow
def test_a_served_run_has_the_tool_of_an_installed_extension(site, repo):
    site.model.script(call("order", part="bolt"), {"answer": "It is on its way."})
    issue = open_issue(repo, "Order a bolt", labels=["agent"])

    issue.wait_for("Answered")

    assert site.model.requests[1].messages[-1]["content"] == "ordered bolt"


@pytest.mark.slow
def test_a_requested_review_is_posted(site, repo):
    comment = {"path": "more.txt", "line": 1, "body": "Say more."}
    site.model.respond = lambda _: {"summary": "Too short.", "comments": [comment]}
    pull = open_pull(repo, {"more.txt": "more\n"})
    repo.call("repo_create_pull_review_requests", index=pull.number, reviewers=[site.bot])

    pull.wait_for("Done")

    (review,) = [r for r in repo.call("repo_list_pull_reviews", index=1) if r["state"] == "COMMENT"]
    assert "Too short." in review["body"] and review["comments_count"] == 1


@pytest.mark.slow
def test_follow_ups_take_turns_keep_what_people_pushed_and_merge_the_base(site, repo, client):
    go_on = threading.Event()

    def respond(request):
        if "<<<<<<<" in request.text or "Resolve the merge conflicts" in request.text:
            return rewriting("both\n")(request)
        go_on.wait(90)
        return rewriting("reviewed\n")(request)

    site.model.respond = respond
    pull = bots_pull(site, repo, {"more.txt": "more\n"})
    inline = [{"path": "more.txt", "new_position": 1, "body": "Mirror this in the note"}]
    repo.call(
        "repo_create_pull_review", index=1, event="REQUEST_CHANGES", body=" .", comments=inline
    )
    eventually(lambda: site.model.requests)
    commit(repo, {"theirs.txt": "theirs\n"}, branch="work")
    base = commit(repo, {"note.txt": "on main\n"}, "update", branch="main")
    pull.say(f"@{site.bot} please merge main and resolve the conflicts")
    eventually(lambda: "Waiting for another run" in "".join(pull.statuses()[1:]))
    assert len(site.model.requests) == 1
    go_on.set()

    pull.wait_for("Done", 0)
    pull.wait_for("Done", 1)

    assert "On more.txt:1:\nMirror this in the note" in site.model.requests[0].text
    assert [read(repo, path, "work") for path in ("note.txt", "theirs.txt")] == [
        "both\n",
        "theirs\n",
    ]
    merge = repo.call("repo_get_single_commit", sha="work")
    assert base in [parent["sha"] for parent in merge["parents"]]


@pytest.mark.slow
def test_a_red_build_is_fixed_from_its_log(site, repo):
    site.model.respond = rewriting("mended\n")
    pull = bots_pull(site, repo, {".gitea/workflows/ci.yml": WORKFLOW})
    fail_job(repo, "checking\nerror: note.txt is out of date")

    pull.wait_for("Done")

    assert "error: note.txt is out of date" in site.model.requests[0].text
    assert read(repo, "note.txt", "work") == "mended\n"
    assert len(pull.statuses()) == 1


@pytest.mark.slow
def test_a_schedule_keeps_one_pull_request_wherever_it_was_added(site, client):
    repo, deployment = site.missed.repo, client.read_deployment_by_name("solve/gitea-agent")
    (schedule,) = deployment.schedules
    assert (schedule.slug, schedule.schedule.cron) == ("weekly", "0 3 29 2 *")

    def as_configured():
        parameters = schedule.parameters | {"schedule": "yearly"}
        return run_deployment(deployment.id, parameters=parameters, timeout=0).id

    def as_added_in_the_ui():
        parameters = {"repo": site.scheduled, "goal": "Tidy"}
        where = f"/deployments/{deployment.id}"
        added = {"schedule": {"cron": "0 3 1 * *"}, "slug": "yearly", "parameters": parameters}
        client.request("POST", f"{where}/schedules", json=[added])
        client.request("POST", f"{where}/schedule", json={"min_runs": 1})
        tick = next(run for run in client.read_flow_runs() if run.parameters == parameters)
        client.set_flow_run_state(tick.id, Scheduled(), force=True)
        return tick.id

    for text, start in (("first\n", as_configured), ("second\n", as_added_in_the_ui)):
        site.model.respond = rewriting(text)
        repo.call("repo_create_file", filepath=text.strip(), content=text)
        run = start()
        eventually(lambda run=run: state(client, run).is_completed())

    (pull,) = [p for p in repo.call("repo_list_pull_requests") if "yearly" in p["head"]["ref"]]
    assert read(repo, "note.txt", pull["head"]["ref"]) == "second\n"
    assert read(repo, "second", pull["head"]["ref"]) == "second\n"


@pytest.mark.slow
def test_a_label_that_is_set_again_starts_from_the_mended_base(site, repo):
    site.model.respond = rewriting()
    config = repo.call("repo_create_file", filepath=".gitea/agent.toml", content='setup = "false"')
    (issue := open_issue(repo)).label()
    issue.wait_for("Failed")
    repo.call("repo_delete_file", filepath=".gitea/agent.toml", sha=config["content"]["sha"])
    repo.call("issue_clear_labels", index=issue.number)
    issue.label()
    assert "Pull request: #2" in issue.wait_for("Done", nth=1)


@pytest.mark.slow
def test_nothing_is_pushed_to_a_pull_request_that_was_closed_meanwhile(site, repo):
    pull = open_pull(repo, {"more.txt": "more\n"})

    def closing(request):
        repo.call("repo_edit_pull_request", index=pull.number, state="closed")
        return rewriting()(request)

    site.model.respond = closing
    pull.say(f"@{site.bot} rewrite the note")
    assert "merged or closed" in pull.wait_for("Stopped")
    assert len(repo.call("repo_get_pull_request_commits", index=pull.number)) == 1


@pytest.mark.slow
def test_a_plan_waits_for_approval_even_after_a_stop_and_a_retry(site, repo, client):
    site.model.respond = rewriting()
    issue = open_issue(repo)
    parameters = {"repo": name(repo), "issue": issue.number, "approval": True}
    run = run_deployment("solve/gitea-agent", parameters=parameters, timeout=0).id
    assert "Mend note.txt" in issue.wait_for("Waiting for approval")
    eventually(lambda: state(client, run).is_paused())
    issue.say(f"@{site.bot} stop")
    issue.wait_for("Stopped")
    issue.say(f"@{site.bot} retry")
    eventually(lambda: state(client, run).is_paused())
    assert len(site.model.requests) == 1

    issue.say(f"@{site.bot} go ahead!")

    issue.wait_for("Done")
    assert len(site.model.requests) == 2
    assert len(repo.call("repo_list_pull_requests")) == 1


@pytest.mark.slow
def test_a_comment_stops_a_running_command(site, repo, client):
    site.model.respond = lambda _: {"nodes": [command("nap", "sleep 987")]}
    issue = open_issue(repo, assignees=[site.bot])
    eventually(lambda: "⏳ `nap`" in "".join(issue.statuses()))

    issue.say(f"Please stop, @{site.bot}")

    eventually(lambda: state(client, issue.run_id()).is_cancelled())
    issue.wait_for("Stopped")
    assert not repo.call("repo_list_pull_requests")


@pytest.mark.slow
def test_a_killed_run_is_resumed_without_planning_again_but_not_for_ever(site, repo, client):
    site.model.respond = lambda request: REWRITE if is_planning(request) else Silence()
    issue = open_issue(repo, labels=["agent"])
    for calls in (2, 3):
        eventually(lambda calls=calls: len(site.model.requests) == calls)
        kill_run(site, issue.run_id())

    assert "died 2 time(s)" in issue.wait_for("Failed")
    assert state(client, issue.run_id()).name == "GaveUp"
    assert sum(map(is_planning, site.model.requests)) == 1


@pytest.mark.slow
def test_a_run_gives_up_its_slot_while_the_model_is_away_and_comes_back(site, repo, client):
    busy = Raw(429, {"error": {"message": "Slow down"}}, {"Retry-After": "0"})
    site.model.respond = lambda request: REWRITE if is_planning(request) else busy
    issue = open_issue(repo, labels=["agent"])
    assert re.search(r"(?s)Slow down.*goes on by itself at", issue.wait_for("Waiting"))

    site.model.respond = rewriting()

    issue.wait_for("Done")
    states = {state.name: state for state in client.read_flow_run_states(issue.run_id())}
    assert states["AwaitingRecovery"].is_scheduled()
    assert not {"Failed", "Crashed"} & set(states)
    assert sum(map(is_planning, site.model.requests)) == 1


@pytest.mark.slow
def test_a_run_over_the_daily_budget_waits_for_midnight_without_its_slot(site, repo, client):
    today = datetime.now(UTC).date()
    counter = f"gitea-agent-tokens-{today}-{name(repo).replace('/', ':')}"
    client.create_global_concurrency_limit(
        GlobalConcurrencyLimitCreate(name=counter, limit=10**9, active_slots=DAILY)
    )
    issue, tomorrow = open_issue(repo, labels=["agent"]), today + timedelta(days=1)

    assert f"used up until {tomorrow} 00:00 UTC" in issue.wait_for("Waiting")
    waiting = eventually(lambda: (now := state(client, issue.run_id())).is_scheduled() and now)
    assert waiting.state_details.scheduled_time.date() == tomorrow and not site.model.requests
    [row] = (row for row in listed(client) if row.repo == name(repo))
    assert row.state == "Waiting" and "daily budget" in row.reason


@pytest.mark.slow
def test_a_campaign_waits_with_no_slot_and_opens_the_next_when_one_is_merged(
    site, client, gitea, make_repo
):
    first, second = map(gitea.repo, sorted(make_repo(NOTE, org=site.org) for _ in range(2)))
    site.model.respond = lambda _: {"nodes": [command("new", "echo new > note.txt")]}
    where = {"repos": [name(first), name(second)], "max_open": 1, "look_seconds": 3}

    run = run_deployment("campaign/gitea-agent", parameters={"goal": "Renew", **where}, timeout=0)

    eventually(lambda: state(client, run.id).message == "1 open, 1 waiting.", 200)
    assert not second.call("repo_list_pull_requests")
    merge(first, 1)
    eventually(lambda: second.call("repo_list_pull_requests"), 200)
    second.call("repo_edit_pull_request", index=1, state="closed")
    eventually(lambda: state(client, run.id).is_final(), 200)
    assert state(client, run.id).is_completed() and len(site.model.requests) == 1
    children = client.read_flow_runs(
        flow_run_filter=FlowRunFilter(parent_flow_run_id={"any_": [run.id]})
    )
    assert [bool(child.deployment_id) for child in children] == [True, True]


@pytest.mark.slow
def test_a_trial_puts_each_attempt_on_the_pool(site, client, gitea, make_repo):
    mended_add(repo := gitea.repo(make_repo(SUBTRACTS, org=site.org)))
    site.model.respond = mending
    asked = {"repo": name(repo), "models": "idle,good", "verify": UNITTEST}

    run = run_deployment("trial/gitea-agent", parameters=asked, timeout=0)

    eventually(lambda: state(client, run.id).is_final(), 250)
    assert "`good` leads: it solved 1 of 1" in state(client, run.id).message
    children = client.read_flow_runs(
        flow_run_filter=FlowRunFilter(parent_flow_run_id={"any_": [run.id]})
    )
    assert [bool(child.deployment_id) for child in children] == [True, True]
    assert len(site.model.requests) == 3


def test_each_form_describes_its_fields(client):
    for flow_name in ("solve", "review", "follow-up", "fix-build"):
        schema = client.read_deployment_by_name(f"{flow_name}/gitea-agent").parameter_openapi_schema
        assert all(field.get("description") for field in schema["properties"].values())
        assert "repo" in schema["required"]
        assert "gitea_access_token" not in json.dumps(schema)


# `setup` saves blocks named `default`, so its tests use this module's Prefect server too.
def set_up(gitea, token, **flags):
    setup.main(None, Settings.load({"gitea_url": gitea.url, "gitea_access_token": token} | flags))


def test_setup_saves_the_blocks_and_installs_one_label_and_one_webhook_however_often_it_runs(
    site, repo, gitea_server, capsys
):
    flags = {
        "repo": name(repo),
        "webhook_url": site.url,
        "webhook_secret": SECRET,
        "label": "robot",
    }
    flags |= {"base_url": site.model.url, "model": "saved"}
    with pytest.raises(AgentError, match="--admin-token"):
        set_up(repo, site.token, **flags)
    for _ in range(2):
        set_up(repo, site.token, admin_token=gitea_server.token, **flags)
    with pytest.raises(AgentError, match="refused the token"):
        set_up(repo, "a-wrong-token")

    assert capsys.readouterr().out.count("a test delivery arrived") == 2
    assert [label["name"] for label in repo.call("issue_list_labels")] == ["robot"]
    assert [hook["config"]["url"] for hook in repo.call("repo_list_hooks")] == [
        f"{site.url}/webhook"
    ]
    assert GiteaCredentials.load("default").token.get_secret_value() == site.token
    assert LLM.load("default").model == "saved"
    assert webhook_secret(Settings()) == SECRET


@pytest.mark.slow
def test_setup_tests_an_organisations_webhook_before_anything_serves(
    client, gitea, gitea_server, make_repo, capsys
):
    gitea.call("org_create", username=(org := unique("org")))
    repo = gitea.repo(make_repo(org=org))
    set_up(gitea, gitea_server.token, org=org, webhook_url=f"http://127.0.0.1:{free_port()}")
    assert "a test delivery arrived" in capsys.readouterr().out
    assert (len(gitea.call("org_list_hooks", org=org)), repo.call("repo_list_hooks")) == (1, [])


@pytest.mark.slow
def test_setup_explains_allowed_host_list_when_the_delivery_fails(site, client, tmp_path):
    with (
        local_gitea(tmp_path, config={"webhook": {"ALLOWED_HOST_LIST": "external"}}) as server,
        Gitea(server.url, server.token) as gitea,
    ):
        repo = gitea.call("create_current_user_repo", name="r", auto_init=True)["full_name"]
        with pytest.raises(AgentError, match="ALLOWED_HOST_LIST"):
            set_up(gitea, server.token, repo=repo, webhook_url=site.url, webhook_secret=SECRET)
