"""What a sweep of a real Gitea finds, and how many requests that takes."""

from datetime import UTC, datetime, timedelta

import pytest

from prefect_gitea import AgentError, Gitea
from prefect_gitea.settings import Settings
from prefect_gitea.triggers.install import Place, install_label
from prefect_gitea.triggers.sweep import Sweep
from tests.support.forge import eventually, open_issue, open_pull
from tests.support.gitea import unique
from tests.support.gitea_proxy import gitea_proxy

YESTERDAY = datetime.now(UTC) - timedelta(days=1)
TOMORROW = datetime.now(UTC) + timedelta(days=1)


@pytest.fixture
def login():
    return unique("sweeper")


@pytest.fixture
def proxy(gitea):
    with gitea_proxy(gitea.url) as proxy:
        yield proxy


@pytest.fixture
def mine(gitea_server, proxy, login):
    with Gitea(proxy.url, gitea_server.add_user(login)) as client:
        yield client


@pytest.fixture
def join(gitea, make_repo, mine, login):
    def join(**options):
        repo = gitea.repo(name := make_repo(private=True, **options))
        repo.collaborators.add(collaborator=login, permission="write")
        install_label(gitea, Place(name), "agent")
        return name, repo

    return join


@pytest.fixture
def sweep(mine, login):
    return Sweep(mine, login, Settings())


def swept(sweep, since=YESTERDAY):
    seen = []
    assert sweep.run(since, seen.append) == []
    return [ref.number for ref in seen]


def test_an_old_thread_counts_only_if_it_is_handed_over(sweep, join, login):
    _, repo = join()
    for fields in ({"labels": ["agent"]}, {}, {"assignees": [login]}):
        open_issue(repo, **fields)
    assert swept(sweep, TOMORROW) == [1, 3]
    open_issue(join()[1], labels=["agent"])
    assert swept(sweep, TOMORROW) == [1]


@pytest.mark.slow
def test_an_idle_sweep_reads_no_thread_and_misses_no_later_change(sweep, join, mine, proxy):
    name, repo = join()
    quiet, closed = open_issue(repo), open_issue(repo)
    pull = open_pull(mine.repo(name), {"a.txt": "a\n"}, "agent/work")
    assert swept(sweep) == [1, 2, 3]
    quiet.say("In the same second, as a rule")
    assert 1 in swept(sweep)
    eventually(lambda: not swept(sweep) and not swept(sweep))

    proxy.requests.clear()
    assert swept(sweep) == []
    assert len(proxy.requests) == 4  # The repositories and their end, the search, the checks.

    repo.call("repo_create_status", sha=pull.head(), context="ci", state="failure")
    assert (swept(sweep), swept(sweep)) == ([pull.number], [])
    repo.call("issue_edit_issue", index=closed.number, state="closed")
    assert swept(sweep) == [closed.number]


def test_a_thread_stays_due_until_it_has_been_dispatched_and_holds_up_no_other(sweep, join):
    def fail(ref):
        raise AgentError("Gitea is down") if ref.number == 1 else KeyError("user")

    name, repo = join()
    for _ in range(3):
        open_issue(repo, labels=["agent"])
    unforeseen = [f"{name}#{number}: KeyError('user')" for number in (2, 3)]
    assert sweep.run(TOMORROW, fail) == [f"{name}#1: Gitea is down", *unforeseen]
    assert (swept(sweep, TOMORROW), swept(sweep, TOMORROW)) == ([1, 2, 3], [])


def test_many_owners_are_searched_at_once(sweep, join, gitea, proxy, monkeypatch):
    monkeypatch.setattr("prefect_gitea.triggers.sweep.MOST_OWNERS", 0)
    gitea.call("org_create", username=(org := unique("org")), visibility="private")
    _, repo = join(org=org)
    assert swept(sweep) == []
    open_issue(repo)
    assert swept(sweep) == [1]
    assert not any("owner=" in path for _, path in proxy.requests)
