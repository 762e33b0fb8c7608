"""Asking the model for a run's plans: `make_plan` for the first, and `replan` for each later one.

`workflow.py` decides when. What the model reads of a failure is in `planning/again.md`, and for a
small model in `small_model/plan.md`.
"""

from dataclasses import dataclass, replace

from prefect_gitea.agent.entries import MessagesSent, UserMessage
from prefect_gitea.agent.tools.toolbox import tools_of
from prefect_gitea.digest import digest
from prefect_gitea.errors import ModelError, PlanError
from prefect_gitea.llm.budget import is_small
from prefect_gitea.llm.meter import StuckError
from prefect_gitea.runs.checks import (
    baseline_failure,
    describe_check,
    given_check,
    has_tests,
    main_check,
    may_change_its_check,
    run_baseline,
)
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import (
    HandedOver,
    LossReported,
    PlanMade,
    PlanRejected,
    QuestionAsked,
)
from prefect_gitea.runs.handover import Takeover, account, hand_over, successor
from prefect_gitea.runs.lessons import answer_with_lessons, with_lessons
from prefect_gitea.runs.nodes.kinds import admit
from prefect_gitea.runs.plan.brief import PlanRequest
from prefect_gitea.runs.plan.graph import Plan
from prefect_gitea.runs.planning.planner import NoPlanError, Planner
from prefect_gitea.runs.planning.reply import Answer, Blocked, Question, Words
from prefect_gitea.runs.replies import say_in_thread
from prefect_gitea.runs.report import RepositoryStyle
from prefect_gitea.verify.failure import Failure
from prefect_gitea.verify.regressions import as_failure
from prefect_gitea.verify.results import Loss
from prefect_gitea.workspace.git import Git


@dataclass(frozen=True)
class LostTests:
    """The check passes, but tests that ran before the change no longer run."""

    loss: Loss


@dataclass(frozen=True)
class NewComment:
    """A maintainer has said something that the plan does not take into account."""


@dataclass(frozen=True)
class Objection:
    """The user has read the plan, and wants it changed."""

    text: str


@dataclass(frozen=True)
class Stuck:
    """The model gets no further with a failure, and another has yet to have its turn."""

    why: str
    """What the model did, such as "gave up"."""
    failure: Failure


Reason = Failure | LostTests | NewComment | Objection | Stuck
"""Why a run plans again. A `Failure` is that of a node or of the check."""


@dataclass(frozen=True)
class Planned:
    """The journal's current plan is ready to run."""


@dataclass(frozen=True)
class NoPlan:
    """The model has no further plan."""

    failure: Failure | None = None
    """What stays broken."""
    words: Answer | Blocked | None = None
    """What the model said instead."""


Outcome = Planned | Question | NoPlan


def make_plan(run: Run) -> Planned | Words:
    """Put the first plan into the journal. A resumed run has one, and goes on with it."""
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
        recent = journal.since(PlanMade, PlanRejected)
        asked = any(isinstance(entry, QuestionAsked) for entry in recent)
        return _continue_from_comments(run) if asked else Planned()
    plan = ready or _ask(run)
    if isinstance(plan, Plan):
        plan = with_lessons(run, plan)
    elif isinstance(plan, Answer):
        plan = answer_with_lessons(run, plan)
    if isinstance(plan, Answer) and run.job.merge_base:  # The merge is still to be delivered.
        plan = Plan(nodes=(), answer=plan.text or None)
    if not isinstance(plan, Plan):
        return plan
    _admit(run, plan)
    journal.append(PlanMade(plan=plan, by_user=bool(given)))
    return Planned()


def judged(run: Run, reason: Reason) -> Reason:
    """Return `Stuck` in place of a failure that is another model's to mend."""
    if not isinstance(reason, Failure) or run.journal.awaits_new_model():
        return reason
    if not (other := successor(run)):
        return reason
    # A model that a restart names simply goes on, while the run may plan again.
    is_due = not run.may_replan or (other.escalated and run.journal.replans() > 0)
    return Stuck("did not get its change to pass", reason) if is_due else reason


def may_replan(run: Run, reason: Reason) -> bool:
    """Tell whether `--replans` allows another plan. One that a person asks for is never refused."""
    match reason:
        case Failure():
            return run.may_replan or run.journal.awaits_new_model() or has_news(run)
        case LostTests():
            return run.may_replan and not run.journal.last(LossReported)
        case NewComment() | Objection() | Stuck():
            return True


def replan(run: Run, reason: Reason) -> Outcome:
    """Tell the model why the plan will not do, and put its next plan into the journal."""
    match reason:
        case Failure():
            outcome = _plan_repair(run, reason)
            gave_up = isinstance(outcome, NoPlan) and successor(run)
            return replan(run, Stuck("gave up", reason)) if gave_up else outcome
        case Stuck(why, failure):
            _passed_on(run, why)
            return replan(run, failure)
        case LostTests(loss):  # Asked once. The change is delivered even if they stay lost.
            outcome = _plan_repair(run, as_failure(loss))
            words = outcome.words if isinstance(outcome, NoPlan) else outcome
            if isinstance(words, Words):
                _say(run, words.text, "lost-tests")
            run.journal.append(LossReported())
            return outcome if isinstance(outcome, Planned) else NoPlan()
        case NewComment():
            run.failure = None
            reply = _continue_from_comments(run)
            return NoPlan(words=reply) if isinstance(reply, Blocked) else reply
        case Objection(text):
            if isinstance(plan := _ask(run, text), Plan):
                following = run.journal.following(with_lessons(run, plan))
                run.journal.append(following.model_copy(update={"asked_for": True}))
            else:  # The model only answers, so the plan stands.
                run.services.say(plan.text)
                run.journal.append(PlanRejected())
            return Planned()


