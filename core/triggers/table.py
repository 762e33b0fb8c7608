"""The table of triggers, and the rules that hold for all of them.

Gitea's events come late, twice, out of order or never, and hardly say what changed. So an event
only names a thread, and each trigger reads the thread as it is now.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prefect_gitea.gitea.pulls import is_from_fork
from prefect_gitea.triggers import finders, reviews, steering
from prefect_gitea.triggers.effects import Effect, Firing, PostNote, StartRun
from prefect_gitea.triggers.thread import GHOST, Thread, ThreadKind, author, created


@dataclass(frozen=True)
class Trigger:
    find: Callable[[Thread], Iterator[Firing]]
    on: ThreadKind | None
    """The threads that it looks at. None means all."""
    events: tuple[str, ...]
    """The webhook events that announce it."""
    expires: bool = True
    """It counts only if it happened after `thread.since`."""
    last_resort: bool = False
    """It is looked for only if no other trigger starts a run."""


TRIGGERS = (
    Trigger(finders.labelled, "open issue", ("issue_label",), expires=False),
    Trigger(finders.assigned, "open issue", ("issue_assign",), expires=False),
    Trigger(finders.issue_opened, "open issue", ("issues_only",)),
    Trigger(finders.pull_opened, "open pull", ("pull_request_only",)),
    Trigger(reviews.unasked, "open pull", ("pull_request_only", "pull_request_sync")),
    Trigger(reviews.fix_it, "open pull", ("pull_request_comment",)),
    Trigger(finders.mentioned, None, ("issue_comment", "pull_request_comment")),
    Trigger(finders.answered, None, ("issue_comment", "pull_request_comment"), expires=False),
    Trigger(finders.withdrawn, None, ("issues_only", "issue_label", "issue_assign"), expires=False),
    Trigger(finders.review_requested, "open pull", ("pull_request_review_request",)),
    Trigger(finders.reviewed, "open pull", ("pull_request_review",)),
    Trigger(finders.build_failed, "open pull", ("status", "workflow_job"), last_resort=True),
)
WEBHOOK_EVENTS = sorted({event for trigger in TRIGGERS for event in trigger.events})
FORK = (
    "I cannot change this pull request, because its branch is in a fork, where I cannot push. "
    "I can review it, or work on a pull request from a branch of this repository."
)
REFUSAL = (
    "@{who}, I work only for people with write access to this repository, and I cannot see "
    "that you have it. Someone who has can give an issue the label `{label}`, or my "
    "operator can add you with `--allow-user`."
)


def pending(thread: Thread) -> Iterator[Effect]:
    """What the thread asks for and has not yet been given, oldest first, and then the notes."""
    answered, started = {status.request for status in thread.statuses}, False
    notes: dict[str, str] = {}
    for last_resort in (False, True):
        for firing in () if started else _firings(thread, last_resort):
            effect, who = firing.effect, author(firing.source)
            run = effect if isinstance(effect, StartRun) else None
            if who == thread.bot or (run and run.key in answered):
                continue
            if run and run.joins and steering.is_settled(thread, firing.source):
                continue
            if firing.wordless and (started or thread.was_busy(created(firing.source))):
                continue
            if not (firing.trusted or thread.may_ask(who)):
                if not firing.unasked and who != GHOST:
                    refusal = REFUSAL.format(who=who, label=thread.settings.label)
                    notes[f"refused:{who.replace('--', '-')}"] = refusal
            elif run and run.flow.pushes_to_pull and is_from_fork(thread.pull):
                notes[f"fork:{run.key}"] = FORK
            elif not (isinstance(effect, PostNote) and thread.has_note(effect.name)):
                started |= bool(run)
                answered |= {run.key} if run else set()  # The first row to find it counts.
                yield effect
    yield from (PostNote(name, text) for name, text in notes.items() if not thread.has_note(name))


def _firings(thread: Thread, last_resort: bool) -> list[Firing]:
    firings = (
        firing
        for trigger in TRIGGERS
        if trigger.on in (None, thread.kind) and trigger.last_resort == last_resort
        for firing in trigger.find(thread)
        if not trigger.expires or created(firing.source) >= thread.since
    )
    return sorted(firings, key=lambda firing: created(firing.source))
