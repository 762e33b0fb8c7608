"""The rules that hold for all triggers: who may ask, and that nothing is done twice.

Gitea's events come late, twice, out of order or never, and hardly say what changed. So an event
only names a thread, and each trigger reads the thread as it is now.
"""

from collections.abc import Iterator
from datetime import datetime

from prefect_gitea.gitea.posts import GHOST
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.triggers.effects import Acknowledge, Effect, Firing, PostNote, StartRun
from prefect_gitea.triggers.table import FOLLOW_UP, TRIGGERS

FORK = (
    "I cannot change this pull request, because its branch is in a fork, where I cannot push. "
    "I can review it, or work on a pull request from a branch of this repository."
)
REFUSAL = (
    "@{who}, I work only for people with write access to this repository, and {why} "
    "My operator can also add you with `--allow-user`."
)
NO_ACCESS = "I cannot see that you have it. Someone who has can ask me."
UNSURE = (
    "Gitea does not tell me who has it, because a team here only reads. Add or remove any label "
    "here by hand, which only a writer can, and I take up your request. For good, put me into the "
    "teams that write, and give my token the scope `read:organization`."
)


def pending(thread: Thread, since: datetime) -> Iterator[Effect]:
    """Yield what the thread asks for and has not yet been given, oldest first, and then notes.

    Nothing that was said before `since` counts.
    """
    started = False
    notes: dict[str, str] = {}
    for last_resort in (False, True):
        for firing in () if started else _firings(thread, since, last_resort):
            effect, who = firing.effect, firing.who
            if who == thread.bot or _is_done(thread, effect):
                continue
            if firing.handover and (started or thread.was_busy(firing.when)):
                continue
            if not (firing.trusted or thread.may_ask(who)):
                name = f"refused:{who.replace('--', '-')}"
                if not (firing.unsolicited or who == GHOST or thread.has_note(name)):
                    why = UNSURE if thread.access.unseen_teams else NO_ACCESS
                    notes[name] = REFUSAL.format(who=who, why=why)
            elif isinstance(effect, StartRun) and _would_push_to_fork(thread, effect):
                notes[f"fork:{effect.key}"] = FORK
            else:
                started |= isinstance(effect, StartRun)
                yield effect
    yield from (PostNote(name, text) for name, text in notes.items() if not thread.has_note(name))


def _firings(thread: Thread, since: datetime, last_resort: bool) -> list[Firing]:
    kind = f"{thread.issue.state} {'pull' if thread.issue.is_pull else 'issue'}"
    firings = (
        firing
        for find, trigger in TRIGGERS.items()
        if trigger.on in ("any", kind) and trigger.last_resort == last_resort
        for firing in find(thread)
        if not trigger.expires or firing.when >= since
    )
    return sorted(firings, key=lambda firing: firing.when)


def _is_done(thread: Thread, effect: Effect) -> bool:
    match effect:
        case StartRun(key=key) if thread.has_run(key) or thread.has_note(f"fork:{key}"):
            return True
        case StartRun(joins=True, comment=int(comment)):
            return thread.is_settled(comment)
        case Acknowledge(comment=comment):
            return thread.is_dealt_with(comment)
        case PostNote(name=name):
            return thread.has_note(name)
    return False


def _would_push_to_fork(thread: Thread, run: StartRun) -> bool:
    """Tell whether the run must push to a fork. A comment's run may only need to answer."""
    return run.flow == FOLLOW_UP and not run.joins and thread.branches.is_from_fork
