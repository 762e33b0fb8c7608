"""What surrounds every served flow: the operator's settings, the status comment and the turn."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from prefect.context import FlowRunContext

from prefect_gitea.advice import Advice
from prefect_gitea.errors import GiteaError, UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.gitea.remote import describe_repository
from prefect_gitea.services import Services
from prefect_gitea.settings import Options, Route, Settings, routed
from prefect_gitea.tasks.comeback import coming_back
from prefect_gitea.tasks.progress import REQUEST, Progress
from prefect_gitea.tasks.services import open_services

HANDED = "GITEA_AGENT_SERVED_SETTINGS"
"""A variable that brings the options of `serve` or `deploy` to a run's process, as JSON."""


@dataclass(frozen=True)
class Served:
    services: Services
    repo: Gitea
    name: str
    default_branch: str
    request: str | None
    """The key of the request on Gitea that it answers. A new one starts from the latest base."""

    def pull_request(self, number: int) -> dict[str, Any]:
        with _explaining_404(f"{self.name} has no pull request #{number}."):
            return dict(self.repo.call("repo_get_pull_request", index=number))


@contextmanager
def open_served(
    repo: str,
    number: int | None,
    options: Options | None,
    credentials: str,
    llm: str,
) -> Iterator[Served]:
    """The body of a served flow. `number` is the issue or pull request on which it reports."""
    with open_unattended(options, credentials, llm) as services:
        context, progress = FlowRunContext.get(), services.frontend
        assert context and context.flow_run and isinstance(progress, Progress)
        found = describe_repository(services.gitea, repo)
        confined = services.gitea.confined_to(found["full_name"])
        if number:
            with _explaining_404(f"{repo} has no issue or pull request #{number}."):
                progress.show_on(services, confined, number)
        request = str(context.flow_run.labels.get(REQUEST, "")) or None
        yield Served(services, confined, found["full_name"], found["default_branch"], request)


@contextmanager
def open_unattended(options: Options | None, credentials: str, llm: str) -> Iterator[Services]:
    """The services of a served flow, before it is tied to a repository."""
    context, settings = FlowRunContext.get(), served_settings()
    assert context and context.flow_run
    progress = Progress(context.flow_run)
    with (
        settings.active(),
        progress.active(),
        progress.editing(),
        open_services(options, credentials, llm) as services,
        coming_back(context.flow_run, services, progress),
    ):
        services.served, services.advice = True, Advice.of(settings, credentials, llm)
        yield services


def served_settings() -> Settings:
    """The settings of a served run.

    Whoever can write an issue steers a served run, so what is unsaid takes the safe value.
    """
    handed = os.getenv(HANDED)
    settings = Settings.load(json.loads(handed)) if handed else Settings.current()
    safe = {"sandbox": settings.sandbox or "required"}
    offline = {"network": False} if settings.network is None and settings.sandbox != "off" else {}
    # These name one piece of work, and would make every request the same one.
    single = routed(Route.NONE, Route.PARAMETER)
    own = {name: field.default for name, field in Options.model_fields.items() if name in single}
    return settings.model_copy(update=safe | offline | own).giving_way(routed(Route.BLOCK))


@contextmanager
def _explaining_404(message: str) -> Iterator[None]:
    try:
        yield
    except GiteaError as error:
        if error.status == 404:
            raise UsageError(message) from None
        raise
