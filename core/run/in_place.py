"""Working in the user's own folder."""

from collections.abc import Callable

from prefect_gitea.errors import AgentError, UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.run.entries import Opened
from prefect_gitea.run.job import Job
from prefect_gitea.run.report import Report
from prefect_gitea.run.targets import NOTHING, Delivery, branch_stem
from prefect_gitea.services import Services
from prefect_gitea.workspace.checkout import Checkout, first_free
from prefect_gitea.workspace.git import Git


class InPlace:
    """The user's own folder. The change is committed on a new branch, or left in the tree."""

    def __init__(self, job: Job, services: Services) -> None:
        settings, git = services.settings, Git(job.folder, stop=services.stop)
        if not git.root.is_dir():
            raise UsageError(f"{git.root} is not a folder.")
        self.root = git.root
        self._job = job
        self._settings = settings
        self._git = git
        self._services = services
        self._checkout = Checkout(git, git) if git.top_level() else None
        self._commits = settings.git_push or (settings.git_enable and not settings.ci)
        if not self._checkout and (settings.git_push or job.base):
            raise UsageError(f"{self.root} is not a git repository: drop --git-push and --base.")

    def _gitea(self) -> Gitea | None:
        return self._services.gitea if self._services.has_gitea else None

    def repo(self) -> str | None:
        """The Gitea repository that `origin` is."""
        origin = self._git.run("config", "remote.origin.url", check=False)
        if not origin or not (gitea := self._gitea()) or _host(origin) != _host(gitea.url):
            return None
        return "/".join(origin.replace(":", "/").rstrip("/").removesuffix(".git").split("/")[-2:])

    def open(self, opened: Opened, resumed: bool) -> Opened:
        checkout, named, base = self._checkout, self._settings.git_branch, self._job.base
        if not checkout:
            return opened
        for name in filter(None, (named, base)):
            checkout.require_valid(name)
        if base and not checkout.has_branch(base):
            raise UsageError(f"The repository has no branch {base}.")
        if self._settings.git_push and not self._git.run(
            "config", "remote.origin.url", check=False
        ):
            raise UsageError("--git-push needs a remote named origin.")
        if not resumed:
            stem = branch_stem(self._job, opened.title, opened.goal, base or "")
            branch = named or first_free(stem, checkout.has_branch)
            start = base and (self._git.commit_id(base) or checkout.tip(base))
            opened = opened.model_copy(
                update={"branch": branch, "base": base, "base_commit": start}
            )
        assert opened.branch
        existing = opened.branch if checkout.has_branch(opened.branch) else opened.base
        if existing and not self._job.plan_only and self._commits:
            checkout.switch(existing)
        if resumed:
            return opened
        return opened.model_copy(update={"commit": self._git.commit_id("HEAD")})

    def uncommitted(self) -> set[str]:
        return self._checkout.uncommitted() if self._checkout else set()

    def deliver(
        self, report: Report, message: str, mixed: list[str], recheck: Callable[[], Report]
    ) -> Delivery:
        checkout, push = self._checkout, self._settings.git_push
        branch = self._settings.git_branch or report.opened.branch
        if not report.change:
            return Delivery(NOTHING)
        if not checkout or not branch or not self._commits:
            return Delivery("The change is in the working tree.", changed=True)
        if under_way := checkout.under_way():
            obstacle = f"a {under_way} is under way"
        else:
            obstacle = f"{', '.join(mixed)} also holds uncommitted work of yours" if mixed else ""
        if obstacle:
            note = f"Nothing was committed, because {obstacle}. The change is in the working tree."
            if push:
                raise AgentError(note)
            return Delivery(note, changed=True)
        paths, start = [change.path for change in report.change], report.opened.commit
        if start and not checkout.differs(paths, start):
            return Delivery(NOTHING)
        checkout.switch(branch)
        checkout.commit(paths, message)
        if push:
            gitea = self._gitea()
            online = self._git.with_env(gitea.git_environment() if gitea else {})
            Checkout(self._git, online).push(branch)
        return Delivery(
            f"Committed on {branch}{' and pushed' if push else ''}.", branch, changed=True
        )


def _host(address: str) -> str:
    return address.split("://")[-1].split("/")[0].split("@")[-1].split(":")[0].lower()
