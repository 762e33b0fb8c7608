"""Finding the merged pull requests that changed both code and tests, and the goal of each."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import GiteaError, GitError, UsageError
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.option_types import OperatorRules, Rules
from prefect_gitea.runs.job import MAX_GOAL_CHARACTERS
from prefect_gitea.runs.thread.posts import related
from prefect_gitea.safety.hidden import visible
from prefect_gitea.settings import Settings
from prefect_gitea.trials.ledger import PastChange, Unusable
from prefect_gitea.verify.definitions import holds_tests
from prefect_gitea.workspace.clone import Clone, Remote
from prefect_gitea.workspace.config import RepositoryConfig
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.store import remove
from prefect_gitea.workspace.workspace import exclusive

MOST_CLOSED = 1000
"""How many closed pull requests are looked at."""
_DOCUMENT = re.compile(r"\.(?:md|rst|adoc)$", re.IGNORECASE)
_DIFF_START = re.compile(r"diff --git |--- (?:a/|/dev/null)|@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@")
_DIFF_LINE = re.compile(r"[-+ \\@]|$|index \w+\.\.|(?:new|deleted|old|rename|similarity) \w+ \S+$")


@contextmanager
def scratch_state(services: Services) -> Iterator[Path]:
    """Yield a folder for a clone, which is removed afterwards."""
    runs = services.settings.home / "runs"
    runs.mkdir(parents=True, exist_ok=True, mode=0o700)
    with exclusive(state := Path(tempfile.mkdtemp(prefix="trial-", dir=runs))):
        try:
            yield state
        finally:
            remove(state)


def sealed(settings: Settings) -> Settings:
    """Return the settings under which nothing can fetch the answer, or lower the bill unfairly.

    A registry's later release holds the real change, and a tool of an MCP server may read Gitea.
    """
    alone = {"planner": None, "escalate": None, "session": None, "fresh": False, "no_cache": True}
    offline = {"network": False, "mcp_server": (), "approval": False}
    return settings.model_copy(update=alone | offline)


def clone_for(services: Services, remote: Remote, change: PastChange, state: Path) -> Clone:
    """Return a clone, yet to be made, in which the change's rules hold as an operator's would."""
    settings = sealed(services.settings)
    rules = OperatorRules(match=(remote.name,), **dict(change.rules))
    settings = settings.model_copy(update={"repository": (rules, *settings.repository)})
    return Clone(remote, state, settings, services.stop, services.emit)


def past_changes(services: Services, remote: Remote, last: int) -> list[PastChange | Unusable]:
    """List merged pull requests, the newest first, until `last` changed both code and tests."""
    found: list[PastChange | Unusable] = []
    repo = services.gitea.repo(remote.name)
    with scratch_state(services) as state:
        clone = Clone(remote, state, services.settings, services.stop, services.emit)
        clone.make()
        rules = RepositoryConfig.load(clone.root, clone.checkout.tip(remote.default_branch)).given
        try:
            for pull in islice(repo.each("repo_list_pull_requests", state="closed"), MOST_CLOSED):
                services.raise_if_stopped()
                if pull and pull["merged"]:
                    found.append(_read(clone, Thread(repo, pull["number"]), pull, rules))
                if sum(isinstance(each, PastChange) for each in found) == last:
                    break
        except GiteaError as error:
            if error.status != 404:
                raise
            raise UsageError(f"Pull requests are switched off in {remote.name}.") from None
    return found


def changed_paths(git: Git, change: PastChange) -> list[str]:
    return _paths(git, change.before, change.after)


def _paths(git: Git, before: str, after: str) -> list[str]:
    return git.paths("diff-tree", "-r", "--name-only", "--ignore-submodules", before, after)


def _read(clone: Clone, thread: Thread, pull: Any, rules: Rules) -> PastChange | Unusable:
    """Take the change as Gitea shows it, from the merge base to the head.

    It keeps both after every kind of merge, and after the branch is deleted or goes on.
    """
    git, number = clone.checkout.git, thread.number
    try:
        after = clone.checkout.fetch(f"refs/pull/{number}/head")
        # A migrated pull request has the tip of its base branch in place of the merge base.
        before = git.run("merge-base", "--end-of-options", pull["merge_base"], after)
    except GitError as error:
        if error.passing:
            raise
        return Unusable(number=number, reason="Gitea no longer has its commits")
    paths = _paths(git, before, after)
    if not any(map(holds_tests, paths)):
        return Unusable(number=number, reason="it changed no test file")
    if all(holds_tests(path) or _DOCUMENT.search(path) for path in paths):
        return Unusable(number=number, reason="it changed tests and no code")
    if not git.run("for-each-ref", "--count=1", f"--contains={before}", "refs/remotes"):
        return Unusable(number=number, reason="the commit that it began at is on no branch")
    if len(goal := goal_of(thread)) > MAX_GOAL_CHARACTERS:
        return Unusable(number=number, reason="its text is too long for a goal")
    return PastChange(
        number=number, title=pull["title"], goal=goal, before=before, after=after, rules=rules
    )


def goal_of(pull: Thread) -> str:
    """Return the issues that it closed, or else its own text. Comments may tell the solution."""
    issues = [each.issue for each in related(pull) if not each.issue.is_pull]
    texts = [(issue.title, visible(issue.body)) for issue in issues]
    texts = texts or [(pull.issue.title, without_diffs(visible(pull.issue.body)))]
    return "\n\n".join(f"{visible(title)}\n\n{body}".strip() for title, body in texts)


def without_diffs(text: str) -> str:
    """Remove each diff from Markdown, whether it is a block of code or is pasted into the prose."""
    lines, dropped = re.split(r"\r\n?|\n", text), set[int]()
    for block in MarkdownIt("commonmark").parse(text):
        if block.map and block.type in ("fence", "code_block"):
            named = block.info.strip().lower().startswith(("diff", "patch", "udiff", "suggestion"))
            if named or _is_diff(block.content.split("\n")):
                dropped.update(range(*block.map))
    inside = False
    for number, line in enumerate(lines):
        bare = re.sub(r"^(?:> ?)+", "", line)
        inside = number not in dropped and bool(
            _DIFF_START.match(bare) or (inside and _DIFF_LINE.match(bare))
        )
        if inside and bare:
            dropped.add(number)
    kept = "\n".join(line for number, line in enumerate(lines) if number not in dropped)
    return re.sub(r"\n{3,}", "\n\n", kept).strip()


def _is_diff(lines: list[str]) -> bool:
    """Tell a diff by its header, or by having only its marks. A failed assertion has others."""
    marks = {line[:1] for line in lines}
    return any(map(_DIFF_START.match, lines)) or {"+", "-"} <= marks <= {"+", "-", " ", ""}
