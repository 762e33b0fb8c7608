"""A run's plans: the first, those for what is left after a failure, and leave to run them."""

from dataclasses import replace

from prefect_gitea.agent.entries import MessagesSent, UserMessage
from prefect_gitea.digest import digest
from prefect_gitea.errors import DeniedError, ModelError, PlanError
from prefect_gitea.llm.budget import is_small
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import Baseline, LossReported, PlanMade, PlanRejected, QuestionAsked
from prefect_gitea.runs.nodes.kinds import admit
from prefect_gitea.runs.plan.brief import Failure, PlanRequest
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.runs.planning.planner import NoPlanError, Planner
from prefect_gitea.runs.planning.reply import Answer, Blocked, Question, Words
from prefect_gitea.runs.replies import say_in_thread
from prefect_gitea.runs.report import RepositoryStyle
from prefect_gitea.verify.judge import baseline_failure, describe_check, given_check, run_baseline
from prefect_gitea.verify.regressions import as_failure
from prefect_gitea.verify.results import Loss
from prefect_gitea.workspace.git import Git


def make_plan(run: Run) -> Words | None:
    """Put a plan into the journal, unless one is there or the goal is only a question."""
    journal, given = run.journal, run.job.plan
    ready = given or (Plan(nodes=()) if _only_a_clean_merge(run) else None)
    if not journal.last(PlanMade):
        if not ready:
            run.services.model(run.services.settings.planner)  # missing: say so before any check
        run_baseline(run)
    run.failure = baseline_failure(run)
    if journal.last(PlanMade):
        if given and given != journal.binding_plan.plan:
            _admit(run, given)
            journal.append(journal.revised(given))
        asked = any(
            isinstance(entry, QuestionAsked) for entry in journal.since(PlanMade, PlanRejected)
        )
        return plan_on(run) if asked else None
    plan = ready or _ask(run)
    if isinstance(plan, Answer) and run.job.merge_base:  # The merge is still to be delivered.
        plan = Plan(nodes=(), answer=plan.text or None)
    if not isinstance(plan, Plan):
        return plan
    _admit(run, plan)
    journal.append(PlanMade(plan=plan, by_user=bool(given)))
    return None


def plan_what_is_left(run: Run, failure: Failure) -> bool | Words:
    """Plan the remaining work. With no plan it returns False, or what the model said instead."""
    services = run.services
    if not services.has_model:
        return False
    services.say(f"{failure.what.removesuffix('.')}. Planning what is left.")
    # A refused reply has no output, and the planner still needs to see what is broken.
    run.failure = replace(failure, output=failure.output.strip() or run.brief().evidence)
    try:
        plan = _ask(run)
    except (NoPlanError, ModelError) as error:
        if error.passing:
            raise
        services.say(f"No new plan: {error}")
        return False
    if isinstance(plan, Question):
        return plan
    if not isinstance(plan, Plan) or len(plan.nodes) == len(run.journal.finished_nodes()):
        run.journal.append(PlanRejected())
        return False if isinstance(plan, Plan) else plan
    _follow_with(run, plan)
    return True


def plan_for_lost_tests(run: Run, lost: Loss) -> bool:
    """Ask the model, once, to bring back the tests that no longer run. True if it has a plan."""
    if run.journal.last(LossReported):
        return False
    planned = plan_what_is_left(run, as_failure(lost))
    if not isinstance(planned, bool):
        run.services.say(planned.text)
        say_in_thread(run, planned.text, "lost-tests")
    run.journal.append(LossReported())
    return planned is True


def has_news(run: Run, now: bool = True) -> bool:
    """Whether someone who may ask has said what the plan does not take into account."""
    run.listener.news(now)
    said = (entry for entry in run.journal.since(PlanMade) if isinstance(entry, UserMessage))
    return run.services.has_model and any(heard.steers for heard in said)


def plan_for_news(run: Run) -> Blocked | Question | None:
    run.failure = None
    return plan_on(run)


def plan_on(run: Run) -> Blocked | Question | None:
    """Let the model go on from what people have said. If it only answers, the plan stands."""
    reply = _ask(run)
    run.failure = None
    if isinstance(reply, Plan) and reply.answer and _adds_nothing(reply, run.journal.planned.plan):
        reply = Answer(reply.answer)
    if isinstance(reply, Plan):
        _follow_with(run, reply)
    elif isinstance(reply, Answer):
        run.services.say(reply.text)
        say_in_thread(run, reply.text, f"answer-{digest(reply.text)}")
        _follow_with(run, run.journal.planned.plan)
    else:
        return reply
    return None


def _adds_nothing(reply: Plan, plan: Plan) -> bool:
    """Whether a reply is a plan only because the model's earlier edits still wait in one."""
    return not (reply.title or reply.summary) and all(node in plan.nodes for node in reply.nodes)


