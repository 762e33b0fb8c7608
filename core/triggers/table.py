"""The triggers. Each is one function, which finds its occurrences in a thread."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from prefect_gitea.gitea.commands import marked_intent
from prefect_gitea.gitea.posts import Event, Issue, LineComment, Post, Review
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.markdown import fenced
from prefect_gitea.reviews.earlier import read_earlier
from prefect_gitea.reviews.findings import Finding
from prefect_gitea.reviews.subject import ReviewRequest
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
TRIAGE = ServedFlow("triage", "issue", takes_approval=False, is_quiet=True)
NEW_ISSUE = timedelta(days=1)
"""An ended flow run is kept at least this long, and its key prevents a second triage."""
LONGEST_GOAL = 30_000
_DRAFT = re.compile(r"\W*(wip|draft)\b", re.IGNORECASE)

Finder = Callable[[Thread], Iterator[Firing]]


@dataclass
class Trigger:
    """When to look for something. As a decorator, it adds its function to `TRIGGERS`."""

    on: Literal["open issue", "open pull", "any"]
    """The threads that it looks at."""
    events: list[str]
    """The webhook events that announce it."""
    expires: bool = True
    """It counts only if it happened lately."""
    last_resort: bool = False
    """It is looked for only if no other trigger starts a run."""

    def __call__(self, find: Finder) -> Finder:
        TRIGGERS[find] = self
        return find


TRIGGERS: dict[Finder, Trigger] = {}


def webhook_events() -> list[str]:
    return sorted({event for trigger in TRIGGERS.values() for event in trigger.events})


@Trigger("open issue", ["issue_label"], expires=False)
def labelled(thread: Thread) -> Iterator[Firing]:
    label = thread.settings.label
    events = [e for e in thread.events("label") if e.label and e.label.is_named(label)]
    if events and thread.issue.has_label(label):
        yield _fired(StartRun(events[-1].key, SOLVE), events[-1], handover=True)


@Trigger("open issue", ["issue_assign"], expires=False)
def assigned(thread: Thread) -> Iterator[Firing]:
    if (event := _last_for_bot(thread, "assignees")) and thread.issue.is_assigned(thread.bot):
        yield _fired(StartRun(event.key, SOLVE), event, handover=True)


@Trigger("open issue", ["issues_only"])
def issue_opened(thread: Thread) -> Iterator[Firing]:
    if thread.mentions_bot(issue := thread.issue):
        yield _fired(StartRun(issue.key, SOLVE), issue, handover=True)


@Trigger("open issue", ["issues_only"], last_resort=True)
def issue_unattended(thread: Thread) -> Iterator[Firing]:
    """Triage anyone's new issue, with --triage."""
    issue = thread.issue
    is_new = datetime.now(UTC) - issue.created_at < NEW_ISSUE
    if thread.settings.triage and is_new and thread.awaits_triage:
        yield _fired(StartRun("triage", TRIAGE), issue, trusted=True)


@Trigger("open pull", ["pull_request_only"])
def pull_opened(thread: Thread) -> Iterator[Firing]:
    """Review a new pull request whose description mentions the bot. It never asks for a change."""
    if thread.mentions_bot(issue := thread.issue):
        yield _fired(StartRun(issue.key, REVIEW), issue)


@Trigger("open pull", ["pull_request_only", "pull_request_sync"])
def pull_pushed(thread: Thread) -> Iterator[Firing]:
    """Review the latest push to a pull request, or else its opening, with --review-opened."""
    issue, pushes = thread.issue, thread.events("pull_push")
    if not thread.settings.review_opened or issue.is_draft or issue.author == thread.bot:
        return
    if len(pushes) > 1 or (pushes and pushes[0].push.is_force_push):
        key, who, when = pushes[-1].key, pushes[-1].author, pushes[-1].created_at
    elif thread.mentions_bot(issue) or _last_for_bot(thread, "review_request"):
        return
    else:
        key, who, when = "pull-opened", issue.author, issue.created_at
    ready = (e.created_at for e in thread.events("change_title") if _DRAFT.match(e.old_title))
    yield Firing(StartRun(key, REVIEW), who, max([when, *ready]), unsolicited=True)


@Trigger("any", ["issue_comment", "pull_request_comment"])
def mentioned(thread: Thread) -> Iterator[Firing]:
    """Find comments that mention the bot, and its own replies that give a command for one."""
    for comment in thread.comments:
        if thread.has_run(comment.key):
            continue
        if comment.author == thread.bot:
            if marked_intent(comment.body) and (effect := _effect_of(thread, comment)):
                yield Firing(effect, "", comment.created_at, trusted=True)
        elif thread.mentions_bot(comment) and (effect := _effect_of(thread, comment)):
            yield _fired(effect, comment, unsolicited=isinstance(effect, Acknowledge))


