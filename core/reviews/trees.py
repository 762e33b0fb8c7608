"""A pull request's two commits as checkouts, and trying a finding's proof on both.

The base branch is checked out and set up first. Another commit is built once, by running `setup`
again over a copy of that. Each conversation and each run of a proof gets a copy of its commit's
build, so nothing that one command leaves behind reaches a proof or another part.
"""

import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import AgentError, DeniedError, StoppedError, UsageError
from prefect_gitea.reviews.findings import Finding
from prefect_gitea.reviews.pull import Pull
from prefect_gitea.safety.network import RECORD
from prefect_gitea.safety.policy import SHELL, Tier
from prefect_gitea.settings import Settings
from prefect_gitea.workspace import relocation
from prefect_gitea.workspace.clone import Clone, remote_of
from prefect_gitea.workspace.recipe import Recipe
from prefect_gitea.workspace.sandbox.bubblewrap import probe
from prefect_gitea.workspace.sandbox.shell import CANNOT_START, TIMED_OUT, Outcome, Shell
from prefect_gitea.workspace.shell import open_shell
from prefect_gitea.workspace.store import remove
from prefect_gitea.workspace.workspace import Workspace, exclusive

BRANCH = "review"
SUBMODULE = "160000"
ABANDONED_SECONDS = 60
UNTRUSTED = "it comes from outside the repository, and no writer asked for a review of this commit"

MOST_PROOFS = 12
LONGEST_PROOF = 3500
"""A longer one is not run, because its comment could not show all of it."""
NOT_FOUND = 127


@dataclass(frozen=True)
class Tree:
    root: Path
    shell: Shell | None


@dataclass(frozen=True)
class _Build:
    """A kept copy of a checkout, with what `setup` made of it."""

    folder: Path
    parts: Sequence[str]
    mentions: relocation.Mentions
    is_stale: bool = False
    """Some of it is the base's, and not its commit's own."""


class Trees:
    def __init__(self, services: Services, pull: Pull, trusted: bool, folder: Path) -> None:
        """Clone and set up. `trusted` says that a writer asked for this review of this commit."""
        self._services = services
        self._folder = folder
        self._settings = services.settings.model_copy(
            update={"network": False, "sandbox": "required"}
        )
        self._remote = remote_of(services.gitea, pull.repo)
        clone = self._clone(state := folder / "base")
        clone.make()
        clone.checkout.fetch(f"refs/pull/{pull.number}/head")
        clone.check_out(BRANCH, pull.base)
        self.base = clone.root
        """The base branch's files, for its rules."""
        self.git = clone.checkout.git
        if not self.git.commit_id(pull.head):
            raise AgentError(f"#{pull.number} was force-pushed just now. Try again.")
        # Gitea's own follows a rebase late, but is all that there is once the change is merged.
        start = self.git.run("merge-base", pull.base, pull.head, check=False)
        self.pull = pull if start in ("", pull.head) else replace(pull, merge_base=start)
        # Any reader can open a pull request without a fork, by a push to `refs/for/`.
        pushed_by_writer = bool(pull.branch and clone.checkout.tip(pull.branch) == pull.head)
        self.objection = (
            objection_to_commands(services) if trusted or pushed_by_writer else UNTRUSTED
        )
        """Why no command may run. Empty if they may."""
        self._setup: str | None = None
        self._recipe = Recipe()
        self._base_failed = not self.objection and not self._set_up(clone, pull.base)
        self._builds = {pull.base: self._keep(state, pull.base)}
        self._building = threading.Lock()

    @property
    def setup_failed(self) -> bool:
        return self._base_failed or self.is_stale(self.pull.head)

    def at(self, commit: str) -> AbstractContextManager[Tree]:
        """A new checkout of `commit`, with what `setup` makes of it. It is removed afterwards."""
        return self._copy(self._build(commit), commit)

    def is_stale(self, commit: str) -> bool:
        """Whether a command there may meet the base's code, so that its passing shows nothing."""
        return self._build(commit).is_stale

    def _build(self, commit: str) -> _Build:
        with self._building:
            if commit not in self._builds:
                build = self._built_anew(commit)
                changed = self.git.run("diff-tree", "-r", self.pull.base, commit).split("\n")
                moves_submodule = any(SUBMODULE in entry[1:].split()[:2] for entry in changed)
                self._builds[commit] = replace(build, is_stale=build.is_stale or moves_submodule)
            return self._builds[commit]

    def _built_anew(self, commit: str) -> _Build:
        base = self._builds[self.pull.base]
        if not self._setup or self._base_failed:
            return base
        self._services.step(f"Running setup on {commit[:10]}")
        with self._copy(base, commit) as tree:
            assert tree.shell
            if (outcome := tree.shell.run(self._setup, setup=True)).ok:
                return self._keep(tree.root.parent, commit)
        self._services.say(f"setup failed on {commit[:10]}:\n{outcome.output[-2000:]}")
        return replace(base, is_stale=True)

    def _keep(self, state: Path, commit: str) -> _Build:
        parts = [name for name in ("clone", "home", "tmp", RECORD) if (state / name).exists()]
        return _Build(kept := self._folder / commit, parts, relocation.copy_out(state, kept, parts))

    @contextmanager
    def _copy(self, build: _Build, commit: str) -> Iterator[Tree]:
        services, state = self._services, Path(tempfile.mkdtemp(dir=self._folder))
        # The change's code gets none of the logins that are meant for the base's `setup`.
        settings = self._settings.model_copy(update={"setup_env": (), "setup_mounts": ()})
        with ExitStack() as stack:
            stack.callback(remove, state)
            relocation.copy_in(build.folder, state, build.parts, build.mentions)
            clone, shell = self._clone(state), None
            if not self.objection:
                opening = open_shell(clone.root, state, settings, services.stop, services.emit)
                shell = stack.enter_context(opening)
                shell.use(self._recipe)
            # Submodules stay as the base has them: the change could name a private repository.
            clone.checkout.start(BRANCH, commit)
            yield Tree(clone.root, shell)

    def run(self, command: str, commit: str) -> Outcome:
        """Run a command on a clean checkout of `commit`."""
        with self.at(commit) as tree:
            if not tree.shell:
                raise DeniedError(f"No command may run: {self.objection}.")
            outcome = tree.shell.run(command)
        return outcome.model_copy(update={"output": outcome.output.replace(f"{tree.root}/", "")})

    def _clone(self, state: Path) -> Clone:
        return Clone(self._remote, state, self._settings, self._services.stop, self._services.emit)

    def _set_up(self, clone: Clone, base: str) -> bool:
        """Run the base's `setup`. Returns False if it failed, which a review can do without."""
        with clone.open(base, untouched=True) as workspace:
            worked = try_set_up(self._services, workspace)  # It may add a Python to the recipe.
            self._setup, self._recipe = workspace.config.setup, workspace.config.recipe
            return worked


