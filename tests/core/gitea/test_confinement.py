import pytest

from prefect_gitea import Gitea
from prefect_gitea.deployments.local.programs import free_port
from prefect_gitea.errors import DeniedError
from prefect_gitea.gitea.catalogue import catalogue

confined = Gitea(f"http://127.0.0.1:{free_port()}", "", retries=0).confined_to("acme/api")
PULL = {"base": "main", "title": "x"}


@pytest.mark.parametrize(
    ("action", "arguments"),
    [
        ("repo_get", {"repo": "other"}),
        ("repo_get", {"Owner": "other"}),
        ("repo_get", {"repo": "other/api"}),
        ("repo_get_by_id", {"id": 1}),
        ("repo_search", {}),
        ("issue_search_issues", {}),
        ("user_get_current", {}),
        ("admin_adopt_repository", {}),
        ("generate_repo", {}),
        ("create_fork", {}),
        ("repo_transfer", {"new_owner": "x"}),
        ("repo_add_push_mirror", {}),
        ("repo_delete", {}),
        ("repo_edit", {"default_branch": "x"}),
        ("issue_create_issue_dependencies", {"index": 1, "other_index": 1, "other_repo": "x"}),
        ("repo_create_pull_request", {"head": "other:main", **PULL}),
        ("repo_create_pull_request", {"head": "acme/fork:main", **PULL}),
        ("repo_compare_diff", {"basehead": "main...other:main"}),
        ("repo_merge_pull_request", {}),
        ("repoMergePullRequest", {}),
        ("repo_create_pull_review", {"index": 1, "EVENT": "APPROVED"}),
        ("repo_create_pull_review", {"index": 1, "event": "approved"}),
        ("repo_submit_pull_review", {"index": 1, "id": 1, "event": "APPROVED"}),
        ("repo_un_dismiss_pull_review", {}),
        ("repo_update_pull_request", {}),
        ("repo_change_files", {}),
        ("repo_delete_file", {}),
        ("repo_apply_diff_patch", {}),
        ("repo_rename_branch", {}),
        ("repo_merge_upstream", {}),
        ("repo_edit_git_hook", {}),
    ],
)
def test_a_run_on_one_repository_is_denied(action, arguments):
    with pytest.raises(DeniedError, match="a run on acme/api never"):
        confined.check(action, arguments)


def test_no_view_of_a_confined_client_is_wider():
    for reach in (
        lambda: confined.repo("acme/other").check("repo_get", {}),
        lambda: confined.confined_to("acme/other"),
        lambda: confined.clone_url("acme/other"),
    ):
        with pytest.raises(DeniedError):
            reach()
    assert all(
        a.group.split(".")[0] == "repo" for a in catalogue().values() if confined.permits(a.name)
    )


def test_its_own_work_is_done_in_any_letter_case(gitea, make_repo):
    name = make_repo()
    run = gitea.confined_to(name)
    run.call("repo_create_branch", repo=name.upper(), new_branch_name="x")
    number = run.call("repo_create_pull_request", head="root:x", **PULL)["number"]
    review = run.call("repo_create_pull_review", index=number, event="COMMENT", body="Fine")
    assert review["state"] == "COMMENT"
    assert (
        run.call("repo_get_file_contents_post", files=["README.md"])[0]["content"] == "# Sample\n"
    )


def test_a_redirect_does_not_lead_it_to_another_repository(gitea, make_repo):
    old = make_repo({})
    new = gitea.repo(old).edit(name=f"{old.split('/')[1]}-2")["full_name"]
    with pytest.raises(DeniedError, match=f"has moved to {new}"):
        gitea.confined_to(old).call("issue_create_issue", title="x")
    assert gitea.repo(new).issues.list() == []


def test_it_follows_the_repository_that_it_has_read_to_a_new_name_and_no_other(gitea, make_repo):
    name = make_repo({})
    (run := gitea.confined_to(name)).call("repo_get")
    short = name.split("/")[1]
    new = gitea.repo(name).edit(name=f"{short}-2")["full_name"]
    run.call("issue_create_issue", title="x")
    assert len(gitea.repo(new).issues.list()) == 1

    other = gitea.repo(make_repo({}))
    other.edit(name=short)
    other.edit(name=f"{short}-3")
    with pytest.raises(DeniedError, match=f"has moved to {name}-3"):
        run.call("issue_create_issue", title="y")
