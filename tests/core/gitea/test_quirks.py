"""Where Gitea itself would give a plausible but wrong answer."""

import sqlite3
from contextlib import closing

import pytest

from prefect_gitea import ArgumentError, GiteaError
from prefect_gitea.gitea.catalogue import catalogue
from tests.support.gitea import unique


@pytest.fixture(scope="module")
def repo(gitea, make_repo):
    return gitea.repo(make_repo({"a.txt": "a\n"}))


def repeat(server, table, row, times, counter=None):
    """Copy a row in Gitea's database, since the API takes a minute to make a thousand issues."""
    with closing(sqlite3.connect(server.database, timeout=20)) as database, database:
        names = [f'"{column[1]}"' for column in database.execute(f"pragma table_info({table})")][1:]
        values = [f"{name} + :n" if name == f'"{counter}"' else name for name in names]
        database.executemany(
            f"insert into {table} ({', '.join(names)}) "
            f"select {', '.join(values)} from {table} where id = {row}",
            [{"n": number + 1} for number in range(times)],
        )


@pytest.mark.slow
def test_a_thousand_issues_come_back_once_each(gitea, gitea_server, make_repo):
    repo = gitea.repo(make_repo({}))
    repeat(gitea_server, "issue", repo.issues.create(title="One")["id"], 1000, counter="index")
    newest = repo.issue(1001)
    newest.issues.edit(state="closed")
    issues = repo.each("issue_list_issues")
    first = next(issues)
    newest.issues.edit(state="open")  # This pushes the end of each page on to the next.
    assert sorted(issue["number"] for issue in [first, *issues]) == list(range(1, 1001))
    assert len(repo.call("issue_list_issues", limit=500)) == 50


def test_lists_that_ignore_paging_come_back_whole_and_once(repo, gitea_server):
    issue = repo.issue(repo.issues.create(title="Long")["number"])
    repeat(gitea_server, "comment", issue.issues.comments.create(body="Again")["id"], 59)
    for items in (issue.issues.comments.list(), issue.issues.timeline()):
        assert len(items) == len({item["id"] for item in items}) == 60
    assert len(issue.issues.timeline(limit=2)) == 2
    assert issue.issues.timeline(page=9) == []


def test_tags_on_one_commit_are_not_taken_for_repeats(repo):
    for name in "xy":
        repo.tags.create(tag_name=name)
    assert {tag["name"] for tag in repo.tags.list()} == {"x", "y"}


def test_deleting_the_branch_dot_dot_leaves_the_repository(repo):
    with pytest.raises(ArgumentError):
        repo.branches.delete(branch="..")
    assert not repo.get()["empty"]


def test_deleting_a_branch_that_does_not_exist_fails(repo):
    with pytest.raises(GiteaError, match="404"):
        repo.branches.delete(branch="none")


def test_an_empty_repository_has_empty_lists_and_otherwise_says_so(gitea, make_repo):
    empty = gitea.repo(make_repo({}))
    assert empty.branches.list() == empty.commits.list() == empty.files.list() == []
    assert empty.wiki.list() == empty.pulls.list() == empty.tags.list() == []
    for read in (lambda: empty.files.read(filepath="a"), lambda: empty.git.trees(sha="main")):
        with pytest.raises(GiteaError, match="is empty"):
            read()


def test_an_unknown_ref_does_not_give_the_default_branchs_file(repo):
    repo.branches.create(new_branch_name="a/b")
    assert repo.files.read(filepath="a.txt", ref="a/b") == "a\n"
    for read in (repo.files.read, repo.files.read_lfs, repo.files.get):
        with pytest.raises(GiteaError, match="none"):
            read(filepath="a.txt", ref="none")


def test_the_issue_list_holds_pull_requests_only_when_asked(repo):
    repo.branches.create(new_branch_name="same")
    number = repo.pulls.create(head="same", base="main", title="No diff")["number"]
    assert number not in [issue["number"] for issue in repo.issues.list()]
    assert number in [issue["number"] for issue in repo.issues.list(type="all")]
    with pytest.raises(GiteaError, match="already exists") as duplicate:
        repo.pulls.create(head="same", base="main", title="Again")
    assert duplicate.value.status == 409
    with pytest.raises(GiteaError, match="own pull"):
        repo.pulls.reviews.create(index=number, event="APPROVED")


def test_labels_go_by_name_or_id_and_an_unknown_one_is_an_error(gitea, make_repo):
    org = gitea.orgs.create(username=unique("org"))["username"]
    repo = gitea.repo(make_repo({}, org=org))
    bug = repo.labels.create(name="bug", color="#ff0000")["id"]
    gitea.orgs.labels.create(org=org, name="shared", color="#00ff00")
    issue = repo.issues.create(title="Labelled", labels=[bug, "shared"])
    assert {label["name"] for label in issue["labels"]} == {"bug", "shared"}
    for unknown in ("bgu", 10**9):
        with pytest.raises(GiteaError, match="The labels are bug, shared"):
            repo.issues.create(title="Never", labels=[unknown])
    repo.issues.create(title="Plain")
    for label in ("bug", "shared", "shared, bug"):
        assert [each["title"] for each in repo.issues.list(labels=label)] == ["Labelled"]
    assert len(repo.call("issue_list_issues", labels="shared", limit=1)) == 1
    assert gitea.repos.search_issues(owner=org, labels="bgu") == []
    with pytest.raises(GiteaError, match="no label 'bgu'"):
        repo.issues.list(labels="bgu")
    with pytest.raises(GiteaError, match="no milestone '9'"):
        repo.issues.list(milestones="9")


@pytest.mark.slow
def test_a_lasting_cause_of_try_again_is_named(repo):
    sha = repo.files.get(filepath="a.txt")["sha"]
    repo.files.create(filepath="b.txt", content="theirs", new_branch="clash")
    repo.files.create(filepath="b.txt", content=sha)
    number = repo.pulls.create(head="clash", base="main", title="Clash")["number"]
    with pytest.raises(GiteaError, match="conflicts"):
        repo.pulls.merge(index=number, do="merge")


def test_the_combined_status_covers_every_page(repo):
    sha = repo.branches.get(branch="main")["commit"]["id"]
    assert repo.commits.status(ref=sha)["statuses"] == repo.commits.statuses(ref=sha) == []
    for number in range(52):
        repo.statuses.create(sha=sha, context=str(number), state="success" if number else "failure")
    combined = repo.commits.status(ref=sha)
    assert (combined["state"], len(combined["statuses"])) == ("failure", 52)


def test_a_hook_is_active_and_keeps_every_event_that_the_schema_offers(gitea, make_repo):
    hooks = gitea.repo(make_repo({})).hooks
    config = {"url": gitea.web_url("api", "healthz"), "content_type": "json"}
    for event in catalogue()["repo_create_hook"].parameters["properties"]["events"]["items"][
        "enum"
    ]:
        hook = hooks.create(type="gitea", config=config, events=[event])
        assert hook["active"]
        assert any(kept.startswith(event.removesuffix("_only")) for kept in hook["events"]), event
