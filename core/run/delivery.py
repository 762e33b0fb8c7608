"""How a run ends: with its change delivered, with an answer, or by giving up."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace

from prefect_gitea.checks.verdict import Verdict
from prefect_gitea.digest import digest
from prefect_gitea.errors import GiteaError
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.markdown import fenced, line
from prefect_gitea.patience import outlast
from prefect_gitea.plan.brief import Failure
from prefect_gitea.plan.graph import AgentNode, EditNode, GiteaNode
from prefect_gitea.planning.reply import Answer, Blocked, Words
from prefect_gitea.result import Result, ResultDraft
from prefect_gitea.run.added_secrets import refuse_added_secrets
from prefect_gitea.run.checks import given_check, verify
from prefect_gitea.run.context import Run
from prefect_gitea.run.entries import Finished, Rejected
from prefect_gitea.run.house_style import HouseStyle
from prefect_gitea.run.journal import Journal
from prefect_gitea.run.pull_request import person
from prefect_gitea.run.replies import reply_inline, say_in_thread
from prefect_gitea.run.report import Report, refusals
from prefect_gitea.run.suggestion import suggested_config
from prefect_gitea.services import Services
from prefect_gitea.story import tell
from prefect_gitea.workspace.git import Git

PAGE_TOKENS = 100_000
WHAT_TO_ADD = "Install what is missing with `setup` in `.gitea/agent.toml`. This run used:"


def deliver(run: Run, verdict: Verdict, publish: Callable[[str], None]) -> Result:
    """Commit, push and open the pull request. `publish` first gets a page on the change."""
    services, workspace, journal = run.services, run.workspace, run.journal
    services.frontend.step("Delivering")
    change, planned = workspace.net_change(journal.patches()), journal.planned
    plan = planned.plan
    endings = {node.id: journal.endings(planned.key(node))[-1] for node in plan.nodes}
    usage, link = services.meter.total, services.flow_run_url
    template = HouseStyle.of(run.code_map, Git(workspace.root)).template
    refused = workspace.shell.network.refused
    report = Report(run.opened, plan, endings, verdict, change, usage, link, template, refused)
    diff = workspace.snapshot.diff(change, "--patch", "--text") if change else ""
    services.draft.verified = verdict.verified
    services.draft.diff_stat = workspace.snapshot.diff(change, "--stat") if change else ""
    if run.job.repo or services.settings.git_push:
        refuse_added_secrets(run, change, diff)
    services.frontend.changed(diff)
    publish(_page(report, diff))

    def recheck() -> Report:
        nonlocal report
        workspace.snapshot.accept(workspace.snapshot.changed())
        services.draft.verified = False  # if it raises
        report = replace(report, verdict=verify(run))
        services.draft.verified = report.verdict.verified
        publish(_page(report, diff))
        return report

    message = services.screen.scrub(report.commit_message(_credit(run)))
    delivery = run.target.deliver(report, message, recheck)
    tell(delivery.note, services.draft.diff_stat)
    services.draft.branch = delivery.branch
    services.draft.pull_request_url = delivery.pull_request_url
    acted = any(isinstance(node, GiteaNode) for node in plan.nodes)
    services.draft.outcome = "delivered" if delivery.changed or acted else "unchanged"

    words = plan.answer or ""
    if not delivery.changed:
        said = (endings[n.id].output for n in plan.nodes if isinstance(n, EditNode | AgentNode))
        words = "\n\n".join(filter(None, [words, *said])) or plan.summary or ""
    say_in_thread(run, words)
    outlast(lambda: reply_inline(run, plan.replies or {}, [each.path for each in change]))
    checked = report.verification() if delivery.changed else ""
    text = f"{report.title}\n{delivery.note} {checked}".strip()
    text = f"{text}\n{refusals(refused)}".strip()
    return finish(services, journal, f"{text}\n\n{words}".strip())


def _page(report: Report, diff: str) -> str:
    shown = fenced(clip_tokens(diff, PAGE_TOKENS), "diff")
    return f"## {report.title}\n\n{report.summary()}\n\n{report.evidence()}\n\n### Diff\n\n{shown}"


def answer(run: Run, reply: Answer) -> Result:
    """End with the model's answer. A question that was asked on Gitea is answered there."""
    say_in_thread(run, reply.text)
    if reply.replies:
        outlast(lambda: reply_inline(run, reply.replies, ()))
    run.services.draft.outcome = "answered"
    return finish(run.services, run.journal, reply.text)


def give_up(run: Run, failure: Failure | None, words: Words | None = None) -> Result:
    """Fail with what went wrong, and with the model's own account of it. The journal stays open."""
    errors, said = [str(failure)] if failure else [], words.text if words else ""
    if isinstance(words, Blocked):
        config = suggested_config(run.workspace, given_check(run))
        errors.insert(0, f"The environment stops this run: {line(said, 300)}")
        said += f"\n\n{WHAT_TO_ADD}\n\n{fenced(config, 'toml')}"
        run.journal.append(Rejected())
    said = f"{said}\n\n{refusals(run.workspace.shell.network.refused)}".strip()
    if not run.job.plan_only:
        say_in_thread(run, said, f"stopped-{digest(said)}")
    spent = failure and run.journal.replans() and not run.may_replan
    more = "Raise --replans for another plan. " if spent else ""
    kept = (
        f"The finished work is kept, and the same command goes on. {more}{run.target.offer_work()}"
    )
    return run.services.conclude(f"{said}\n\n{kept}".strip(), errors)


def _credit(run: Run) -> str | None:
    """The person who asked, as git writes one."""
    with suppress(GiteaError):  # They may have left, or be hidden from the token's user.
        if run.opened.asker:
            return "{} <{}>".format(*person(run.services.gitea, run.opened.asker))
    return None


def repeat_result(services: Services, journal: Journal, finished: Finished) -> Result:
    """End a flow run that was retried after its journal had ended, as it ended before."""
    services.meter.add(journal.usage())
    services.draft = ResultDraft(
        **{field.name: getattr(finished.result, field.name) for field in fields(ResultDraft)}
    )
    services.draft.nodes = [n.model_copy(update={"cached": True}) for n in finished.result.nodes]
    return services.conclude()


def finish(services: Services, journal: Journal, text: str, errors: Sequence[str] = ()) -> Result:
    """End the journal and the flow. The same command then starts a new run."""
    services.draft.text = text
    journal.append(Finished(result=services.result(errors)))
    return services.conclude(errors=errors)
