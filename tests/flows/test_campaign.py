import json
import re
import subprocess

import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter

from prefect_gitea import Options, RunError, campaign
from tests.support.forge import commit, eventually, merge
from tests.support.gitea import unique
from tests.support.model import Silence
from tests.support.runs import AGENT, command, edit, is_planning, plan, whole

pytestmark = pytest.mark.usefixtures("prefect", "gitea_env")
OLD = {"Dockerfile": "FROM base:1\n"}
SED = command("sed", "sed -i s/base:1/base:2/ Dockerfile")
BY_COMMAND = {"title": "Use base 2", "summary": "The tag is in one line.", "nodes": [SED]}
BY_EDIT = {"title": "Use base 2", "nodes": [edit("Dockerfile")]}
CHECK = "grep -q base:2 Dockerfile"


def run(goal, repos, **given):
    options = {name: given.pop(name) for name in list(given) if name in Options.model_fields}
    try:
        result = campaign(goal, repos, options=Options(no_cache=True, **options), **given)
    except RunError as error:
        result = error.result
    by_name = {each.repo: each.status for each in result.repos}
    return result, [by_name.get(name) for name in repos]


def pulls(gitea, repo):
    return gitea.repo(repo).call("repo_list_pull_requests", state="all")


@pytest.fixture
def make_repos(gitea, make_repo):
    """Makes repositories that a campaign takes in this order."""

    def make(*contents):
        prefix, names = unique("svc"), []
        for number, files in enumerate(contents):
            renamed = gitea.repo(make_repo(files)).call("repo_edit", name=f"{prefix}-{number}")
            names.append(renamed["full_name"])
        return names

    return make


@pytest.mark.slow
def test_a_killed_campaign_ends_with_one_pull_request_each_and_no_repeated_call(
    gitea, make_repos, model
):
    odd = {"Dockerfile": "FROM base:one\n"}
    repos = make_repos(OLD, OLD, odd, OLD, {"README.md": "No image.\n"})
    model.script(BY_COMMAND, BY_EDIT, Silence(), whole("FROM base:2\n"))
    argv = [AGENT, "campaign", unique("Move"), "--repos", ",".join(repos), "--at-once", "1", "--ci"]
    argv += ["--only-if", "test -f Dockerfile", "--verify", CHECK, "--dashboard", repos[4]]
    with subprocess.Popen([*argv, "--no-cache"]) as process:
        eventually(lambda: len(model.requests) == 3 or process.poll() is not None, 200)
        process.kill()
    assert [len(pulls(gitea, repo)) for repo in repos] == [1, 1, 0, 0, 0]

    result = json.loads(subprocess.run([*argv, "--no-cache"], capture_output=True).stdout)

    assert result["errors"] == []
    assert [each["status"] for each in result["repos"]] == ["open"] * 4 + ["skipped"]
    found = [[pull["html_url"] for pull in pulls(gitea, repo)] for repo in repos]
    assert found == [*([each["pull_request_url"]] for each in result["repos"][:4]), []]
    # The third call was never answered, so it alone is made again.
    assert [is_planning(each) for each in model.requests] == [True, True, False, False]
    assert (result["model_calls"], result["input_tokens"]) == (3, 300)
    first, second = (each.text for each in model.requests[:2])
    assert 'only "command" nodes' in first
    assert "+FROM base:2" in second and "The tag is in one line." in second
    [issue] = gitea.repo(repos[4]).call("issue_list_issues")
    assert "4 open, 1 skipped" in issue["body"]
    assert re.search(r"\nAs of [\d :-]+ UTC\. To refresh this, start the campaign", issue["body"])
    with get_client(sync_client=True) as client:
        own = {"any_": [result["flow_run_id"]]}
        children = client.read_flow_runs(flow_run_filter=FlowRunFilter(parent_flow_run_id=own))
        [artifact] = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id=own))
    assert sorted(child.name.partition(":")[0] for child in children) == repos[2:4]
    assert artifact.data in issue["body"]


@pytest.mark.slow
def test_the_same_call_retries_updates_opens_more_and_respects_a_closed_one(
    gitea, make_repos, model
):
    repos = lib, broken, closed, user = make_repos(OLD, {"README.md": "Empty.\n"}, OLD, OLD)
    given = {"plan": plan(SED), "max_open": 2, "after": {user: lib}, "attempts": 1, "replans": 0}
    goal = unique("Move")

    result, states = run(goal, repos, **given)
    assert states == ["open", "failed", "open", "waiting"]
    assert [error.partition(":")[0] for error in result.errors] == [broken]

    commit(gitea.repo(broken), OLD, branch="main")
    gitea.repo(closed).call("repo_edit_pull_request", index=1, state="closed")
    gitea.repo(closed).call("repo_delete_branch", branch=pulls(gitea, closed)[0]["head"]["label"])
    commit(gitea.repo(lib), {"Dockerfile": "FROM base:1 AS build\n"}, "update", branch="main")
    eventually(lambda: not pulls(gitea, lib)[0]["mergeable"])
    model.script({"nodes": [command("both", "echo FROM base:2 AS build > Dockerfile")]})
    result, states = run(goal, repos, **given)
    assert (result.errors, states) == ([], ["open", "open", "closed", "waiting"])

    merge(gitea.repo(lib), 1)
    result, states = run(goal, repos, fresh=True, **given)
    assert (result.errors, states) == ([], ["merged", "open", "closed", "open"])
    assert [len(pulls(gitea, repo)) for repo in repos] == [1] * 4


def test_a_dry_run_shows_diffs_within_the_tokens_and_changes_nothing(gitea, make_repos, model):
    repos = make_repos(OLD, OLD)
    model.script(BY_EDIT, whole("FROM base:2\n"), BY_EDIT)

    result, states = run(
        unique("Move"), repos, dry_run=True, max_tokens_total=300, dashboard=repos[0]
    )

    assert (states, len(model.requests)) == (["previewed", "failed"], 3)
    assert "+FROM base:2" in result.repos[0].diff
    assert "Raise --max-tokens-total" in result.errors[0]
    for repo in map(gitea.repo, repos):
        assert len(repo.call("repo_list_branches")) == 1
        assert not repo.call("issue_list_issues", type="all")
