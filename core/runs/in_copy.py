"""Working in a private copy of the user's checkout, and merging the change into the checkout."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from prefect_gitea.agent.entries import ModelReplied
from prefect_gitea.agent.services import Services
from prefect_gitea.digest import digest
from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.runs.entries import CommitsPublished, NodeEnded, RunOpened
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.report import Report
from prefect_gitea.runs.targets import NOTHING, Commits, Delivery, branch_stem
from prefect_gitea.verify.verdict import listed
from prefect_gitea.workspace import migration
from prefect_gitea.workspace.checkout import COMMIT_HOOKS, Checkout, first_free
from prefect_gitea.workspace.choice import configure
from prefect_gitea.workspace.config import RepositoryConfig
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.ignored import RECORD
from prefect_gitea.workspace.merge import merge, write
from prefect_gitea.workspace.patch import Change, Limits, Patch, Version
from prefect_gitea.workspace.private_copy import PrivateCopy
from prefect_gitea.workspace.shell import open_shell
from prefect_gitea.workspace.snapshot import as_diff
from prefect_gitea.workspace.workspace import Workspace, exclusive


class InCopy:
    """The user's folder is read when a run starts, and written once, at delivery."""

    def __init__(self, job: Job, services: Services, state: Path, journal: Journal) -> None:
        settings, git = services.settings, _git_in(job.folder, services)
        self._copy = PrivateCopy(git.root, state, settings.home, services.stop)
        self.root = self._copy.root
        self._job = job
        self._services = services
        self._state = state
        self._journal = journal
        self._git = git
        self._checkout = Checkout(git, git) if git.top_level() else None
        self._commits = settings.git_push or (settings.git_enable and not settings.ci)
        if not self._checkout and (settings.git_push or job.base):
            raise UsageError(f"{git.root} is not a git repository: drop --git-push and --base.")
        self._workspace: Workspace | None = None
        self._start: dict[str, Version] = {}
        """The files as they were copied."""
        self._staged: dict[str, str] = {}
        """The index as it was copied."""

    def repo(self) -> str | None:
        return repository_of(self._job.folder, self._services)

    def open(self, opened: RunOpened, resumed: bool) -> RunOpened:
        settings = self._services.settings
        checkout, named, base = self._checkout, settings.git_branch, self._job.base
        if not checkout:
            return opened
        for name in filter(None, (named, base)):
            checkout.require_valid(name)
        if base and not checkout.has_branch(base):
            raise UsageError(f"The repository has no branch {base}.")
        if settings.git_push and not self._git.run("config", "remote.origin.url", check=False):
            raise UsageError("--git-push needs a remote named origin.")
        if resumed:
            return opened
        stem = branch_stem(self._job, opened.title, opened.goal, base or "")
        branch = named or first_free(stem, checkout.has_branch)
        opened = opened.model_copy(update={"branch": branch, "base": base})
        commits = {"base_commit": self._tip(base), "commit": self._tip(self._start_branch(opened))}
        commits["commit"] = commits["commit"] or self._git.commit_id("HEAD")
        return opened.model_copy(update=commits)

    @contextmanager
    def workspace(self, opened: RunOpened, limits: Limits, resumed: bool) -> Iterator[Workspace]:
        """A new copy, also on resume: the user may have mended what stopped the run."""
        services, copy, state = self._services, self._copy, self._state
        with exclusive(self._job.folder):
            self._tidy_after_older_release()
            config = self._config(opened)
            copy.make()
            (state / RECORD).unlink(missing_ok=True)
            twin = self._twin()
            if branch := self._start_branch(opened):
                twin.switch(branch)
            uncommitted = twin.uncommitted() if self._checkout else set()
            self._staged = twin.staged()
            with open_shell(
                self.root, state, services.settings, services.stop, services.emit, copy.origin
            ) as shell:
                copy.add_ignored(shell, services.say)
                trusted = not (self._journal.last(ModelReplied) or self._journal.patches())
                restore = partial(copy.restore_ignored, shell)
                workspace = Workspace(
                    self.root,
                    state,
                    shell,
                    config,
                    limits,
                    trusted=trusted,
                    restore_ignored=restore,
                )
                self._workspace = workspace
                self._start = workspace.copied = workspace.snapshot.versions()
                workspace.uncommitted = uncommitted - self._only_ours()
                yield workspace

    def offer_work(self) -> str:
        """Save the finished work as a patch, and say how to apply it."""
        if not self._workspace or not (change := self._change()):
            return ""
        file, top = self._state / "finished.patch", self._git.top_level() or self._git.root
        file.write_bytes(as_diff(change, self._workspace.snapshot).encode())
        folder = self._git.root.relative_to(top)
        within = [f"--directory={folder}"] if folder.parts else []
        command = shlex.join(["git", "-C", str(top), "apply", "--reject", *within, str(file)])
        return f"To put the finished work into your checkout: {command}"

    def deliver(self, report: Report, commits: Commits, recheck: Callable[[], Report]) -> Delivery:
        assert self._workspace
        self._services.fence()
        delivery = self._write(self._workspace, report, commits)
        now = self._workspace.snapshot.version  # A node may have been redone on the user's version.
        if lost := [p for p in self._workspace.superseded if now(p) == self._start.get(p)]:
            note = f"Your version of {listed(lost)} stays, without the run's change to it."
            return replace(delivery, note=f"{delivery.note} {note}")
        return delivery

    def _write(self, workspace: Workspace, report: Report, commits: Commits) -> Delivery:
        """Merge the change into the checkout, and commit it if nothing of the user's is in it."""
        settings, checkout, opened = self._services.settings, self._checkout, report.opened
        branch, paths = settings.git_branch or opened.branch, [each.path for each in report.change]
        if not checkout or not branch or not self._commits or not paths:
            self._merge(workspace)
            return Delivery(
                "The change is in the working tree." if paths else NOTHING, changed=bool(paths)
            )
        # What is committed is what was checked, though the checkout may hold more by now.
        places = {
            "GIT_DIR": self._git.run("rev-parse", "--absolute-git-dir"),
            "GIT_WORK_TREE": str(self._copy.work_tree),
        }
        git = Git(self.root, places, self._services.stop)
        ours = Checkout(git, git)
        mixed = sorted(workspace.uncommitted.intersection(paths))
        if not mixed and opened.commit and not ours.differs(paths, opened.commit):
            return Delivery(NOTHING)
        if start := self._start_branch(opened):
            checkout.switch(start)
        self._merge(workspace)
        if obstacle := self._obstacle(checkout, paths, mixed):
            note = f"Nothing was committed, because {obstacle}. The change is in the working tree."
            if settings.git_push:
                raise AgentError(note)
            return Delivery(note, changed=True)
        notes = [f"Committed on {branch}{' and pushed' if settings.git_push else ''}."]
        if self._git.commit_id("HEAD") != self._twin().git.commit_id("HEAD"):
            notes.append("It is on top of commits that you made meanwhile, which were not checked.")
        if hooks := checkout.hooks(*COMMIT_HOOKS, *["pre-push"] * settings.git_push):
            notes.append(f"Your git hooks did not run: {', '.join(hooks)}.")
        checkout.switch(branch)
        ours.commit(paths, commits)
        self._journal.append(CommitsPublished())
        if settings.git_push:
            self._services.fence()
            login = self._services.gitea.git_environment() if self._services.has_gitea else {}
            Checkout(self._git, self._git.with_env(login)).push(branch)
        return Delivery(" ".join(notes), branch, changed=True)

    def _merge(self, workspace: Workspace) -> None:
        """Write the change into the checkout: all of it, or in case of a conflict none."""
        merged, conflicts = merge(self._change(), self._git.root, workspace.snapshot)
        if conflicts:
            raise AgentError(
                f"The change conflicts with what you saved meanwhile in {listed(conflicts)}, so "
                "none of it was written. Once those files are as you want them, the same command "
                "checks and delivers the rest."
            )
        write(merged, self._git.root)

    def _change(self) -> Patch:
        """What the run has changed since the files were copied."""
        paths = {change.path for patch in self._journal.patches() for change in patch}
        changes = (Change.capture(self.root, path, self._start.get(path)) for path in sorted(paths))
        return tuple(change for change in changes if change.before != change.after)

    def _obstacle(self, checkout: Checkout, paths: list[str], mixed: list[str]) -> str:
        """Why a commit of these files would take or undo work of the user's, if it would."""
        if under_way := checkout.under_way():
            return f"a {under_way} is under way"
        if mixed:
            return f"{', '.join(mixed[:20])} also holds uncommitted work of yours"
        staged = checkout.staged()
        if moved := [path for path in paths if staged.get(path) != self._staged.get(path)]:
            return f"you staged or committed {', '.join(moved[:20])} meanwhile"
        return ""

    def _only_ours(self) -> set[str]:
        """The files of the checkout that already hold this run's work, and none of the user's."""
        nodes = self._journal.all(NodeEnded)
        changes = (change for ended in nodes for change in ended.patch)
        there = {change.path for change in changes if self._start.get(change.path) == change.after}
        return there.difference(*(ended.mixed for ended in nodes))

    def _config(self, opened: RunOpened) -> RepositoryConfig:
        folder, services, settings = self._git.root, self._services, self._services.settings
        repo = self.repo() if settings.repository else None
        base = opened.base_commit or self._tip(self._start_branch(opened))
        verify = self._job.verify or opened.verify
        return configure(
            folder, base, settings, repo, services.say, verify, branch=opened.base, in_checkout=True
        )

    def _start_branch(self, opened: RunOpened) -> str | None:
        """The branch that the work starts from, if it is not simply what is checked out."""
        if not self._checkout or not self._commits or self._job.plan_only:
            return None
        continued = opened.branch and self._checkout.has_branch(opened.branch)
        return opened.branch if continued else opened.base

    def _tip(self, branch: str | None) -> str | None:
        if not (branch and self._checkout):
            return None
        return self._git.commit_id(branch) or self._checkout.tip(branch)

    def _twin(self) -> Checkout:
        """The copy's own repository."""
        git = Git(self.root, stop=self._services.stop)
        return Checkout(git, git)

    def _tidy_after_older_release(self) -> None:
        folder = self._git.root
        migration.undo_unfinished_attempt(folder, self._state)
        aside = self._services.settings.home / "aside" / digest(folder)
        if not migration.put_back(aside, folder):
            self._services.say(
                f"Ignored files were set aside, and their place is taken. See {aside}."
            )


def repository_of(folder: Path, services: Services) -> str | None:
    """The Gitea repository that a checkout's `origin` is."""
    origin = _git_in(folder, services).run("config", "remote.origin.url", check=False)
    if not origin or not services.has_gitea or _host(origin) != _host(services.gitea.url):
        return None
    return "/".join(origin.replace(":", "/").rstrip("/").removesuffix(".git").split("/")[-2:])


def _git_in(folder: Path, services: Services) -> Git:
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    return Git(folder, stop=services.stop)


def _host(address: str) -> str:
    return address.split("://")[-1].split("/")[0].split("@")[-1].split(":")[0].lower()
