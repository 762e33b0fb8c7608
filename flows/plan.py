"""From a goal to a plan, with nothing changed."""

import json
from contextlib import ExitStack
from pathlib import Path

from prefect_gitea.digest import digest
from prefect_gitea.result import Result
from prefect_gitea.runs.checks import given_check
from prefect_gitea.runs.delivery import finish, give_up
from prefect_gitea.runs.identity import identify
from prefect_gitea.runs.job import Job, given_plan
from prefect_gitea.runs.opening import open_run
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.runs.planning.reply import Blocked, Question
from prefect_gitea.runs.plans import Planned, make_plan
from prefect_gitea.settings import Options
from prefect_gitea.tasks.journal import name_flow_run, own_journal
from prefect_gitea.tasks.services import open_services
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.tasks.steps import Steps


@agent_flow("plan")
def plan(
    goal: str | None = None,
    repo: str | None = None,
    directory: Path | None = None,
    base: str | None = None,
    issue: int | None = None,
    plan: Plan | Path | None = None,
    verify: str | None = None,
    options: Options | None = None,
) -> Result:
    """Make a plan. The result's text is its JSON, complete enough for `solve` to run it alone."""
    with open_services(options) as services, ExitStack() as stack:
        job = Job(goal, repo, directory, base, issue, given_plan(plan), verify, plan_only=True)
        steps, (identity, asked) = Steps(services), identify(services, job)
        name_flow_run(services, job, asked)
        journal = stack.enter_context(own_journal(services, digest("plan", identity)))
        opening = open_run(services, job, asked, journal)
        run = steps.run("open workspace", stack.enter_context, opening)
        stack.enter_context(steps.showing(run))
        if isinstance(reply := steps.run("plan", make_plan, run), Blocked):
            return give_up(run, None, reply)
        if not isinstance(reply, Planned):
            kind = "question" if isinstance(reply, Question) else "answer"
            return finish(services, journal, json.dumps({kind: reply.text}, indent=2))
        made = journal.planned.plan
        whole = {"goal": run.opened.goal, "verify": given_check(run) or made.verify}
        return finish(services, journal, made.model_copy(update=whole).to_json())
