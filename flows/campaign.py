"""From one goal to a pull request in each of many repositories."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from prefect_gitea.agent.services import Services
from prefect_gitea.campaigns.coordinator import Coordinator
from prefect_gitea.campaigns.dashboard import Dashboard, conclude
from prefect_gitea.campaigns.request import Campaign
from prefect_gitea.campaigns.scheduler import read_order
from prefect_gitea.campaigns.selection import Selection, select_repositories
from prefect_gitea.errors import DeniedError
from prefect_gitea.flows.part import solve_part
from prefect_gitea.markdown import line
from prefect_gitea.result import Result
from prefect_gitea.runs.job import given_plan
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.settings import Options
from prefect_gitea.tasks.campaign import (
    Publisher,
    apply_condition,
    collect_queued,
    collect_subflow,
    open_coordinator,
    recover_lost,
)
from prefect_gitea.tasks.parts import SubflowPool
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.tasks.steps import Steps


@agent_flow("campaign")
def campaign(
    goal: str | None = None,
    repos: str | list[str] | None = None,
    org: str | None = None,
    topic: str | None = None,
    only_if: str | None = None,
    plan: Plan | Path | None = None,
    verify: str | None = None,
    base: str | None = None,
    max_open: int | None = None,
    after: dict[str, str] | None = None,
    dashboard: str | None = None,
    dry_run: bool = False,
    at_once: int = 4,
    options: Options | None = None,
    credentials: str = "default",
    llm: str = "default",
) -> Result:
    """Carry out one goal in many repositories. If one of them fails, this raises `RunError`.

    Args:
        goal: What to achieve, in words.
        repos: Patterns of OWNER/NAME, such as acme/svc-*. One that starts with ! leaves out.
        org: Only this organisation's repositories.
        topic: Only the repositories with this topic.
        only_if: Only the repositories in which this command exits 0.
        plan: A plan, or its file, in place of the model's.
        verify: The command that must pass in each repository.
        base: The branch to start from and merge into.
        max_open: The most pull requests that are open at one time.
        after: Repositories, each with those whose pull requests must be merged first.
        dashboard: The repository, as OWNER/NAME, in which one issue shows the campaign.
        dry_run: Show each diff, and change nothing on Gitea.
        at_once: The most repositories that are worked on at one time.
        options: How the runs behave. `max_tokens_total` covers them all.
        credentials: The name of a Gitea credentials block.
        llm: The name of an LLM block.
    """
    with open_services(options, credentials, llm) as services:
        asked = Campaign(
            goal=goal,
            repos=repos or (),
            org=org,
            topic=topic,
            only_if=only_if,
            plan=given_plan(plan),
            verify=verify,
            base=base,
            max_open=max_open,
            after=after or {},
            dashboard=dashboard,
            dry_run=dry_run,
            at_once=at_once,
            name=services.settings.session,
        )
        with (
            open_campaign(services, asked) as (coordinator, publisher),
            SubflowPool(services, at_once, partial(collect_subflow, coordinator)) as pool,
        ):
            steps = Steps(services)
            steps.run("look at the pull requests", coordinator.begin)
            if coordinator.untested():
                steps.run("only if", apply_condition, coordinator)
            services.step("")
            while True:
                for repository, part in coordinator.start_next():
                    given = (repository.name, asked.text, base, verify, part, options)
                    pool.start(repository, partial(solve_part, *given, credentials, llm))
                publisher.changed()
                if not pool.busy:
                    break
                while not pool.collect(seconds=0.5):
                    publisher.publish()
            coordinator.end()
        return conclude(coordinator)


@contextmanager
def open_campaign(services: Services, asked: Campaign) -> Iterator[tuple[Coordinator, Publisher]]:
    """Pick the repositories and take the campaign up. A wrong call ends before anything changes."""
    services.step("Picking the repositories")
    selection = select_repositories(services.gitea, asked)
    order = read_order(asked.after, selection)
    dashboard = Dashboard(services.gitea, asked, asked.dashboard) if asked.dashboard else None
    services.screen.check(asked.text, "the goal")
    if not (asked.plan or services.served):
        services.model(services.settings.planner)  # missing: say so once, and not for each
    services.say(str(selection))
    _ask_permission(services, asked, selection)
    with open_coordinator(services, asked, order) as coordinator:
        recover_lost(coordinator)
        collect_queued(coordinator)
        publisher = Publisher(coordinator, None if asked.dry_run else dashboard)
        try:
            yield coordinator, publisher
        finally:
            publisher.changed()
            publisher.publish(now=True)


def _ask_permission(services: Services, asked: Campaign, selection: Selection) -> None:
    """On a terminal ask once, since the runs themselves ask nothing."""
    if services.frontend.interactive and not services.settings.permission_mode:
        services.say(line(", ".join(each.name for each in selection.repositories), 2000))
        doing = "" if asked.dry_run else ", and open pull requests"
        if not services.frontend.confirm(f"Run commands in clones of these{doing}?"):
            raise DeniedError("The campaign was not started.")
