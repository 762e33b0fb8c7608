"""Runs on a repository that is renamed meanwhile, or that takes no pull requests."""

import pytest

from tests.support.gitea import unique
from tests.support.runs import BUGS, CHECK, fixing, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect", "gitea_env")]


def test_a_run_goes_on_when_its_repository_is_renamed(gitea, make_repo, model):
    repo, new = gitea.repo(old := make_repo(BUGS)), unique("renamed")
    number = repo.call("issue_create_issue", title="Bad sums")["number"]

    def rename_and_fix(request):
        repo.call("repo_edit", name=new)
        return fixing(request)

    model.respond = rename_and_fix
    result = run(None, repo=old, issue=number, verify=CHECK, concurrency=1)

    assert (result.errors, result.verified) == ([], True)
    [pull] = repo.call("repo_list_pull_requests")
    assert (pull["base"]["repo"]["name"], pull["title"]) == (new, "Fix both helpers")


@pytest.mark.parametrize("branch", [None, "work"])
def test_pull_requests_that_are_switched_off_are_named_before_any_model_call(
    gitea, make_repo, model, branch
):
    gitea.repo(repo := make_repo(BUGS)).call("repo_edit", has_pull_requests=False)
    [error] = run("Fix both", repo=repo, git_branch=branch).errors
    assert f"Pull requests are switched off in {repo}" in error and model.requests == []
