"""What a person would open beside a thread: its files, its diffs and the issues that it names."""

import re
from collections.abc import Callable, Iterator, Sequence

from prefect_gitea.gitea.posts import Post
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.llm.messages import Message
from prefect_gitea.run.thread.attachments import attachments
from prefect_gitea.run.thread.posts import posts, related, tagged
from prefect_gitea.safety.hidden import visible, without_invisible

MOST_REFERENCES = 5
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_REFERENCE = re.compile(
    r"(?<![^\s(\[<])(?:(?P<short>[\w.-]{1,100}/[\w.-]{1,100})?[#!]"
    r"|(?P<page>https?://\S{1,300}?)/(?:issues|pulls)/)(?P<number>[1-9]\d{0,8})\b"
)


def background(thread: Thread, tokens: int, shows: Callable[[], bool]) -> Message:
    """The attachments, diffs and references, each kind in a third of `tokens`. May be empty."""
    threads, share = [*related(thread), thread], tokens // 3
    said = [(each, post) for each in threads for post in _said(each)]
    attached = attachments(said, share, shows)
    pulls = [each for each in threads if each.issue.is_pull]
    parts = [
        *(_diff(pull, share // len(pulls)) for pull in pulls),
        *_referred(thread, [post for _, post in said], {each.number for each in threads}, share),
        attached.content,
    ]
    text = "\n".join(filter(None, parts))
    lead = "What the thread refers to, which is also data from users:"
    return attached.model_copy(update={"content": text and f"{lead}\n{text}"})


def _said(thread: Thread) -> list[Post]:
    """People's posts."""
    reviews = [each for review in thread.reviews for each in (review, *review.comments)]
    said = (thread.issue, *thread.events("comment"), *reviews)
    return [each for each in said if not each.is_from_agent]


def _diff(pull: Thread, tokens: int) -> str:
    diff = "Gitea no longer has it."
    with suppress_status(404, 500):
        diff = pull.repo.call(
            "repo_download_pull_diff_or_patch", index=pull.number, diffType="diff"
        )
    text = diff.decode(errors="replace") if isinstance(diff, bytes) else diff
    shown = without_invisible(clip_tokens(text, tokens))
    return tagged("attachment", shown, kind=f"the diff of #{pull.number}")


def _referred(thread: Thread, said: Sequence[Post], known: set[int], tokens: int) -> Iterator[str]:
    """The threads of this repository that are named. Any other is only listed."""
    name = thread.issue.repo_name.lower()
    pages = thread.repo.web_url(name).lower(), thread.issue.html_url.rsplit("/", 2)[0].lower()
    numbers: dict[int, None] = {}
    unread: dict[str, str] = {}
    for each in said:
        for found in _REFERENCE.finditer(_CODE.sub(" ", visible(each.body))):
            if (found["short"] or found["page"] or name).lower() not in (name, *pages):
                unread[found[0]] = "in another repository"
            elif int(found["number"]) not in known:
                numbers[int(found["number"])] = None
    followed = list(numbers)[:MOST_REFERENCES]
    unread |= {f"#{number}": "too many references" for number in list(numbers)[MOST_REFERENCES:]}
    for number in followed:
        text = None
        with suppress_status(403, 404):
            text = posts(thread.beside(number))
        if text:
            yield clip_tokens(text, tokens // len(followed))
        else:
            unread[f"#{number}"] = "not found"
    if unread:
        listed = [f"{reference} ({why})" for reference, why in unread.items()][:30]
        yield tagged("attachment", "\n".join(listed), kind="not followed")
