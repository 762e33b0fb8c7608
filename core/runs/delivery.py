"""How a run ends: with its change delivered, with an answer, or by giving up."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace

from prefect_gitea.agent.services import Services
from prefect_gitea.digest import digest
from prefect_gitea.errors import BlockedError, EditError, GiteaError
from prefect_gitea.events import Committing, Delivered
from prefect_gitea.frontend import wording
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.markdown import LONGEST_TEXT, fenced, line
from prefect_gitea.result import Result, ResultDraft
from prefect_gitea.retry import with_retries
from prefect_gitea.runs.checks import verify
from prefect_gitea.runs.commits import Commit, commits_of
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import PlanRejected, RunFinished
from prefect_gitea.runs.handover import who_worked
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.onboarding.suggestion import suggested_config
from prefect_gitea.runs.plan.graph import AgentNode, EditNode, GiteaNode
from prefect_gitea.runs.planning.reply import Answer, Blocked, Words
from prefect_gitea.runs.pull_request import person
from prefect_gitea.runs.replies import reply_inline, say_in_thread
from prefect_gitea.runs.report import Report, RepositoryStyle, commit_message, refusals
from prefect_gitea.runs.targets import Commits
from prefect_gitea.verify.failure import Failure
from prefect_gitea.verify.verdict import Verdict
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.patch import Change, Patch

OVERLAP_BYTES = 10_000
"""More than a private key takes, so that each secret is whole in one block."""

PAGE_TOKENS = 100_000
WHAT_TO_ADD = (
    "Add what is missing to `tools`, `services` or `setup` in `.gitea/agent.toml`. This run used:"
)


def refuse_added_secrets(run: Run, change: Patch, diff: str) -> None:
    """Search the lines that `diff` adds, and all of each file that was too large to be in it."""
    screen, snapshot = run.services.screen, run.workspace.snapshot
    removed, added = ("\n".join(s[1:] for s in diff.split("\n") if s[:1] == sign) for sign in "-+")
    large = snapshot.by_size(change)[1]
    blocks = (block for each in large if each.after for block in _blocks(each))
    added = "\n".join([added, *(block for block in blocks if screen.added_secrets("", block))])
    if large and screen.added_secrets(removed, added):  # It may have been there before.
        earlier = (b"".join(snapshot.undoing(each).blocks()) for each in large)
        removed = "\n".join([removed, *(content.decode(errors="replace") for content in earlier)])
    if kinds := screen.added_secrets(removed, added):
        raise BlockedError(
            f"The change adds a secret ({', '.join(kinds)}), so it was not committed or pushed. "
            f"It is in {run.target.root}."
        )


def _blocks(change: Change) -> Iterator[str]:
    """Yield a file's new content in overlapping blocks, each up to a line's end if one is near."""
    block = rest = b""
    for more in change.blocks():
        data = rest + more
        end = data.rfind(b"\n", -OVERLAP_BYTES) + 1 or len(data)
        block, rest = block[-OVERLAP_BYTES:] + data[:end], data[end:]
        yield block.decode(errors="replace")
    yield (block[-OVERLAP_BYTES:] + rest).decode(errors="replace")


def deliver(run: Run, verdict: Verdict, publish: Callable[[str], None]) -> Result:
    """Commit, push and open the pull request. `publish` first gets a page on the change."""
    services, workspace, journal = run.services, run.workspace, run.journal
    services.step("Delivering")
    change, planned = workspace.net_change(journal.patches()), journal.planned
    plan = planned.plan
    endings = {node.id: journal.endings(planned.key(node))[-1] for node in plan.nodes}
    usage, link = services.meter.total, services.flow_run_url
    template = RepositoryStyle.of(run.code_map, Git(workspace.root)).template
    refused = workspace.shell.network.refused
    report = Report(
        run.opened, plan, endings, verdict, change, usage, link, template, refused, who_worked(run)
    )
    diff = workspace.snapshot.diff(change, "--patch", "--text") if change else ""
    services.draft.verified = verdict.verified
    services.draft.diff_stat = workspace.snapshot.diff(change, "--stat") if change else ""
    if run.job.repo or services.settings.git_push:
        refuse_added_secrets(run, change, diff)
    services.emit(Committing(diff))
    publish(_page(report, diff))

    def recheck() -> Report:
        nonlocal report
        workspace.snapshot.accept(workspace.snapshot.changed())
        services.draft.verified = False  # if it raises
        report = replace(report, verdict=verify(run))
        services.draft.verified = report.verdict.verified
        publish(_page(report, diff))
        return report

    delivery = run.target.deliver(report, _commits(run, report), recheck)
    services.emit(Delivered(delivery.note, services.draft.diff_stat))
    services.draft.branch = delivery.branch
    services.draft.pull_request_url = delivery.pull_request_url
    acted = any(isinstance(node, GiteaNode) for node in plan.nodes)
    services.draft.outcome = "delivered" if delivery.changed or acted else "unchanged"

    words = plan.answer or ""
    if not delivery.changed:
        said = (endings[n.id].output for n in plan.nodes if isinstance(n, EditNode | AgentNode))
        words = "\n\n".join(filter(None, [words, *said])) or plan.summary or ""
    say_in_thread(run, words)
    with_retries(lambda: reply_inline(run, plan.replies or {}, [each.path for each in change]))
    checked = report.verification() if delivery.changed else ""
    text = f"{report.title}\n{delivery.note} {checked}".strip()
    text = f"{text}\n{refusals(refused)}".strip()
    if remaining := report.remaining():
        text += f"\nStill to do:\n{remaining}"
    return finish(services, journal, f"{text}\n\n{words}".strip())


def _commits(run: Run, report: Report) -> Commits:
    """Write each commit's message. If one of several may not be pushed, they become one."""
    workspace, commits = run.workspace, commits_of(run.journal, run.workspace.snapshot)
    whole = [Commit("", "", report.change)]
    if run.job.merge_base or not commits:
        commits = whole
    try:
        for patch in (commit.patch for commit in commits if commits[1:]):
            sizes = {change.path: sum(map(len, change.blocks())) for change in patch}
            workspace.attempts.limits.require_room(sizes)
            refuse_added_secrets(run, patch, workspace.snapshot.diff(patch, "--patch", "--text"))
    except (BlockedError, EditError) as error:
        fault = "holds a secret" if isinstance(error, BlockedError) else "is too large"
        run.services.say(f"The commits become one, since one of them {fault}.")
        commits = whole
    credit, scrub = _credit(run), run.services.screen.scrub

    def message(commit: Commit) -> str:
        if commit.title:
            return commit_message(line(commit.title, LONGEST_TEXT), commit.body, credit)
        return replace(report, change=commit.patch).commit_message(credit)

    return [(scrub(message(commit)), commit.patch) for commit in commits]


