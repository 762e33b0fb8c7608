"""A thread as the model reads it: who said what, in order."""

import re

from prefect_gitea.gitea.posts import Issue, LineComment, Post
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.markdown import line
from prefect_gitea.safety.hidden import visible, without_invisible

LONGEST = 45_000
"""In characters. A longer thread loses its middle."""
PAGE = 10_000
MOST_ATTEMPTS = 2
_TAG = re.compile(r"<(?=/?\s*(post|thread|attachment)\b)", re.IGNORECASE)


def tagged(tag: str, text: str, **facts: object) -> str:
    """Someone's text between tags that nothing in it can close or imitate."""
    flat = {
        name: re.sub('["<>]', "'", line(str(fact), 300)) for name, fact in facts.items() if fact
    }
    opening = " ".join([tag, *(f'{name}="{fact}"' for name, fact in flat.items())])
    escaped = _TAG.sub(r"<\\", text.strip())
    return f"<{opening}>\n{escaped}\n</{tag}>"


def post(thread: Thread, said: Post, kind: str = "comment", **facts: object) -> str:
    """Render a description, a comment or a review, with its author."""
    who = said.author
    own = who == thread.bot and said.is_from_agent
    role = "you" if own else "maintainer" if thread.may_ask(who) else None
    title = without_invisible(said.title) if isinstance(said, Issue) else ""
    if isinstance(said, LineComment):
        kind = "inline comment"
        facts |= {"id": said.id, "on": said.place, "line": said.line_text}
        facts["resolved"] = bool(said.resolver)
    return tagged("post", f"{title}\n\n{visible(said.body)}", kind=kind, by=who, role=role, **facts)


def posts(thread: Thread) -> str:
    """Render one thread, without the status comment of a run that has not ended."""
    issue, unended = thread.issue, {status.id for status in thread.open_statuses}
    comments = (each for each in thread.events("comment") if each.id not in unended)
    said = [(comment.created_at, post(thread, comment)) for comment in comments]
    for review in thread.reviews:
        if visible(review.body).strip() or review.state != "COMMENT":
            facts = {"verdict": review.state.lower(), "withdrawn": review.withdrawn}
            said.append((review.created_at, post(thread, review, "review", **facts)))
        said += [(comment.created_at, post(thread, comment)) for comment in review.comments]
    first = post(thread, issue, "description")
    rest = (text for _, text in sorted(said, key=lambda each: each[0]))
    name = "pull_request" if issue.is_pull else "issue"
    state = "merged" if issue.is_merged else issue.state
    return "\n".join(
        [f'<thread {name}="{thread.number}" state="{state}">', first, *rest, "</thread>"]
    )


def related(thread: Thread) -> list[Thread]:
    """Return the issues that a pull request closes, or the bot's pull requests for an issue."""
    if thread.issue.is_pull:
        closing = r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +#(\d{1,9})\b"
        text = f"{thread.issue.title}\n{visible(thread.issue.body)}"
        numbers = map(int, re.findall(closing, text, re.IGNORECASE))
    else:
        numbers = map(int, _own_pulls(thread))
    found = []
    for number in [n for n in dict.fromkeys(numbers) if n and n != thread.number][-MOST_ATTEMPTS:]:
        with suppress_status(403, 404):
            if (other := thread.beside(number)).issue:
                found.append(other)
    return found


def whole(thread: Thread) -> str:
    """Render the thread with those related to it. An issue stands before its pull requests."""
    threads = sorted([thread, *related(thread)], key=lambda each: each.issue.is_pull)
    return "\n".join(map(posts, threads))


def shortened(text: str) -> str:
    """Cut a long thread to its start and its end, which begins with a post if one is near."""
    if len(text) <= LONGEST:
        return text
    head, earliest = LONGEST // 3, len(text) - LONGEST * 2 // 3
    tail = max(text.find("\n<post ", earliest, earliest + PAGE), earliest)
    gap = f"{tail - head:,} characters are left out here. Read them with read_thread(offset={head})"
    return f"{text[:head]}\n[… {gap}. …]\n{text[tail:]}"


def page(text: str, offset: int) -> str:
    end = max(offset, 0) + PAGE
    return text[end - PAGE : end] + (f"\n[… Read on with offset={end}. …]" * (end < len(text)))


def _own_pulls(thread: Thread) -> list[int]:
    pulls = (event.ref_issue for event in thread.events("pull_ref") if event.ref_issue)
    return [p.number for p in pulls if (p.repo_id, p.author) == (thread.issue.repo_id, thread.bot)]
