import json

import pytest

from prefect_gitea import ArgumentError, Gitea, GiteaError
from prefect_gitea.cli.app import main
from prefect_gitea.errors import DeniedError, PlanError
from prefect_gitea.gitea.issues import find_open
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.nodes.kinds import admit
from prefect_gitea.triggers.build import describe_failure, failed_checks
from tests.support.context import opened
from tests.support.forge import WORKFLOW, commit, eventually, fail_job, open_pull
from tests.support.other_servers import Forgejo, Imitation, NewerGitea, serving
from tests.support.runs import plan


@pytest.fixture(scope="module")
def name(make_repo, gitea):
    """A repository with one pull request, into main."""
    open_pull(gitea.repo(name := make_repo()), {"a.txt": "a\n"})
    gitea.repo(name).branches.create(new_branch_name="release")
    return name


@pytest.fixture
def newer(gitea_env, monkeypatch):
    with serving(NewerGitea(gitea_env)) as server:
        monkeypatch.setenv("GITEA_URL", server.url)
        yield server


def client(server):
    return Gitea(server.url, server.server.token)


def test_a_description_is_read_once_for_each_version(newer, name):
    for newer.version in ("1.27.1", "1.27.1", "1.27.2", "1.25.5"):
        client(newer).repo(name).get()
    assert [path for path, _ in newer.requests].count("/swagger.v1.json") == 2


@pytest.mark.parametrize("description", [None, "<html>", {"paths": {}}, {"paths": {"/a": 1}}])
def test_without_a_usable_description_the_shipped_one_applies(gitea_server, name, description):
    with serving(Imitation(gitea_server)) as server:
        server.description = description
        assert client(server).repo(name).get()["full_name"] == name


def test_new_operations_are_actions_and_a_missing_one_names_the_version(newer, name, capsys):
    assert main(["actions", "--json"]) == 0
    listed = {each["name"]: each for each in json.loads(capsys.readouterr().out)}
    assert (listed["rerun_workflow_run"]["tier"], listed["get_latest"]["tier"]) == (
        "escalation",
        "safe",
    )
    assert "version" in listed["delete_package"]["parameters"]["required"]
    assert "get_node_info" not in listed and "delete_package_2" in listed

    rerun = ["action", "rerun_workflow_run", "--repo", name, "--args", '{"run": 41}']
    assert main([*rerun, "--permission-mode", "ci"]) == 1
    assert main([*rerun, "--permission-mode", "ci", "--allow", "rerun_workflow_run"]) == 0
    with pytest.raises(GiteaError, match=r"of version 1\.27\.1, has no action get_node_info"):
        client(newer).server.node_info()
    with pytest.raises(ArgumentError, match="Did you mean rerun_workflow_run"):
        client(newer).call("rerun_workflow_runs")


def test_a_run_on_one_repository_makes_no_write_that_it_does_not_know(newer, name):
    repo = client(newer).confined_to(name)
    assert repo.call("get_latest", run=41) == {"id": 41}
    with pytest.raises(DeniedError, match="does not know"):
        repo.call("rerun_workflow_run", run=41)
    with pytest.raises(DeniedError, match="with content_version"):
        repo.issues.edit(index=1, content_version=0)
    assert client(newer).repo(name).issues.edit(index=1, content_version=0)["number"] == 1


def test_a_plan_is_judged_by_the_servers_actions(newer, name):
    def calling(action, **arguments):
        return plan({"id": "a", "kind": "gitea", "action": action, "arguments": arguments})

    with opened(Job("Look", name)) as run:
        assert admit(run, calling("get_latest", run=41), run.services.policy) == set()
        with pytest.raises(PlanError, match=r"1\.27\.1"):
            admit(run, calling("get_node_info"), run.services.policy)


def test_a_released_argument_travels_under_the_servers_name(newer, name):
    with pytest.raises(GiteaError, match="404"):
        client(newer).repo(name).pulls.merge(index=99, Do="squash")
    assert (f"/api/v1/repos/{name}/pulls/99/merge", b'{"do": "squash"}') in newer.requests


@pytest.mark.parametrize("described", [True, False])
def test_forgejo_finds_a_pull_request_by_its_base(gitea_server, name, described):
    with serving(Forgejo(gitea_server)) as server:
        server.description = described and server.description
        repo = client(server).repo(name)
        assert (repo.pulls.list(base_branch="release") == []) is described
        assert find_open(repo, "release", "work") is None
        assert find_open(repo, "main", "work")["number"] == 1


def test_a_bot_gets_a_failed_jobs_log_from_the_list_of_jobs(gitea_server, gitea, bot, make_repo):
    bot.join(name := make_repo())
    head = commit(gitea.repo(name), {".gitea/workflows/ci.yml": WORKFLOW}, new_branch="built")
    fail_job(gitea.repo(name), "error: the needle")
    checks = eventually(lambda: failed_checks(gitea.repo(name), head))
    for kind in (Forgejo, NewerGitea):
        with serving(kind(gitea_server)) as server:
            repo = Gitea(server.url, bot.token).repo(name)
            assert "\nerror: the needle\n" in describe_failure(repo, head, checks, None)
        assert not any(path.rpartition("/jobs/")[2].isdigit() for path, _ in server.requests)