@Trigger("any", ["issue_comment", "pull_request_comment"], expires=False)
def commented(thread: Thread) -> Iterator[Firing]:
    """Wake a waiting run for a writer's last comment, unless that is an approval."""
    begins = min((status.begins for status in thread.open_statuses), default=None)
    if begins is None:
        return
    for comment in reversed(thread.comments):
        if comment.id > begins and comment.author != thread.bot and thread.may_ask(comment.author):
            if thread.is_for_model(comment):
                yield _fired(WakeRun(comment.id), comment)
            if thread.is_for_model(comment) or thread.command(comment) in ("approve", "go_ahead"):
                return


@Trigger("any", ["issues_only", "issue_label", "issue_assign"], expires=False)
def withdrawn(thread: Thread) -> Iterator[Firing]:
    """Stop each run whose request was taken back."""
    for status in thread.open_statuses:
        if found := thread.withdrawal(status.begins, status.request):
            yield _fired(WithdrawRun(status, found[1]), found[0], trusted=True)


@Trigger("open pull", ["pull_request_review_request"])
def review_requested(thread: Thread) -> Iterator[Firing]:
    if (event := _last_for_bot(thread, "review_request")) and not event.removed_assignee:
        yield _fired(StartRun(event.key, REVIEW), event)


@Trigger("open pull", ["pull_request_review"])
def reviewed(thread: Thread) -> Iterator[Firing]:
    """Find reviews that mention the bot, or request changes to a pull request that it works on."""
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


@Trigger("open pull", ["status", "workflow_job"], last_resort=True)
def build_failed(thread: Thread) -> Iterator[Firing]:
    """Fix a failed check on the bot's pull request. Rounds count from a person's last request."""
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


def read_review_request(thread: Thread, key: str | None) -> ReviewRequest:
    """Return what the request with this key allows a review. When unsure, trust no commit.

    The commit is the last one pushed before the request. So a later push voids the trust, even if
    Gitea has not yet put it on the timeline.
    """
    request = thread.find(key)
    asked = request.event if isinstance(request, Review) else request
    if not asked or isinstance(asked, Issue):
        return ReviewRequest()
    pushes, kind = thread.events("pull_push"), asked.type if isinstance(asked, Event) else ""
    commits = pushes[-1].push.commit_ids if pushes else ()
    trusted = (
        commits
        and pushes[-1].id < asked.id
        and kind in ("comment", "review", "review_request")
        # Gitea asks code owners for a review in the name of the pull request's author.
        and (kind, asked.author) != ("review_request", thread.issue.author)
        # The model, which has read the fork's text, cannot let its code run.
        and asked.author != thread.bot
        and thread.access.permits(asked.author)
    )
    return ReviewRequest(commits[-1] if trusted else None, thread.command(asked) == "review_nits")


def _last_for_bot(thread: Thread, kind: str) -> Event | None:
    return next((e for e in reversed(thread.events(kind)) if e.assignee == thread.bot), None)


def _effect_of(thread: Thread, comment: Post) -> Effect | None:
    """Return what a comment asks for. A sentence starts a run, in which the model reads it."""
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
        text = _listed(_conversation_until(thread, comment))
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
    """Write the goal of `fix it`: the open findings of the bot's reviews, if there are any."""
    if not (findings := read_earlier(thread).standing.findings):
        return None
    goal = "Fix these findings of the review. Check each first, and skip one that is wrong."
    if ">" in request.body:
        asked = visible(request.body).strip()[: LONGEST_GOAL // 2]
        goal += f" If the request quotes only some, fix only those. It is:\n{asked}"
    for described in map(_described, findings):
        goal += f"\n\n{described}" if len(goal) + len(described) < LONGEST_GOAL else ""
    return goal


def _described(finding: Finding) -> str:
    parts = [
        f"On {finding.place}:\n{finding.body}",
        finding.suggestion and f"The suggested line:\n{fenced(finding.suggestion)}",
        finding.proof and f"This command fails, and must pass:\n{fenced(finding.proof)}",
    ]
    return "\n".join(filter(None, parts))


def _conversation_until(thread: Thread, reply: LineComment) -> list[LineComment]:
    """List the comments up to a reply. They become a goal, so a visitor's are left out."""
    conversations = (each for review in thread.reviews for each in review.conversations)
    above = next(each[: each.index(reply)] for each in conversations if reply in each)
    return [*(each for each in above if thread.may_ask(each.author)), reply]


def _listed(comments: Iterable[LineComment]) -> str:
    return "\n\n".join(f"On {comment.place}:\n{visible(comment.body)}" for comment in comments)


def _goal(text: str) -> str:
    text = visible(text).strip()
    return text if len(text) <= LONGEST_GOAL else f"{text[:LONGEST_GOAL]}\n[The rest is cut.]"
