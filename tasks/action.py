"""The Prefect task that runs any Gitea action from a user's flow."""

from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from prefect_gitea.blocks.credentials import GiteaCredentials
from prefect_gitea.settings import Settings


@task(name="gitea-action", task_run_name="{name}", cache_policy=NO_CACHE)
def gitea_action(
    name: str,
    arguments: dict[str, Any] | None = None,
    *,
    repo: str | None = None,
    all_pages: bool = False,
    credentials: str | GiteaCredentials = "default",
) -> Any:
    """Run one Gitea action and return its result.

    The client retries reads. The task has no retries of its own, which could repeat a write.
    """
    if isinstance(credentials, str):
        credentials = GiteaCredentials.resolve(Settings.current(), credentials)
    with credentials.get_client() as client:
        gitea = client.repo(repo) if repo else client
        return (gitea.whole if all_pages else gitea.call)(name, **arguments or {})
