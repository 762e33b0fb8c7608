"""Install the label and the webhook on a repository or an organisation. Twice is harmless."""

from dataclasses import dataclass
from typing import Any

from prefect_gitea.errors import GiteaError, UsageError
from prefect_gitea.gitea.access import WriteAccess
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.posts import Label
from prefect_gitea.triggers.table import webhook_events


@dataclass(frozen=True)
class Place:
    """One repository, as OWNER/NAME, or all of an organisation's."""

    repo: str | None = None
    org: str | None = None

    def __str__(self) -> str:
        return self.repo or f"the organisation {self.org}"

    def call(self, gitea: Gitea, on_repo: str, on_org: str, **arguments: Any) -> Any:
        try:
            if self.repo:
                return gitea.repo(self.repo).whole(on_repo, **arguments)
            return gitea.whole(on_org, org=self.org, **arguments)
        except GiteaError as error:
            if error.status != 403:
                raise UsageError(str(error)) from None
            raise UsageError(
                f"{error} Give the token of an administrator of {self} as --admin-token. "
                "It is used now, and not stored."
            ) from None


def bot_name(gitea: Gitea, repo: str | None) -> str:
    """Return the token's user, who must be able to write to `repo`."""
    try:
        bot = str(gitea.call("user_get_current")["login"])
        if repo and not gitea.repo(repo).call("repo_get")["permissions"]["push"]:
            raise UsageError(f"{bot} cannot write to {repo}. Add it as a collaborator who can.")
    except GiteaError as error:
        raise UsageError(str(error)) from None
    return bot


def access_warning(gitea: Gitea, place: Place) -> str | None:
    """Say what to do if the token's user cannot tell a repository's writers from its readers."""
    wanted = (place.repo or place.org or "").lower()
    for name in (each["full_name"] for each in gitea.each("user_current_list_repos")):
        is_here = wanted in (name.lower(), name.lower().split("/")[0])
        if is_here and (teams := WriteAccess(gitea.repo(name)).unseen_teams):
            return (
                f"A team only reads {name}, so Gitea does not tell the bot who may write, and it "
                f"may refuse members of {', '.join(teams)}. Put the bot into the teams that write, "
                "and give its token the scope read:organization, or use --allow-user."
            )
    return None


def install_label(gitea: Gitea, place: Place, name: str) -> None:
    labels = place.call(gitea, "issue_list_labels", "org_list_labels")
    if not any(Label.model_validate(label).is_named(name) for label in labels):
        look = {"color": "#6f42c1", "description": "Hand this to the coding agent"}
        place.call(gitea, "issue_create_label", "org_create_label", name=name, **look)


def install_webhook(gitea: Gitea, place: Place, url: str, secret: str) -> None:
    """Add the webhook, in place of an earlier one for `url`, whose secret Gitea cannot edit."""
    earlier = place.call(gitea, "repo_list_hooks", "org_list_hooks")
    add_hook(gitea, place, url, secret, *webhook_events())
    for hook in earlier:
        if hook["config"].get("url") == url:
            remove_hook(gitea, place, hook["id"])


def add_hook(gitea: Gitea, place: Place, url: str, secret: str, *events: str) -> int:
    config = {"url": url, "content_type": "json", "secret": secret}
    hook = {"type": "gitea", "active": True, "config": config, "events": list(events)}
    return int(place.call(gitea, "repo_create_hook", "org_create_hook", **hook)["id"])


def remove_hook(gitea: Gitea, place: Place, hook: int) -> None:
    place.call(gitea, "repo_delete_hook", "org_delete_hook", id=hook)
