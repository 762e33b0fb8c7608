"""One function for each trigger, which finds its occurrences in a thread."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from prefect_gitea.gitea.commands import marked_intent
from prefect_gitea.gitea.posts import Event, LineComment, Post
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.markdown import fenced
from prefect_gitea.reviews.earlier import read_earlier
from prefect_gitea.reviews.findings import Finding
from prefect_gitea.safety.hidden import visible
from prefect_gitea.triggers.build import failed_checks
from prefect_gitea.triggers.effects import (
    Acknowledge,
    ControlRun,
    Effect,
    Firing,
    PostNote,
    ServedFlow,
    StartRun,
    WakeRun,
    WithdrawRun,
)

SOLVE = ServedFlow("solve", "issue")
REVIEW = ServedFlow("review", "pr", takes_approval=False)
FOLLOW_UP = ServedFlow("follow-up", "pr")
FIX_BUILD = ServedFlow("fix-build", "pr")
LONGEST_GOAL = 30_000


def labelled(thread: Thread) -> Iterator[Firing]:
    label = thread.settings.label
    events = [e for e in thread.events("label") if e.label and e.label.is_named(label)]
    if events and thread.issue.has_label(label):
        yield _fired(StartRun(events[-1].key, SOLVE), events[-1], wordless=True)


def assigned(thread: Thread) -> Iterator[Firing]:
    if (event := last_for_bot(thread, "assignees")) and thread.issue.is_assigned(thread.bot):
        yield _fired(StartRun(event.key, SOLVE), event, wordless=True)


def issue_opened(thread: Thread) -> Iterator[Firing]:
    if thread.mentions_bot(issue := thread.issue):
        yield _fired(StartRun(issue.key, SOLVE), issue, wordless=True)


def pull_opened(thread: Thread) -> Iterator[Firing]:
    """A new pull request. A mention in its description asks for a review, never for a change."""
    if thread.mentions_bot(issue := thread.issue):
        yield _fired(StartRun(issue.key, REVIEW), issue)


def mentioned(thread: Thread) -> Iterator[Firing]:
    """Comments that speak to the bot, and its own replies that give a command for one."""
    for comment in thread.comments:
        if thread.has_run(comment.key):
            continue
        if comment.author == thread.bot:
            if marked_intent(comment.body) and (effect := _asked(thread, comment)):
                yield Firing(effect, "", comment.created_at, trusted=True)
        elif thread.mentions_bot(comment) and (effect := _asked(thread, comment)):
            yield _fired(effect, comment, unasked=isinstance(effect, Acknowledge))


def commented(thread: Thread) -> Iterator[Firing]:
    """A writer's last word, for a run that may be waiting. If that is a command, it decides."""
    begins = min((status.begins for status in thread.open_statuses), default=None)
    if begins is None:
        return
    for comment in reversed(thread.comments):
        if comment.id > begins and comment.author != thread.bot and thread.may_ask(comment.author):
            if thread.is_for_model(comment):
                yield _fired(WakeRun(comment.id), comment)
            if thread.is_for_model(comment) or thread.command(comment) in ("approve", "go_ahead"):
                return


def withdrawn(thread: Thread) -> Iterator[Firing]:
    """A request that was taken back while its run was under way."""
    for status in thread.open_statuses:
        if found := thread.withdrawal(status.begins, status.request):
            yield _fired(WithdrawRun(status, found[1]), found[0], trusted=True)


def review_requested(thread: Thread) -> Iterator[Firing]:
    if (event := last_for_bot(thread, "review_request")) and not event.removed_assignee:
        yield _fired(StartRun(event.key, REVIEW), event)


def reviewed(thread: Thread) -> Iterator[Firing]:
    """Reviews that mention the bot, or request changes to a pull request that it works on."""
    ours = thread.issue.author == thread.bot or thread.is_handed_over
    for review in thread.reviews:
        if review.withdrawn or thread.as_comment(review) or thread.has_run(review.key):
            continue
        own = [comment for comment in review.own if not thread.has_run(comment.key)]
        texts = [each for each in (review, *own) if each.body.strip()]
        command = thread.command(texts[0]) if len(texts) == 1 else None
        wants_changes = ours and review.state == "REQUEST_CHANGES"
        if not wants_changes and (command == "thanks" or not any(map(thread.mentions_bot, texts))):
            continue
        if command in ("review", "review_nits") and not wants_changes:
            run = StartRun(review.key, REVIEW)
        elif command == "merge_base":
            run = _merge(review.key, None)
        else:  # With inline comments of its own, the "it" of "fix it" means those.
            findings = _findings(thread, review) if command == "fix" and not own else None
            run = _follow_up(review.key, findings or f"{review.body}\n\n{_listed(own)}")
        yield _fired(run, review, trusted=review.official)


