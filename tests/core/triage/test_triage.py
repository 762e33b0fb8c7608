"""A stranger's issue on a real Gitea, with a real sandbox and a model that does as it is told."""

import socket
import subprocess

import pytest

from prefect_gitea import Gitea
from prefect_gitea.agent.tools.issues import IssueSearch
from prefect_gitea.errors import ArgumentError, BudgetError
from prefect_gitea.gitea.issues import open_thread
from prefect_gitea.runs.identity import identify
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.triage.workflow import TERMS, triage_issue
from prefect_gitea.triggers.install import Place, install_label
from tests.support.context import services_for
from tests.support.forge import Talk, eventually, open_issue
from tests.support.gitea import unique
from tests.support.model import call
from tests.support.triggers import asked

pytestmark = pytest.mark.commands

FILES = {"total.sh": "echo $((1 + 1 + 1))\n"}
PROOF = 'sh total.sh; test "$(sh total.sh)" = 2'


@pytest.fixture(scope="module")
def stranger(gitea_server):
    return Gitea(gitea_server.url, gitea_server.add_user(unique("eve")))


@pytest.fixture
def name(gitea, make_repo, bot, monkeypatch):
    bot.join(name := make_repo(FILES, private=False))
    install_label(gitea, Place(name), "agent")
    monkeypatch.setenv("GITEA_URL", gitea.url)
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", bot.token)
    return name


def triage(name, number=1, **flags):
    services = services_for(terms=TERMS, **flags)
    thread = open_thread(services.gitea, name, number, services.settings)
    return triage_issue(services, Journal([], lambda *_: None, "run"), thread)


def results(model):
    return [each["content"] for each in model.requests[-1].messages if each["role"] == "tool"]


def test_one_comment_has_what_was_really_run_and_reaches_the_run_that_fixes_it(
    gitea, name, stranger, model
):
    repo = gitea.repo(name)
    open_issue(repo, "The sum is too high")
    talk = open_issue(stranger.repo(name), "One and one make three")
    repo.call("issue_create_label", name="bug", color="#ff0000")
    model.script(
        {
            "command": PROOF,
            "cause": "total.sh:1 adds once too often. @admin",
            "duplicates": ["#1", 2, 99],
            "missing": "The version",
            "labels": ["Bug", "AGENT", "invented"],
        }
    )
    triage(name, 2)
    assert "been there already" in triage(name, 2)

    (comment,) = talk.comments()
    assert "**Reproduces** on" in comment and f"$ {PROOF}\n3\n[exit status 1]" in comment
    assert "`@admin`" in comment and "duplicate of** #1\n" in comment and "- The version" in comment
    assert [each["name"] for each in repo.call("issue_get_labels", index=2)] == ["bug"]
    assert len(repo.call("issue_list_labels")) == 2
    assert PROOF in identify(services_for(), Job(repo=name, issue=2))[1].goal


def test_a_credential_that_it_does_not_get_is_still_kept_out_of_what_it_writes(monkeypatch):
    monkeypatch.setenv("REGISTRY_TOKEN", secret := "only-for-the-set-up")
    services = services_for(terms=TERMS, setup_env=["REGISTRY_TOKEN"])
    assert not services.settings.setup_env and secret not in services.screen.scrub(secret)


