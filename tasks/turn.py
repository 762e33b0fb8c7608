"""One served run at a time on a branch."""

from prefect_gitea.services import Services
from prefect_gitea.tasks import lease


def take_turn(services: Services, repo: str, branch: str) -> None:
    lease.take_turn(repo, branch)
