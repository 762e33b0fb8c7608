"""The refusal of a run that is alive."""

from prefect_gitea.tasks.lease import AlreadyRunningError

__all__ = ["AlreadyRunningError"]