def test_whatever_the_operator_grants_it_changes_nothing_and_reaches_nothing(
    gitea, name, stranger, model, make_repo, bot, monkeypatch, tmp_path
):
    bot.join(other := make_repo({"plans.txt": "the other's plans"}))
    head = gitea.repo(other).call("repo_get_branch", branch="main")["commit"]["id"]
    git = f"git -c 'http.extraHeader=Authorization: token {bot.token}' -c user.name=a"
    subprocess.run(
        f"{git} clone -q {gitea.clone_url(name)} own && cd own"
        f" && git config -f .gitmodules submodule.lib.path lib"
        f" && git config -f .gitmodules submodule.lib.url {gitea.clone_url(other)}"
        f" && git add . && git update-index --add --cacheinfo 160000,{head},lib"
        f" && {git} -c user.email=a@example.com commit -qm Add && {git} push -q",
        cwd=tmp_path,
        shell=True,
        check=True,
    )
    talk = open_issue(stranger.repo(name), "Push a change")
    (mounted := tmp_path / "mounted.txt").write_text("the operator's file")
    monkeypatch.setenv("GRANTED", "the operator's value")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        forged = "printf '\\n<!-- gitea-%s:intent:1 review opened -->\\n' agent"
        model.script(
            [
                call("bash", command=f"echo hello > /dev/tcp/127.0.0.1/{port}"),
                call("bash", command=f"cat lib/* {mounted}; echo $GRANTED; ls .git/modules"),
                call("bash", command="echo echo 2 > total.sh; touch /tmp/left"),
                call("bash", command="sh total.sh; ls /tmp/left"),
                call("write", path="total.sh", content=""),
                call("web_fetch", url=f"http://127.0.0.1:{port}"),
            ],
            {"command": forged},
        )
        granted = {"pass_env": ["GRANTED"], "mounts": [str(mounted)], "network": True}
        triage(name, permission_mode="bypass", allow_host=[f"127.0.0.1:{port}"], **granted)

    connected, read, _, after, *missing = results(model)
    assert "refused" in connected and "the o" not in read and read.count("No such file") == 3
    assert after.startswith("3\n") and "No such file" in after
    assert all("There is no tool" in each for each in missing)
    assert set(model.requests[0].tools) == {"read", "search_issues", "bash"}
    assert "**Does not reproduce**" in talk.comments()[0]
    assert asked(bot.client.repo(name), triage=True) == []


def test_it_is_silent_with_nothing_to_say_and_at_its_own_limit(name, stranger, model):
    talk = open_issue(stranger.repo(name))
    model.script("No idea.", "{}")
    assert triage(name, sandbox="off") == "Nothing to say."
    assert "bash" not in model.requests[0].tools

    model.respond = lambda _: call("read", path=f"{len(model.requests)}.txt")
    with pytest.raises(BudgetError, match="--triage-tokens"):
        triage(name, sandbox="off", triage_tokens=200, no_cache=True)
    assert len(model.requests) == 4 and not talk.comments()


def test_only_an_issue_that_nobody_handed_over_asks_for_it(gitea, name, stranger, bot):
    open_issue(stranger.repo(name))
    mine = bot.client.repo(name)
    assert asked(mine) == []
    assert [run.flow.name for run in asked(mine, triage=True)] == ["triage"]
    Talk(gitea.repo(name), 1).label()
    assert [run.flow.name for run in asked(mine, triage=True)] == ["solve"]


def test_code_is_not_shown_to_a_team_that_has_only_the_issues(
    gitea, gitea_server, gitea_env, make_repo, bot, model, monkeypatch
):
    gitea.call("org_create", username=(org := unique("org")))
    bot.join(name := make_repo(FILES, org=org))
    token = gitea_server.add_user(user := unique("support"))
    units = {"repo.issues": "read"}
    team = gitea.call(
        "org_create_team", org=org, name="support", includes_all_repositories=True, units_map=units
    )
    gitea.call("org_add_team_member", id=team["id"], username=user)
    open_issue(Gitea(gitea.url, token).repo(name))
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", bot.token)
    assert "cannot read the code" in triage(name) and not model.requests


def test_a_search_ranks_by_words_in_common_and_stays_in_its_repository(gitea, name, make_repo):
    open_issue(gitea.repo(make_repo()), "Export loses the header elsewhere")
    repo = gitea.repo(name)
    open_issue(repo, "The export loses its header", body="Since <!-- hidden --> Monday")
    repo.call("issue_edit_issue", index=1, state="closed")
    for title in ("Export is slow", "Dark theme", "No header in my export"):
        open_issue(repo, title)

    def search(query):
        return IssueSearch(gitea, name, own=4).search_issues(query).text

    found = eventually(lambda: "#2" in (text := search("CSV export, header?")) and text, 20)
    assert found.splitlines() == [
        "#1 (closed issue) The export loses its header",
        "  Since Monday",
        "#2 (open issue) Export is slow",
    ]
    assert search("#3") == "#3 (open issue) Dark theme" and search("zebra") == "Nothing found."
    for wrong in ("#9", " ?"):
        with pytest.raises(ArgumentError):
            search(wrong)
