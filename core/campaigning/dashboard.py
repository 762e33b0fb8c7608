"""The one issue that shows a campaign."""

from datetime import UTC, datetime
from typing import Any

from prefect_gitea.campaigning.picking import Repository, Secrecy
from prefect_gitea.campaigning.request import Campaign
from prefect_gitea.errors import GiteaError, UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.markdown import MARK

FOLLOWED = "The campaign's flow run updates this, until it ends or is cancelled."
NOT_FOLLOWED = "To refresh this, start the campaign again with the same command."


class Dashboard:
    def __init__(self, gitea: Gitea, campaign: Campaign, name: str) -> None:
        self._gitea, self._repo = gitea, gitea.repo(name)
        try:
            found = self._repo.call("repo_get")
        except GiteaError as error:
            if error.status not in (403, 404):
                raise
            raise UsageError(f"--dashboard: there is no {name} that the token can see.") from None
        if found["archived"] or not found["has_issues"] or found.get("external_tracker"):
            raise UsageError(f"--dashboard: {name} takes no issues.")
        self._home = Repository.of(found)
        self._title = f"Campaign: {campaign.title}"
        self._marker = f"<!-- {MARK}:campaign:1 {campaign.key} -->"
        self._issue: Any = None

    @property
    def url(self) -> str | None:
        return self._issue and self._gitea.web_url(self._home.name, "issues", self._issue["number"])

    def may_name(self, repository: Repository) -> bool:
        return self._home.secrecy == Secrecy.PRIVATE or repository.may_be_shown_in(self._home)

    def show(self, page: str, followed: bool) -> None:
        """Put the page into the issue, which is found by its marker before it is made.

        Gitea keeps every edit, so a campaign that keeps looking makes none for the time alone.
        """
        content = f"{FOLLOWED if followed else NOT_FOLLOWED}\n\n{page}"
        body = f"{self._marker}\nAs of {datetime.now(UTC):%Y-%m-%d %H:%M} UTC. {content}"
        issue, self._issue = self._issue or self._find(), None  # After a failure, look again.
        if not issue:
            issue = self._repo.call("issue_create_issue", title=self._title, body=body)
        elif not issue["body"].endswith(content if followed else body):
            issue = self._repo.call("issue_edit_issue", index=issue["number"], body=body)
        self._issue = issue

    def _find(self) -> Any:
        bot = self._gitea.call("user_get_current")["login"]
        own = self._repo.each("issue_list_issues", state="all", type="issues", created_by=bot)
        return next((issue for issue in own if self._marker in (issue["body"] or "")), None)
