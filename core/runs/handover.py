"""Handing a run to another model: the one of `--escalate`, or one that a restart names.

Each model has one turn in a run, with its own conversation and its own `--replans`.
`plans.py` decides when a model is stuck.
"""

import re
from dataclasses import dataclass

from prefect_gitea.agent.entries import ModelReplied, ToolCalled
from prefect_gitea.agent.tools.toolbox import built_in
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.llm.messages import Model, fingerprint
from prefect_gitea.llm.prompts import render
from prefect_gitea.markdown import MARK, code, line
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import HandedOver
from prefect_gitea.safety.policy import Tier
from prefect_gitea.verify.verdict import listed
from prefect_gitea.workspace.patch import Patch, combined

FIRST_SHARE = 1 / 3
"""Of the run's token limit."""
_MARKER = f"<!-- {MARK}:escalated:1 -->"
_NOTE = re.compile(rf"^(.*) {_MARKER}", re.MULTILINE)


@dataclass(frozen=True)
class Successor:
    model: Model
    escalated: bool


def choose_model(run: Run) -> None:
    """Put the model whose turn it is to work, in a run that starts or resumes."""
    services, last = run.services, run.journal.last(HandedOver)
    if not (name := services.settings.escalate):
        return
    if not last and _note_on_pull(run):
        hand_over(run, Successor(services.named_model(name), escalated=True), "")
    else:
        _switch(run, escalated=bool(last and last.escalated))


def successor(run: Run) -> Successor | None:
    """Find a model that has not had its turn, if another has."""
    services, settings = run.services, run.services.settings
    if not ((had := _had_turns(run)) and services.has_model):
        return None
    first = services.named_model(settings.planner)
    # An older journal does not say who replied.
    if had.isdisjoint({None, fingerprint(first), fingerprint(services.named_model(None))}):
        return Successor(first, escalated=False)
    if (
        settings.escalate
        and fingerprint(other := services.named_model(settings.escalate)) not in had
    ):
        return Successor(other, escalated=True)
    return None


def hand_over(run: Run, to: Successor, why: str) -> None:
    """Give a model its turn. `why` is what the one before did, such as "gave up"."""
    services, replied = run.services, run.journal.last(ModelReplied)
    first = services.named_model(services.settings.planner)
    before = next((each.model for each in replied.reply.usage.models), "") if replied else ""
    entry = HandedOver(
        before=before or first.name,
        after=to.model.name,
        why=why,
        escalated=to.escalated,
        fingerprints=(fingerprint(first), fingerprint(to.model)),
    )
    run.journal.append(entry)
    _switch(run, to.escalated)
    services.say(
        f"{entry.before} {why}. {entry.after} goes on." if why else f"Using {entry.after}."
    )


def _had_turns(run: Run) -> set[str | None]:
    named = (name for entry in run.journal.all(HandedOver) for name in entry.fingerprints)
    return {*named, *(entry.by for entry in run.journal.all(ModelReplied))}


def _switch(run: Run, escalated: bool) -> None:
    services, name = run.services, run.services.settings.escalate
    services.in_charge, services.meter.share = name if escalated else None, None
    if name and not escalated and services.has_model:
        had = {*_had_turns(run), fingerprint(services.model(services.settings.planner))}
        if fingerprint(services.named_model(name)) not in had:
            services.meter.share = FIRST_SHARE


def account(run: Run) -> str:
    """Tell a model that takes over what happened before, in short."""
    if not ((last := run.journal.last(HandedOver)) and last.why):
        return ""
    said = (entry.reply.text for entry in reversed(run.journal.all(ModelReplied)))
    calls = [
        line(f"{entry.record.tool_name} {entry.arguments}", 160)
        for entry in run.journal.all(ToolCalled)[-5:]
        if entry.record
    ]
    return render(
        "runs/planning/handover",
        why=last.why,
        calls="\n".join(dict.fromkeys(calls)),
        said=clip_tokens(next(filter(None, said), ""), 300),
        files=listed([change.path for change in _edits(run)]),
    )


def _edits(run: Run) -> Patch:
    """Return all that the run has changed, finished or not."""
    pending = (call.patch for call in run.journal.pending_calls() if call.chat.startswith("plan/"))
    return combined([*run.journal.patches(), *pending])


@dataclass(frozen=True)
class Takeover:
    run: Run

    @built_in(Tier.MODERATE, when=lambda own: bool(account(own.run)) and bool(_edits(own.run)))
    def discard_edits(self) -> str:
        """Put all files back as they were before this run."""
        workspace, edits = self.run.workspace, _edits(self.run)
        if (copied := workspace.copied) is not None:  # The user may have edited between two starts.
            edits = tuple(c.model_copy(update={"before": copied.get(c.path)}) for c in edits)
        undoing = [workspace.snapshot.undoing(change) for change in edits]
        for change in sorted(undoing, key=lambda change: bool(change.after)):
            change.apply(workspace.root)
        return f"Put back: {listed([change.path for change in undoing]) or 'nothing'}."


def who_worked(run: Run) -> str:
    """Say which model did what, for the pull request. That also sends its follow-ups onward."""
    turns = [entry for entry in run.journal.all(HandedOver) if entry.why]
    earlier = _note_on_pull(run)
    told = (f"{code(each.before)} {each.why}, so {code(each.after)} took over." for each in turns)
    marker = _MARKER if earlier or any(each.escalated for each in turns) else ""
    return " ".join(
        filter(None, [*dict.fromkeys([earlier, *(t for t in told if t not in earlier)]), marker])
    )


def _note_on_pull(run: Run) -> str:
    """Return what the agent's own pull request says of an earlier escalation."""
    if not run.job.pull_request:
        return ""
    thread = run.listener.thread()
    found = _NOTE.search(thread.issue.body) if thread.issue.author == thread.bot else None
    return found[1] if found else ""