def _page(report: Report, diff: str) -> str:
    shown = fenced(clip_tokens(diff, PAGE_TOKENS), "diff")
    return f"## {report.title}\n\n{report.summary()}\n\n{report.evidence()}\n\n### Diff\n\n{shown}"


def answer(run: Run, reply: Answer) -> Result:
    """End with the model's answer. A question that was asked on Gitea is answered there."""
    say_in_thread(run, reply.text)
    if reply.replies:
        with_retries(lambda: reply_inline(run, reply.replies, ()))
    run.services.draft.outcome = "answered"
    return finish(run.services, run.journal, reply.text)


def give_up(run: Run, failure: Failure | None, words: Words | None = None) -> Result:
    """Fail with what went wrong, and with the model's own account of it. The journal stays open."""
    errors, said = [str(failure)] if failure else [], words.text if words else ""
    if isinstance(words, Blocked):
        config = suggested_config(run.workspace.config.recipe)
        errors.insert(0, f"The environment stops this run: {line(said, 300)}")
        said += f"\n\n{WHAT_TO_ADD}\n\n{fenced(config, 'toml')}"
        run.journal.append(PlanRejected())
    said = f"{said}\n\n{refusals(run.workspace.shell.network.refused)}".strip()
    if not run.job.plan_only:
        say_in_thread(run, said, f"stopped-{digest(said)}")
    spent = failure and run.journal.replans() and not run.may_replan
    more = f"Raise {wording().setting('replans')} for another plan. " if spent else ""
    kept = (
        f"The finished work is kept, and {wording().retry} goes on. {more}{run.target.offer_work()}"
    )
    return run.services.conclude(f"{said}\n\n{kept}".strip(), errors)


def _credit(run: Run) -> str | None:
    """The person who asked, as git writes one."""
    with suppress(GiteaError):  # They may have left, or be hidden from the token's user.
        if run.opened.asker:
            return "{} <{}>".format(*person(run.services.gitea, run.opened.asker))
    return None


def repeat_result(services: Services, journal: Journal, finished: RunFinished) -> Result:
    """End a flow run that was retried after its journal had ended, as it ended before."""
    services.meter.spend(journal.usage())
    services.draft = ResultDraft(
        **{field.name: getattr(finished.result, field.name) for field in fields(ResultDraft)}
    )
    services.draft.nodes = [n.model_copy(update={"cached": True}) for n in finished.result.nodes]
    return services.conclude()


def finish(services: Services, journal: Journal, text: str, errors: Sequence[str] = ()) -> Result:
    """End the journal and the flow. The same command then starts a new run."""
    services.draft.text = text
    journal.append(RunFinished(result=services.result(errors)))
    return services.conclude(errors=errors)
