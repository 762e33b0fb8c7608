"""A campaign on a work pool. It queues its runs, gives up its slot, and comes back to look."""

from prefect_gitea.campaigns.dashboard import conclude, tally
from prefect_gitea.campaigns.request import Campaign
from prefect_gitea.errors import WaitError
from prefect_gitea.flows.campaign import open_campaign
from prefect_gitea.flows.served.form import ServedOptions, Word
from prefect_gitea.result import Result
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.tasks.campaign import apply_condition
from prefect_gitea.tasks.lease import AlreadyRunningError
from prefect_gitea.tasks.parts import BUSY_SECONDS, next_look, queue_run, solve_deployment
from prefect_gitea.tasks.served import open_unattended, starting_schedule
from prefect_gitea.tasks.states import agent_flow


@agent_flow("campaign")
def campaign(
    goal: str | None = None,
    repos: str | list[str] | None = None,
    org: Word | None = None,
    topic: Word | None = None,
    only_if: str | None = None,
    plan: Plan | None = None,
    verify: str | None = None,
    base: Word | None = None,
    max_open: int | None = None,
    after: dict[str, str] | None = None,
    dashboard: Word | None = None,
    dry_run: bool = False,
    at_once: int = 16,
    look_seconds: float = 300,
    schedule: Word | None = None,
    options: ServedOptions | None = None,
    credentials: Word = "default",
    llm: Word = "default",
) -> Result:
    """Carry out one goal in many repositories, until its pull requests are merged or closed.

    Args:
        goal: What to achieve, in words.
        repos: Patterns of OWNER/NAME, such as acme/svc-*. One that starts with ! leaves out.
        org: Only this organisation's repositories.
        topic: Only the repositories with this topic.
        only_if: Only the repositories in which this command exits 0.
        plan: A plan, in place of the model's.
        verify: The command that must pass in each repository.
        base: The branch to start from and merge into.
        max_open: The most pull requests that are open at one time.
        after: Repositories, each with those whose pull requests must be merged first.
        dashboard: The repository, as OWNER/NAME, in which one issue shows the campaign.
        dry_run: Show each diff, and change nothing on Gitea.
        at_once: The most runs that are queued or running at one time.
        look_seconds: The time between two looks at the open pull requests.
        schedule: The name of a recurring campaign. Each start is a new round.
        options: How the runs behave. `max_tokens_total` covers them all.
        credentials: The name of a Gitea credentials block.
        llm: The name of an LLM block.
    """
    with open_unattended(options, credentials, llm) as services:
        settings, solve = services.settings, solve_deployment("campaign")
        base, verify = base or settings.base, verify or settings.verify
        asked = Campaign(
            goal=goal,
            repos=repos or (),
            org=org,
            topic=topic,
            only_if=only_if,
            plan=plan,
            verify=verify,
            base=base,
            max_open=max_open,
            after=after or {},
            dashboard=dashboard,
            dry_run=dry_run,
            at_once=at_once,
            name=schedule or settings.session,
            recurring=bool(schedule or starting_schedule()),
        )
        shared = {"goal": asked.text, "base": base, "verify": verify}
        own = options and options.model_dump(mode="json", exclude_unset=True)
        parameters = {**shared, "options": own, "credentials": credentials, "llm": llm}
        try:
            with open_campaign(services, asked) as (coordinator, _):
                if coordinator.is_superseded():
                    return services.conclude("A later flow run has taken this campaign over.")
                coordinator.resume()
                apply_condition(coordinator)
                for repository, part in coordinator.start_next():
                    where = {"repo": repository.name, "part": part.model_dump(mode="json")}
                    run = queue_run(
                        services, solve, part.ticket, repository.name, parameters | where
                    )
                    coordinator.ledger.update(repository.id, flow_run=run)
                is_busy = bool(coordinator.with_status("running"))
                if is_over := not (is_busy or coordinator.has_open_work()):
                    coordinator.end()
        except AlreadyRunningError as error:
            raise WaitError(str(error), next_look(min(look_seconds, BUSY_SECONDS))) from None
        if is_over:
            return conclude(coordinator)
        pause = min(look_seconds, BUSY_SECONDS) if is_busy else look_seconds
        raise WaitError(f"{tally(services.draft.repos)}.", next_look(pause))