def build_failed(thread: Thread) -> Iterator[Firing]:
    """A failed check on the bot's pull request. Rounds count from a person's last request."""
    if thread.issue.author != thread.bot:
        return
    head, keys = thread.branches.head_commit, [status.request for status in thread.statuses]
    if (key := f"build-{head}") in keys or not (checks := failed_checks(thread.repo, head)):
        return
    when = max(datetime.fromisoformat(check["created_at"]) for check in checks)
    rounds = next((n for n, k in enumerate(keys[::-1]) if not k.startswith("build-")), len(keys))
    if rounds < thread.settings.build_rounds:
        yield Firing(StartRun(key, FIX_BUILD, {"commit": head}), "", when, trusted=True)
    elif rounds:
        text = (
            f"The build still fails after {rounds} round(s) of fixes, so I stop here. "
            f"Mention `@{thread.bot}` with a hint, and I will try again."
        )
        yield Firing(PostNote(f"red-build:{keys[-1]}", text), "", when, trusted=True)


def last_for_bot(thread: Thread, kind: str) -> Event | None:
    return next((e for e in reversed(thread.events(kind)) if e.assignee == thread.bot), None)


def _asked(thread: Thread, comment: Post) -> Effect | None:
    """What a comment to the bot asks for. A sentence starts a run, in which the model reads it."""
    key, command, is_open = comment.key, thread.command(comment), thread.issue.is_open
    match command:
        case "thanks":
            return Acknowledge(comment.id)
        case "stop" | "retry" | "approve":
            return ControlRun(command, comment.id)
        case "go_ahead" if thread.open_statuses:
            return ControlRun("approve", comment.id)
        case _ if thread.withdrawal(comment.id, handed_over=False):
            return None
        case "review" | "review_nits" if is_open:
            return StartRun(key, REVIEW, {}, comment.id)
        case "merge_base" if is_open:
            sentence = thread.asked_by(comment)  # It may ask for more than the merge.
            run = _merge(key, None if sentence is comment else _goal(sentence.body))
            return replace(run, comment=comment.id)
    if comment.author == thread.bot:
        return None
    text = comment.body
    if isinstance(comment, LineComment):
        text = _listed(_leading_to(thread, comment))
    if command == "fix":
        text = _findings(thread, comment) or text
    run = _follow_up(key, text)
    if not thread.issue.is_pull:
        run = StartRun(key, SOLVE, {"goal": _goal(text)})
    return replace(run, comment=comment.id, joins=True, resumes=command in ("go_on", "go_ahead"))


def _fired(effect: Effect, source: Post, **traits: bool) -> Firing:
    return Firing(effect, source.author, source.created_at, **traits)


def _follow_up(key: str, text: str) -> StartRun:
    return StartRun(key, FOLLOW_UP, {"goal": _goal(text), "merge_base": False})


def _merge(key: str, goal: str | None) -> StartRun:
    return StartRun(key, FOLLOW_UP, {"goal": goal, "merge_base": True})


def _findings(thread: Thread, request: Post) -> str | None:
    """The goal of `fix it`: the open findings of the bot's reviews, if there are any."""
    if not (findings := read_earlier(thread).standing.findings):
        return None
    goal = "Fix these findings of the review. Check each first, and skip one that is wrong."
    if ">" in request.body:
        asked = visible(request.body).strip()[: LONGEST_GOAL // 2]
        goal += f" If the request quotes only some, fix only those. It is:\n{asked}"
    for told in map(_described, findings):
        goal += f"\n\n{told}" if len(goal) + len(told) < LONGEST_GOAL else ""
    return goal


def _described(finding: Finding) -> str:
    parts = [
        f"On {finding.place}:\n{finding.body}",
        finding.suggestion and f"The suggested line:\n{fenced(finding.suggestion)}",
        finding.proof and f"This command fails, and must pass:\n{fenced(finding.proof)}",
    ]
    return "\n".join(filter(None, parts))


def _leading_to(thread: Thread, reply: LineComment) -> list[LineComment]:
    """The conversation up to a reply. It becomes a goal, so a visitor's words are left out."""
    talks = (talk for review in thread.reviews for talk in review.conversations)
    above = next(talk[: talk.index(reply)] for talk in talks if reply in talk)
    return [*(each for each in above if thread.may_ask(each.author)), reply]


def _listed(comments: Iterable[LineComment]) -> str:
    return "\n\n".join(f"On {comment.place}:\n{visible(comment.body)}" for comment in comments)


def _goal(text: str) -> str:
    text = visible(text).strip()
    return text if len(text) <= LONGEST_GOAL else f"{text[:LONGEST_GOAL]}\n[The rest is cut.]"
