"""Passing faults are waited out, lasting ones are not, and no write is made twice."""

import errno
import threading

import pytest

from prefect_gitea import Gitea, GiteaError
from prefect_gitea.errors import AgentError, GitError, ModelError, StoppedError, unforeseen
from prefect_gitea.gitea.issues import comment_once
from prefect_gitea.llm.adapter import EndpointModel
from prefect_gitea.llm.messages import Message, Request
from prefect_gitea.retry import LONGEST_PAUSE, RetryPolicy, with_retries
from prefect_gitea.workspace.git import Git
from tests.support.gitea_proxy import DROP, LATE_502, gitea_proxy
from tests.support.model import Raw


class NoSleep(threading.Event):
    """A run's stop signal that notes each pause in place of making it."""

    def __init__(self):
        super().__init__()
        self.pauses = []

    def wait(self, timeout=None):
        self.pauses.append(timeout)
        return self.is_set()


@pytest.fixture
def stop():
    with RetryPolicy(120, stop := NoSleep()).active():
        yield stop


@pytest.fixture
def proxy(gitea_server):
    with gitea_proxy(gitea_server.url) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def name(make_repo):
    return make_repo()


@pytest.fixture
def repo(proxy, gitea_server, name):
    (gitea := Gitea(proxy.url, gitea_server.token)).user.get()  # It asks for the version first.
    proxy.requests.clear()
    return gitea.repo(name)


def away():
    raise AgentError("Away.").as_passing()


def test_pauses_grow_to_a_ceiling_and_the_wait_is_announced_once():
    stop, said = NoSleep(), []
    with RetryPolicy(120, stop, said.append).active():
        assert with_retries(lambda: away() if len(stop.pauses) < 9 else "Back") == "Back"
    assert stop.pauses[:6] == sorted(stop.pauses[:6]) and stop.pauses[0] < 1
    assert LONGEST_PAUSE / 2 < max(stop.pauses) <= LONGEST_PAUSE
    assert said == ["Away. Trying again for up to 120 s."]


def test_a_fault_that_outlasts_the_patience_is_not_waited_for_again_further_out(stop):
    tries = []

    def fail():
        tries.append(1)
        with RetryPolicy.current().brief().active():
            with_retries(away)

    with pytest.raises(AgentError, match="Away") as caught:
        with_retries(fail)
    assert (len(tries), stop.pauses, caught.value.passing) == (1, [], True)


def test_a_stop_ends_the_wait(stop):
    stop.set()
    with pytest.raises(StoppedError):
        with_retries(away)


def test_the_patience_counts_from_the_first_failure_however_slow_that_was(stop, monkeypatch):
    now = [1000]
    monkeypatch.setattr("prefect_gitea.retry.monotonic", lambda: now[0])

    def slow():
        now[0] += 300
        away()

    with pytest.raises(AgentError, match="Away"):
        with_retries(slow)
    assert len(stop.pauses) == 1


def test_gitea_is_waited_for_but_a_401_is_not(stop, proxy, repo, name):
    proxy.faults += [(502, {})] * 8
    assert repo.get()["full_name"] == name
    proxy.faults += [(401, {})]
    with pytest.raises(GiteaError) as caught:
        repo.get()
    assert (len(stop.pauses), caught.value.passing) == (8, False)


@pytest.mark.parametrize("fault", [DROP, LATE_502, (502, {})])
def test_a_comment_whose_outcome_is_unknown_is_looked_up_first(stop, proxy, repo, fault):
    number, faults = repo.call("issue_create_issue", title="Talk")["number"], [fault]
    proxy.intercept = lambda method, _: faults.pop() if faults and method == "POST" else None
    comment_once(repo, number, "Hello", "greeting")
    assert (len(repo.call("issue_get_comments", index=number)), faults) == (1, [])


def test_any_other_write_is_not_repeated_and_its_error_says_to_look(stop, proxy, repo):
    proxy.faults += [LATE_502]
    with pytest.raises(GiteaError, match=r"502.*may have been made"):
        repo.call("issue_create_issue", title="Once")
    assert len(proxy.requests) == 1


def test_git_is_waited_for_but_not_when_it_is_refused(stop, proxy, gitea_server, name, tmp_path):
    git = Git(tmp_path, Gitea(proxy.url, gitea_server.token).git_environment())
    proxy.faults += [(502, {}), DROP, (429, {})]
    assert "refs/heads/main" in git.run("ls-remote", f"{proxy.url}/{name}.git")
    waits = len(stop.pauses)
    proxy.faults += [(403, {})]
    with pytest.raises(GitError, match="403"):
        git.run("ls-remote", f"{proxy.url}/{name}.git")
    assert len(stop.pauses) == waits >= 2


def test_the_model_is_waited_for_but_not_for_a_wrong_key(stop, model):
    client = EndpointModel(model.url, "scripted", None, stop=stop)
    hello = Request([Message(role="user", content="Hello")])
    model.script(*[Raw(429, "Slow down"), Raw(503, "Away")] * 4, "Hi", Raw(401, "Who?"))
    assert client.complete(hello).text == "Hi"
    with pytest.raises(ModelError, match="401") as caught:
        client.complete(hello)
    assert (len(model.requests), caught.value.passing) == (10, False)


def test_a_full_disk_is_named_and_passes():
    error = unforeseen(OSError(errno.ENOSPC, "No space left on device"))
    assert error.passing and str(error).startswith("The disk is full")
    assert not unforeseen(OSError(errno.EIO, "Input/output error")).passing
