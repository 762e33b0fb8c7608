"""What a run on a thread is asked, and by whom."""

from prefect_gitea.errors import UsageError
from prefect_gitea.gitea.posts import LineComment, Post, Review
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.llm.prompts import render
from prefect_gitea.runs.entries import InlineComment, RunOpened
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.replies import answered
from prefect_gitea.runs.thread.conversation import offered_intents
from prefect_gitea.runs.thread.posts import shortened, whole

MOST_OPEN = 50


def on_thread(opened: RunOpened, job: Job, thread: Thread) -> RunOpened:
    """Return the run's first entry, with the thread in its goal."""
    if job.issue and thread.issue.is_pull:
        raise UsageError(
            f"#{job.issue} is a pull request, not an issue. To add commits to it, mention the bot "
            "there, or start the deployment follow-up."
        )
    request = thread.find(job.request) if job.request else None
    asking = thread.asked_by(request) if request else thread.issue if job.issue else None
    asker = asking.author if asking else None
    inline = _inline(thread, request) if request and job.pull_request and job.goal else []
    commits = {c.id: review.commit_id for review in thread.reviews for c in review.comments}
    shown = shortened(text := whole(thread))
    goal = render(
        "runs/thread/goal",
        bot=thread.bot,
        issue=job.issue,
        pull=job.pull_request,
        base=job.pull_request and thread.branches.base,
        merged=job.merge_base,
        thread=shown,
        asker=asker if job.request else "",
        asked=opened.goal,
        sentence=bool(request and job.goal),
        intents=offered_intents(thread),
        approval=job.approval,
        inline={comment.id: comment.place for comment in inline},
        optional=not isinstance(request, LineComment | Review),
    )
    found = {
        "goal": goal.strip(),
        "shortened": shown != text,
        "asker": asker,
        "base": thread.issue.branch if job.issue and job.repo else None,
        "inline": tuple(
            InlineComment(id=c.id, path=c.path, line=c.line, commit=commits[c.id]) for c in inline
        ),
        "read_until": _read_until(thread, request),
    }
    return opened.model_copy(update=found)


def _inline(thread: Thread, request: Post) -> list[LineComment]:
    """Return the inline comments that a request is about.

    A plain comment may be about any open one.
    """
    if isinstance(request, LineComment):
        return [request]
    if isinstance(request, Review):
        return request.own
    talks = [talk for review in thread.reviews for talk in review.conversations]
    done = {answered(c.body) for talk in talks for c in talk if c.author == thread.bot}
    last = (talk[-1] for talk in talks if not any(c.resolver for c in talk))
    return [c for c in last if c.author != thread.bot and c.id not in done][-MOST_OPEN:]


def _read_until(thread: Thread, request: Post | None) -> int:
    """Return the id after which comments are news.

    So is a request that came while this run was queued.
    """
    for comment in thread.comments:
        if (
            request
            and comment.created_at >= request.created_at
            and comment != request
            and thread.mentions_bot(comment)
            and thread.is_for_model(comment)
            and not thread.is_settled(comment.id)
        ):
            return comment.id - 1
    return thread.last_id