def try_set_up(services: Services, workspace: Workspace) -> bool:
    """Run `setup`, and tell whether it worked."""
    command = workspace.config.setup
    if command:
        services.step(f"Running setup: {command}")
    try:
        workspace.set_up()
    except StoppedError:
        raise
    except AgentError as error:
        services.say(str(error))
        return False
    if failure := workspace.setup_failure:
        services.say(f"setup failed: {command}\n{failure.output[-2000:]}")
    return not failure


@contextmanager
def open_trees(services: Services, pull: Pull, trusted: bool) -> Iterator[Trees]:
    services.step("Checking the pull request out")
    with throwaway_folder(services.settings) as folder:
        yield Trees(services, pull, trusted, folder)


@contextmanager
def throwaway_folder(settings: Settings) -> Iterator[Path]:
    """Make a folder for one flow's checkouts, and remove those that dead processes left."""
    parent = settings.home.resolve() / "reviews"
    parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    for left in parent.iterdir():
        with suppress(OSError, UsageError):
            if time.time() - left.stat().st_mtime > ABANDONED_SECONDS:
                with exclusive(left):
                    remove(left)
    with exclusive(folder := Path(tempfile.mkdtemp(dir=parent))):
        try:
            yield folder
        finally:
            with suppress(OSError):
                remove(folder)


def objection_to_commands(services: Services) -> str:
    """Say why no command may run for a text that nobody vouches for. Empty if they may."""
    if services.settings.sandbox == "off":
        return "the sandbox is turned off"
    if fix := probe():
        services.say(f"Without a sandbox, nothing is run. {fix}")
        return "the agent's machine has no sandbox"
    try:
        services.policy.require(SHELL, Tier.DANGEROUS, "in the sandbox, for this review")
    except DeniedError:
        return "the permissions forbid commands"
    return ""


@dataclass(frozen=True)
class Judged:
    finding: Finding
    verdict: Literal["reproduced", "unconfirmed", "refuted"] = "unconfirmed"
    note: str = ""
    """The output that reproduced it, or why its proof shows nothing."""


def judge(trees: Trees, finding: Finding) -> Judged:
    assert finding.proof
    if len(finding.proof) > LONGEST_PROOF:
        return Judged(finding, note="its proof is too long to be run")
    head = trees.run(finding.proof, trees.pull.head)
    if head.ok and trees.is_stale(trees.pull.head):
        return Judged(finding, note="its proof passes, but the change could not be fully installed")
    if head.ok:
        return Judged(finding, "refuted")
    if not ran_to_its_end(head):
        return Judged(finding, note="its proof could not start, or did not end in time")
    if not trees.run(finding.proof, trees.pull.merge_base).ok:
        return Judged(finding, note="its proof does not pass without this change either")
    return Judged(finding, "reproduced", f"{head.output.rstrip()}\n[exit status {head.exit_code}]")


def is_mended(trees: Trees, finding: Finding) -> bool:
    """Whether the proof that reproduced an earlier finding now passes."""
    assert finding.proof
    head = trees.pull.head
    return not trees.is_stale(head) and trees.run(finding.proof, head).ok


def ran_to_its_end(outcome: Outcome) -> bool:
    no_sandbox = outcome.output.startswith("bwrap: ")
    return not (no_sandbox or outcome.exit_code in (TIMED_OUT, CANNOT_START, NOT_FOUND))
