"""Working in a clone, and delivering a pull request."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import GitError, UsageError
from prefect_gitea.gitea.issues import find_open, find_retargeted, is_from_fork
from prefect_gitea.markdown import LISTED, code
from prefect_gitea.option_types import Rules
from prefect_gitea.runs.entries import CommitsPublished, RunOpened
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.pull_request import person, publish
from prefect_gitea.runs.report import Report
from prefect_gitea.runs.targets import NOTHING, Commits, Delivery, branch_stem
from prefect_gitea.workspace.checkout import first_free
from prefect_gitea.workspace.clone import Clone, remote_of
from prefect_gitea.workspace.patch import Limits
from prefect_gitea.workspace.workspace import Workspace


class InClone:
    """A clone of a repository on Gitea. The change is pushed, and becomes a pull request."""

    def __init__(self, job: Job, services: Services, state: Path, journal: Journal) -> None:
        settings, gitea = services.settings, services.gitea
        assert job.repo
        self.clone = Clone(
            remote_of(gitea, job.repo), state, settings, services.stop, services.emit
        )
        self.root = self.clone.root
        self._name, self._default_branch = self.clone.remote.name, self.clone.remote.default_branch
        self._job = job
        self._journal = journal
        self._settings = settings
        self._gitea = gitea.confined_to(self._name)
        self._checkout = self.clone.checkout
        self._services = services
        # While it is missing, the clone may be half made or half rebased, and is made anew.
        self._intact: Path = self.root.with_name("clone-intact")

    def repo(self) -> str:
        return self._name

    def open(self, opened: RunOpened, resumed: bool) -> RunOpened:
        checkout = self._checkout
        redirected = resumed and self._is_redirected(opened.branch)
        if resumed and not redirected and self._intact.exists() and (self.root / ".git").is_dir():
            return opened
        self._intact.unlink(missing_ok=True)
        self.clone.make()
        if redirected:
            opened = opened.model_copy(update={"branch": self._with_branch(opened).branch})
        elif not resumed:
            opened = self._with_branch(opened)
        assert opened.branch and opened.commit and opened.base_commit
        self.clone.check_out(opened.branch, opened.commit)
        if self._job.merge_base:
            conflicts = tuple(checkout.start_merge(opened.base_commit))
            opened = opened.model_copy(update={"conflicts": conflicts})
        self._intact.touch()
        return opened

    def workspace(
        self, opened: RunOpened, limits: Limits, resumed: bool
    ) -> AbstractContextManager[Workspace]:
        assert opened.base_commit
        untouched = not resumed and not self._job.merge_base
        verify = self._job.verify or opened.verify
        proposed = Rules() if self._job.onboarding else None
        return self.clone.open(opened.base_commit, untouched, limits, verify, opened.base, proposed)

    def offer_work(self) -> str:
        return ""

    def deliver(self, report: Report, commits: Commits, recheck: Callable[[], Report]) -> Delivery:
        checkout, opened, number = self._checkout, report.opened, self._job.pull_request
        assert opened.branch and opened.base and opened.commit
        paths = [*opened.conflicts, *(change.path for change in report.change)]
        if not checkout.under_way() and not (paths and checkout.differs(paths, opened.commit)):
            if not number and opened.commit != opened.base_commit:
                number = (find_open(self._gitea, opened.base, opened.branch) or {}).get("number")
            if not number:
                return Delivery(NOTHING)
            # People may have pushed since the description was written.
            conflict = self._conflict_with(opened.base)
            report = replace(report, commits=checkout.subjects(opened.base))
            publish(self._services, self._gitea, report, number, conflict, changed=False)
            return Delivery("Nothing changed.", opened.branch, self._address(number))
        branch = self._open_pull(number)["head"]["ref"] if number else opened.branch  # if renamed
        self._intact.unlink()
        if self._services.served or not checkout.knows_user():
            checkout.identity = person(self._services.gitea)
        checkout.commit(paths, commits)
        if checkout.catch_up(branch, opened.commit):
            report = recheck()
        self._services.fence()
        checkout.push(branch)
        self._journal.append(CommitsPublished())
        if branch == opened.base:
            return Delivery(f"Pushed to {branch}.", branch, changed=True)
        conflict = self._conflict_with(opened.base)
        report = replace(report, commits=checkout.subjects(opened.base))
        number = publish(self._services, self._gitea, report, number, conflict)
        note = f"Pull request #{number} has the change. {conflict}".strip()
        return Delivery(note, branch, self._address(number), changed=True)

    def _conflict_with(self, base: str) -> str:
        """Describe the conflicts with what the base branch has become, if there are any."""
        try:
            paths = self._checkout.conflicts_with(base)
        except GitError as error:
            self._services.say(f"Cannot tell whether the change still merges into {base}: {error}")
            return ""
        if not paths:
            return ""
        named = ", ".join(map(code, paths[:LISTED]))
        return (
            f"It cannot be merged yet: {code(base)} has changed, and conflicts with it in {named}. "
            "The check ran without that change."
        )

    def _address(self, number: int) -> str:
        return self._gitea.web_url(self._name, "pulls", number)

    def _is_redirected(self, branch: str | None) -> bool:
        """Tell whether a resumed run must push to another branch.

        Only the command at hand can send a push to the default branch, not an earlier one.
        """
        named = self._settings.git_branch
        return named != branch if named else branch == self._default_branch

    def _open_pull(self, number: int) -> Any:
        pull = self._gitea.call("repo_get_pull_request", index=number)
        if pull["state"] != "open":
            raise UsageError(f"#{number} is merged or closed, so nothing is pushed to its branch.")
        return pull

    def _with_branch(self, opened: RunOpened) -> RunOpened:
        """Choose the branch.

        One with an open pull request is continued, and one that ended is not.
        """
        job, checkout = self._job, self._checkout
        base = job.base or opened.base or self._default_branch
        branch = self._settings.git_branch
        if job.pull_request:
            pull = self._open_pull(job.pull_request)
            base, branch = pull["base"]["ref"], pull["head"]["ref"]
            if is_from_fork(pull) or branch == self._default_branch or not checkout.tip(branch):
                raise UsageError(
                    f"The agent cannot push to the branch of #{job.pull_request}: "
                    "it is in a fork, is gone, or is the default branch."
                )
        stem = branch_stem(job, opened.title, opened.goal, base)
        may_have_moved = not (branch or job.base) and checkout.tip(stem)
        if may_have_moved and (pull := find_retargeted(self._gitea, base, stem)):
            base, branch = pull["base"]["ref"], pull["head"]["ref"]
        for name in filter(None, (base, branch)):
            checkout.require_valid(name)
        if not (base_commit := checkout.tip(base)):
            raise UsageError(f"{self._name} has no branch {base}.")
        if not branch:
            pull = find_open(self._gitea, base, stem, numbered=True)
            branch = (
                pull["head"]["ref"] if pull else first_free(stem, lambda b: bool(checkout.tip(b)))
            )
        elif branch != base and not job.pull_request:
            find_open(self._gitea, base, branch)  # This fails if pull requests are switched off.
        commit = checkout.tip(branch) or base_commit
        found = {"branch": branch, "base": base, "commit": commit, "base_commit": base_commit}
        return opened.model_copy(update=found)
