"""What the recording and the tests share: the repository, the commands, and the release's keys."""

import hashlib
import json
import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx

RELEASE = "89c0fd7"
DATA = Path(__file__).with_name("data")
ROOT = Path(__file__).parents[2]
AGENT = str(Path(sys.executable).with_name("gitea-agent"))

BUGS = {"add.py": "def add(a, b):\n    return a - b\n", "neg.py": "def neg(a):\n    return a\n"}
FIXES = {"add.py": "def add(a, b):\n    return a + b\n", "neg.py": "def neg(a):\n    return -a\n"}
GOAL = "Mend add and neg"
RUN = ("--ci", "--sandbox", "off", "--verify", "grep -q 'a + b' add.py")
QUESTION = "What does add.py do?"


def from_release(*words):
    """The output of a git command that reads the release, which a shallow clone lacks."""
    return subprocess.check_output(["git", *words], cwd=ROOT)


def stored(name):
    return json.loads((DATA / name).read_text())


def agent(*words, status=0, env=None):
    argv = [AGENT, *map(str, words)]
    done = subprocess.run(
        argv, env=os.environ | (env or {}), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def eventually(look):
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.1)
    return found


def git(folder, *words):
    """Git with a fixed author and time, so that the same files give the same commit."""
    fixed = {"NAME": "Test", "EMAIL": "test@example.com", "DATE": "2026-01-01T00:00:00Z"}
    env = {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in fixed.items()}
    return subprocess.check_output(["git", *words], cwd=folder, env=os.environ | env, text=True)


def checkout(folder):
    """BUGS on `main`, which is checked out, and FIXES on `work`."""
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    for files, then in ((BUGS, ("-c", "work")), (FIXES, ("main",))):
        for name, text in files.items():
            (folder / name).write_text(text)
        git(folder, "add", "-A")
        git(folder, "commit", "-q", "-m", "Change")
        git(folder, "switch", "-q", *then)
    return folder


def publish(folder, gitea, server, bot):
    """A new repository with the branches of `checkout`, to which the bot may write."""
    options = {"name": f"release-{uuid.uuid4().hex[:8]}", "default_branch": "main"}
    name = gitea.call("create_current_user_repo", **options)["full_name"]
    header = f"http.extraHeader=Authorization: token {server.token}"
    git(checkout(folder), "-c", header, "push", "-q", f"{server.url}/{name}.git", "main", "work")
    eventually(lambda: len(gitea.repo(name).call("repo_list_branches") or ()) == 2)
    bot.join(name)
    return name


def labelled_issue(repo):
    """The number of a new issue with the label `agent`, and the id of the label's event."""
    if not repo.call("issue_list_labels"):
        repo.call("issue_create_label", name="agent", color="#000000")
    number = repo.call("issue_create_issue", title=GOAL)["number"]
    repo.call("issue_add_label", index=number, labels=["agent"])
    return number, repo.call("issue_get_comments_and_timeline", index=number)[-1]["id"]


def comments(repo, number):
    return [each["body"] for each in repo.call("issue_get_comments", index=number)]


class PrefectApi:
    def __init__(self, server):
        self._server = server

    def __call__(self, method, path, body=None, tolerate=()):
        url, login = f"{self._server.url}/api{path}", tuple(self._server.login.split(":", 1))
        for _ in range(20):  # A busy SQLite answers 503.
            response = httpx.request(method, url, json=body, auth=login, timeout=60)
            if response.status_code != 503:
                break
        assert response.is_success or response.status_code in tolerate, response.text
        return response.json() if response.content else None

    def deployments(self, pool):
        found = self("POST", "/deployments/filter", {"deployments": {"name": {"any_": [pool]}}})
        return [each | {"flow": self("GET", f"/flows/{each['flow_id']}")["name"]} for each in found]


@contextmanager
def serving(log, *flags):
    """`gitea-agent serve` on a free port. Yields its address."""
    with log.open("w") as output:
        argv = [AGENT, "serve", "--port", "0", *flags]
        process = subprocess.Popen(argv, stdout=output, stderr=output)

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"(http://\S+)/webhook", log.read_text())

    try:
        yield eventually(address)[1]
    finally:
        process.terminate()
        process.wait(60)


# These keys cover a folder, a port, an id or a prompt that differs in each test, so they cannot be
# stored. The recording checks that each formula gives the key that the release really used.


def digest(*parts):
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:24]


def journal_variable(*, session=None, folder=None, url=None, repo=None):
    """The Prefect variable that points to the unfinished run of GOAL, or of issue 1 in `repo`."""
    place = (folder or (url, repo), None, None, None, None)
    parts = (place, None, GOAL, None) if folder else (place, (1, GOAL, ""), "", None)
    return f"gitea-agent-{digest(session) if session else digest(*parts)}"


def cache_key(identity, request):
    """The key of a conversation's first request."""
    messages = [
        {"role": each.role, "content": each.content, "tool_calls": [], "tool_call_id": None}
        for each in request.messages
    ]
    asked = json.dumps([identity, messages, list(request.tools), request.schema])
    return hashlib.sha256(asked.encode()).hexdigest()


class Adapter:
    """A user's own model, as the release's manual describes one."""

    name = "own"
    identity = "own model, first edition"
    context_tokens = 100_000

    def __init__(self, reply):
        self.reply = reply
        self.requests = []

    def complete(self, request):
        self.requests.append(request)
        return request.announce(self.reply)
