"""`gitea-agent trial` on a library's real history, loaded into a local Gitea as pull requests.

With `--base-url` it prints that endpoint's report. Without, two scripted models test the trial
itself: one replays the real changes and must solve all, and one changes nothing and must solve
none. Further flags go to `trial`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.deployments.local.prefect import local_prefect
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.workspace.git import Git
from tests.support.forge import eventually
from tests.support.history import merged
from tests.support.model import ScriptedModel, call

AGENT = Path(sys.executable).with_name("gitea-agent")
SETUP = "uv venv -q --allow-existing && uv pip install -q -e . click pytest sh"
VERIFY = "uv run --no-sync pytest -q"
STYLES = ("merge", "squash", "rebase")
IDENTITY = ("user.name=Benchmark", "user.email=benchmark@example.com")


def load(gitea: Gitea, name: str, source: Path, commits: int, folder: Path) -> dict[str, str]:
    """Make the last commits again, those that change a Python file as merged pull requests.

    Returns the diff of each of those by its title, without the files that the agent may not change.
    """
    full_name = gitea.call("create_current_user_repo", name=name, default_branch="main")[
        "full_name"
    ]
    repo, url = gitea.repo(full_name), gitea.clone_url(full_name)
    Git(folder).run("clone", "-q", "--", str(source.resolve()), name)
    git = Git(folder / name, gitea.git_environment()).with_config(*IDENTITY)
    tip, *later = git.run("rev-list", "--first-parent", f"-{commits + 1}", "HEAD").split()[::-1]
    styles, diffs = cycle(STYLES), {}
    for commit in later:
        message, base = git.run("log", "-1", "--format=%B", commit), tip
        title, _, body = message.partition("\n")
        tip = git.run("commit-tree", "-p", base, "-m", message, f"{commit}^{{tree}}")
        paths = git.paths("diff-tree", "-r", "--name-only", base, tip)
        if not any(path.endswith(".py") for path in paths):
            continue
        git.run("push", "-q", url, f"{base}:refs/heads/main", f"{tip}:refs/heads/{commit[:7]}")
        pull = eventually(partial(_opened, repo, commit[:7], title, body.strip()))
        merged(repo, pull["number"], style := next(styles))
        print(f"#{pull['number']} ({style}) {title}", file=sys.stderr)
        open_to_change = [path for path in paths if not path.startswith(".github/")]
        diffs[title] = git.run("diff-tree", "-p", "--binary", base, tip, "--", *open_to_change)
        git.run("fetch", "-q", url, "main")
        tip = git.run("rev-parse", "FETCH_HEAD")
    git.run("push", "-q", url, f"{tip}:refs/heads/main")
    return diffs


def _opened(repo: Gitea, branch: str, title: str, body: str) -> Any:
    """Open a pull request. None while Gitea has not taken the push in."""
    with suppress_status(404):
        return repo.call(
            "repo_create_pull_request", base="main", head=branch, title=title, body=body
        )
    return None


def scripted_reply(diffs: Mapping[str, str], request: Any) -> Any:
    if request.body["model"] == "idle":
        return {"answer": "Nothing needs to change."}
    if request.messages[-1]["role"] == "tool" or len(request.messages) > 2:
        return {"title": "Replay the real change", "summary": "It is the diff that was merged."}
    goal = request.text.rpartition("Goal: ")[2]
    diff = next(diff for title, diff in diffs.items() if goal.startswith(title.strip()))
    return [
        call("write", path="/tmp/real.diff", content=f"{diff}\n"),
        call("bash", command="git apply /tmp/real.diff"),
    ]


def run_trial(environment: Mapping[str, str], repo: str, flags: Sequence[str]) -> Any:
    argv = [str(AGENT), "trial", "--repo", repo, "--ci", *flags]
    result = json.loads(subprocess.run(argv, env=environment, stdout=subprocess.PIPE).stdout)
    print("\n".join([result["text"], *result["errors"], ""]), flush=True)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("clone", type=Path, help="A clone of theskumar/python-dotenv, or another.")
    parser.add_argument("--commits", type=int, default=41, help="How many to load.")
    parser.add_argument("--setup", default=SETUP)
    parser.add_argument("--verify", default=VERIFY)
    parser.add_argument("--base-url", help="An endpoint. Name its models with --models.")
    args, flags = parser.parse_known_args()
    rules = {"match": "*/*", "setup": args.setup, "verify": args.verify}
    # One of its tests hangs without the real change.
    flags = ["--repository", json.dumps(rules), "--timeout", "120", *flags]
    with (
        tempfile.TemporaryDirectory() as scratch,
        local_gitea(Path(scratch, "gitea")) as forge,
        local_prefect(Path(scratch, "prefect")) as prefect,
        ScriptedModel() as model,
    ):
        gitea, library = Gitea(forge.url, forge.token), f"{forge.user}/library"
        diffs = load(gitea, "library", args.clone, args.commits, Path(scratch))
        reader = forge.add_user("reader", ["read:repository", "read:issue"])
        environment = {**os.environ, **prefect.environment, "GITEA_AGENT_HOME": f"{scratch}/home"}
        environment |= {"GITEA_URL": forge.url, "GITEA_ACCESS_TOKEN": reader}
        environment["OPENAI_BASE_URL"] = args.base_url or model.url
        if args.base_url:
            result = run_trial(environment, library, flags)
            print(json.dumps(result["trials"]))
            return 0 if result["success"] else 1

        flags += ["--models", "replay,idle"]
        load(gitea, "untouched", args.clone, 0, Path(scratch))
        refusal = run_trial(environment, f"{forge.user}/untouched", flags)["errors"]
        refused = "no usable pull request" in "".join(refusal) and not model.requests
        model.respond = lambda request: scripted_reply(diffs, request)
        result = run_trial(environment, library, flags)
    right = [each["solved"] == (each["model"] == "replay") for each in result["trials"]]
    return 0 if refused and result["success"] and right and all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