def has_news(run: Run, now: bool = True) -> bool:
    """Tell whether a maintainer has commented since the plan was made. `now` asks Gitea afresh."""
    run.listener.news(now)
    said = (entry for entry in run.journal.since(PlanMade) if isinstance(entry, UserMessage))
    return run.services.has_model and any(message.steers for message in said)


def _plan_repair(run: Run, failure: Failure) -> Outcome:
    """Show the model what failed, and have it plan the remaining work."""
    services = run.services
    if not services.has_model:
        return NoPlan(failure)
    services.say(f"{failure.what.removesuffix('.')}. Planning what is left.")
    # A refused reply has no output, and the planner still needs to see what is broken.
    run.failure = replace(failure, output=failure.output.strip() or run.brief().evidence)
    try:
        reply = _ask(run)
    except (NoPlanError, ModelError) as error:
        if error.passing:
            raise
        services.say(f"No new plan: {error}")
        return NoPlan(failure)
    if isinstance(reply, Question):
        return reply
    if isinstance(reply, Plan):
        other_check = reply.verify != run.journal.planned.plan.verify and may_change_its_check(run)
        if other_check or len(reply.nodes) != len(run.journal.finished_nodes()):
            return _adopt(run, reply)
    run.journal.append(PlanRejected())
    return NoPlan(failure, None if isinstance(reply, Plan) else reply)


def _continue_from_comments(run: Run) -> Planned | Blocked | Question:
    """Let the model go on from what people have said. If it only answers, the plan stands."""
    reply, current = _ask(run), run.journal.planned.plan
    run.failure = None
    if isinstance(reply, Plan) and reply.answer and _adds_nothing(reply, current):
        reply = Answer(reply.answer)
    if isinstance(reply, Answer):
        _say(run, reply.text, f"answer-{digest(reply.text)}")
        reply = current
    return _adopt(run, reply) if isinstance(reply, Plan) else reply


def _adds_nothing(reply: Plan, plan: Plan) -> bool:
    """Tell whether a reply is a plan only because it repeats the model's earlier edits."""
    return not (reply.title or reply.summary) and all(node in plan.nodes for node in reply.nodes)


def _adopt(run: Run, plan: Plan) -> Planned:
    """Make it the current plan. A binding check stays, as do texts that it does not replace."""
    current = run.journal.planned.plan
    kept = {
        "verify": plan.verify if may_change_its_check(run) else current.verify,
        "title": plan.title or current.title,
        "summary": plan.summary or current.summary,
        "remaining": current.remaining if plan.remaining is None else plan.remaining,
        "answer": plan.answer or current.answer,
        "replies": (current.replies or {}) | (plan.replies or {}) or None,
    }
    run.journal.append(run.journal.following(with_lessons(run, plan.model_copy(update=kept))))
    return Planned()


def _say(run: Run, text: str, name: str) -> None:
    run.services.say(text)
    say_in_thread(run, text, name)


def _only_a_clean_merge(run: Run) -> bool:
    return run.job.merge_base and not run.job.goal and not run.opened.conflicts


def _passed_on(run: Run, why: str) -> bool:
    """Give the next model its turn, if there is one."""
    if other := successor(run):
        hand_over(run, other, why)
    return bool(other)


def _ask(run: Run, objection: str = "") -> Plan | Words:
    """Get a reply from the model whose turn it is, or from the next if that one gets stuck."""
    while True:
        try:
            reply = _ask_model(run, objection)
        except (StuckError, NoPlanError) as error:
            why = error.why if isinstance(error, StuckError) else "gave no valid plan"
            if not _passed_on(run, why):
                raise
        else:
            if not (isinstance(reply, Blocked) and _passed_on(run, "gave up")):
                return reply


def _ask_model(run: Run, objection: str) -> Plan | Words:
    """Run the planner until the model gives an acceptable reply."""
    services, journal = run.services, run.journal
    model, plans = services.model(services.settings.planner), journal.all(PlanMade)
    style = RepositoryStyle.of(run.code_map, Git(run.workspace.root))
    request = PlanRequest(
        run.brief(),
        check=main_check(run),
        given=bool(given_check(run)) or run.job.onboarding or has_tests(run),
        about_check=_about_check(run),
        has_actions=bool(run.opened.repo),
        replanning=bool(plans),
        finished=journal.finished_nodes(),
        tried=frozenset(journal.files_of_failed_nodes()),
        replans=journal.replans(),
        objection=objection,
        account=account(run),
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
        elif run.job.onboarding or (
            run.job.verify and run.failure and not request.may_want_nothing
        ):
            raise PlanError("The check fails, so an answer is not enough.")
        elif not (reply.text or reply.replies or request.may_want_nothing):
            raise PlanError("The answer is empty.")

    services.step("Planning")
    # A capable model's conversation goes on from plan to plan. A small one copies its old answers.
    new = f"plan/{len(plans)}/{len(journal.all(PlanRejected))}"
    new += f"-{len(turns)}" if (turns := journal.all(HandedOver)) else ""
    sent = (entry for entry in journal.since(HandedOver) if isinstance(entry, MessagesSent))
    begun = (each.chat for each in sent if each.chat.startswith("plan/"))
    chat = f"small-{new}" if is_small(model) else next(begun, new)
    try:
        planner = Planner(run, model, request, acceptable, tools_of(Takeover(run)) if turns else ())
        while True:
            pending = [  # A model that takes over gets the unfinished edits too.
                call.model_copy(update={"chat": chat}) if call.chat.startswith("plan/") else call
                for call in journal.pending_calls()
            ]
            reply = planner.plan(chat, f"{new}/{digest(objection)}", pending)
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
