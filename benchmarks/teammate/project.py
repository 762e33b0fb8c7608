"""The project on the local Gitea, and a sandbox in which to try what the agent made of it."""

import textwrap
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchmarks.receiver.stage import Stage, until
from prefect_gitea.events import discard
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.sandbox.shell import Shell
from prefect_gitea.workspace.shell import open_shell
from tests.support.forge import commit

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text("utf-8"))
PACKAGE = "inflection/__init__.py"
AT_REST = {"COMPLETED", "FAILED", "CANCELLED", "PAUSED"}


@dataclass(frozen=True)
class Project:
    stage: Stage
    name: str
    repo: Gitea
    """As its maintainer."""
    git: Git

    @classmethod
    def pushed(cls, stage: Stage, source: Path, row: str) -> Self:
        name, repo = stage.repository(row)
        git = Git(source, stage.gitea.git_environment())
        url = stage.gitea.clone_url(name)
        git.run("push", "-q", "--force", url, f"{CASES['commit']}:refs/heads/main")
        config = f'setup = "{CASES["setup"]}"\nverify = "{CASES["verify"]}"\n'
        commit(repo, {".gitea/agent.toml": config}, branch="main")
        return cls(stage, name, repo, git)

    def as_bot(self) -> Gitea:
        return Gitea(self.repo.url, self.stage.env["GITEA_ACCESS_TOKEN"]).repo(self.name)

    def as_stranger(self) -> Gitea:
        token = self.stage.add_user(f"stranger-{self.name.partition('/')[2]}")
        return Gitea(self.repo.url, token).repo(self.name)

    def await_runs(self, count: int) -> None:
        """Wait until it has had so many runs, and all are at rest."""
        until(lambda: len(self.stage.runs(self.name)) >= count, 3, seconds=120)
        until(lambda: all(r["state_type"] in AT_REST for r in self.stage.runs(self.name)), 3, 7200)

    def pull_for(self, issue: int) -> Any:
        """Return the agent's pull request for an issue, or None."""
        events = self.repo.each("issue_get_comments_and_timeline", index=issue)
        found = [e["ref_issue"]["number"] for e in events if e and e["type"] == "pull_ref"]
        return self.repo.call("repo_get_pull_request", index=found[-1]) if found else None

    def commits_of(self, pull: int) -> list[str]:
        """Fetch a pull request, and list its commits, oldest first."""
        url, refs = (
            self.repo.clone_url(self.name),
            ("+main:refs/base", f"+pull/{pull}/head:refs/pr"),
        )
        self.git.run("fetch", "-q", url, *refs)
        return self.git.run("rev-list", "--reverse", "refs/base..refs/pr").split()

    @contextmanager
    def sandbox(self) -> Iterator[Shell]:
        (state := self.stage.folder / "grading").mkdir(exist_ok=True)
        settings = Settings(home=state, sandbox="required", network=False)
        with open_shell(self.git.root, state, settings, threading.Event(), discard) as shell:
            if not (self.git.root / ".venv").exists():
                outcome = shell.run(CASES["setup"], setup=True, trusted=True)
                assert outcome.ok, outcome.output
            yield shell


def graded(met: object, what: str, details: str = "") -> bool:
    print(f"{'ok' if met else 'MISSED':6} {what}", flush=True)
    if details:
        print(textwrap.indent(details, " " * 7), flush=True)
    return bool(met)
