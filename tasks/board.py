"""Showing a campaign's table: to whoever watches, as a Prefect artifact, and in its issue."""

import time
from uuid import UUID

from prefect_gitea.campaigning.dashboard import Dashboard
from prefect_gitea.campaigning.rollout import Rollout
from prefect_gitea.campaigning.table import page, standing
from prefect_gitea.errors import GiteaError
from prefect_gitea.tasks.artifacts import put_artifact

PUBLISH_SECONDS = 10
"""Gitea keeps each edit of an issue, so changes are gathered."""


class Board:
    def __init__(self, rollout: Rollout, dashboard: Dashboard | None) -> None:
        self._rollout = rollout
        self._dashboard = dashboard
        self._published = float("-inf")
        self._is_stale = True
        self._url: str | None = None

    def changed(self) -> None:
        """Show the table to whoever watches, and publish it if that is due."""
        services = self._rollout.services
        services.draft.repos = standing(self._rollout)
        services.frontend.repos_changed(services.draft.repos)
        self._is_stale = True
        self.publish()

    def publish(self, now: bool = False) -> None:
        if not self._is_stale or not (now or time.monotonic() - self._published > PUBLISH_SECONDS):
            return
        self._is_stale, self._published = False, time.monotonic()
        rollout, services, dashboard = self._rollout, self._rollout.services, self._dashboard
        whole = services.screen.scrub(page(rollout.campaign.text, services.draft.repos))
        key = f"campaign-{rollout.campaign.key}"
        put_artifact(UUID(services.flow_run_id), key, "The campaign's repositories", whole)
        if not dashboard:
            return
        try:
            shown = page(rollout.campaign.text, standing(rollout, dashboard.may_name))
            dashboard.show(shown, followed=services.served)
        except GiteaError as error:
            self._is_stale = True
            services.say(f"The dashboard is not up to date: {error}")
        if dashboard.url and not self._url:
            self._url = dashboard.url
            services.say(f"Dashboard: {self._url}")