def _follow_with(run: Run, plan: Plan) -> None:
    """Make it the current plan. The check stays, and so do the words that it does not replace."""
    planned = run.journal.planned
    kept = {
        "verify": planned.plan.verify,
        "title": plan.title or planned.plan.title,
        "summary": plan.summary or planned.plan.summary,
        "answer": plan.answer or planned.plan.answer,
        "replies": (planned.plan.replies or {}) | (plan.replies or {}) or None,
    }
    run.journal.append(run.journal.following(plan.model_copy(update=kept)))


def plan_otherwise(run: Run, objection: str) -> None:
    """Have the model change its plan as the user asks. If it only answers, the plan stands."""
    plan = _ask(run, objection)
    if not isinstance(plan, Plan):
        run.services.say(plan.text)
        run.journal.append(PlanRejected())
    else:
        run.journal.append(run.journal.following(plan).model_copy(update={"asked_for": True}))


def ask_permission(run: Run) -> str | None:
    """Show the plan, and ask once for all that it needs. Returns what the user wants changed."""
    planned, policy, frontend = run.journal.planned, run.services.policy, run.services.frontend
    run.list_nodes()
    asked = admit(run, planned.plan, policy)
    frontend.planned(planned.plan)
    if not asked and not (run.job.approval and frontend.interactive):
        return None
    if run.journal.binding_plan.by_user or not run.services.has_model:
        answer: bool | str = frontend.confirm("Run this plan?")
    else:
        answer = frontend.discuss("Run this plan?")
    if isinstance(answer, str):
        return answer
    if not answer:
        raise DeniedError("The plan was not approved. --fresh makes a new one.")
    policy.approved.update(asked)
    return None


def _only_a_clean_merge(run: Run) -> bool:
    return run.job.merge_base and not run.job.goal and not run.opened.conflicts


def _ask(run: Run, objection: str = "") -> Plan | Words:
    services, journal, baseline = run.services, run.journal, run.journal.last(Baseline)
    model, plans = services.model(services.settings.planner), journal.all(PlanMade)
    style = RepositoryStyle.of(run.code_map, Git(run.workspace.root))
    request = PlanRequest(
        run.brief(),
        check=given_check(run) or (baseline.outcome.command if baseline else None),
        given=bool(given_check(run)),
        about_check=_about_check(run),
        has_actions=bool(run.opened.repo),
        replanning=bool(plans),
        finished=journal.finished_nodes(),
        tried=frozenset(journal.files_of_failed_nodes()),
        replans=sum(not (planned.by_user or planned.asked_for) for planned in plans[1:]),
        objection=objection,
        may_want_nothing=bool(run.job.request and run.job.goal and not plans),
        template=style.template if run.job.repo else "",
        subjects=tuple(style.subjects),
    )

    def acceptable(reply: Plan | Words) -> None:
        if isinstance(reply, Plan):
            _admit(run, reply)
        elif not isinstance(reply, Answer) or plans:
            return
        elif run.opened.conflicts:
            raise PlanError("The merge has conflicts, so an answer is not enough.")
        elif run.job.verify and run.failure and not request.may_want_nothing:
            raise PlanError("The check fails, so an answer is not enough.")
        elif not (reply.text or reply.replies or request.may_want_nothing):
            raise PlanError("The answer is empty.")

    services.frontend.step("Planning")
    # A capable model's conversation goes on from plan to plan. A small one copies its old answers.
    new = f"plan/{len(plans)}/{len(journal.all(PlanRejected))}"
    begun = (told.chat for told in journal.all(MessagesSent) if told.chat.startswith("plan/"))
    chat = f"small-{new}" if is_small(model) else next(begun, new)
    try:
        planner = Planner(run, model, request, acceptable)
        while True:
            reply = planner.plan(chat, f"{new}/{digest(objection)}", journal.pending_calls())
            if not (isinstance(reply, Question) and _answered_on_terminal(run, reply)):
                return reply
    except NoPlanError:
        journal.append(PlanRejected())
        raise


def _about_check(run: Run) -> str:
    if not (failed := run.workspace.setup_failure):
        return describe_check(run)
    return f"{Failure.of('Installing the dependencies with', failed)}\n{describe_check(run)}"


def _answered_on_terminal(run: Run, question: Question) -> bool:
    if answer := run.services.frontend.ask(f"{question.text}\n>"):
        run.journal.append(
            UserMessage(text=f"You asked: {question.text}\nThe user answers: {answer}")
        )
    return bool(answer)


def _admit(run: Run, plan: Plan) -> None:
    """Refuse a plan that cannot run. The mode `plan` denies running one, and not making one."""
    policy = run.services.policy
    admit(run, plan, replace(policy, mode="ci") if policy.mode == "plan" else policy)
