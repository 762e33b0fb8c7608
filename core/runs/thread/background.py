"""What a person would open beside a thread: its files, its diffs and the issues that it names."""

import base64
import re
from collections.abc import Callable, Iterator, Sequence

from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea.posts import Attachment, Post
from prefect_gitea.gitea.responses import suppress_status
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.llm.messages import Image, Message, estimate_tokens
from prefect_gitea.runs.thread.posts import posts, related, tagged
from prefect_gitea.safety.hidden import visible, without_invisible
from prefect_gitea.workspace.codemap.failure import summarize_failure
from prefect_gitea.workspace.text import decode

MOST_FILES = 10
MOST_IMAGES = 4
LARGEST = 3_500_000
"""In bytes. In base64 that is still under the 5 MB that some vendors allow an image."""
_IMAGES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_LINKED = re.compile(r"attachments/[0-9a-f-]{36}|!\[[^\]\n]{0,200}\]\((https?://[^\s)]+)")

MOST_REFERENCES = 5
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_REFERENCE = re.compile(
    r"(?<![^\s(\[<])(?:(?P<short>[\w.-]{1,100}/[\w.-]{1,100})?[#!]"
    r"|(?P<page>https?://\S{1,300}?)/(?:issues|pulls)/)(?P<number>[1-9]\d{0,8})\b"
)


def attachments(
    said: Sequence[tuple[Thread, Post]], tokens: int, shows: Callable[[], bool]
) -> Message:
    """What these posts carry, within about `tokens`. The latest files have the right of way.

    Only a post's own files are fetched, and from our Gitea, wherever its links lead.
    `shows` is asked at each image whether the model may see it.
    """
    files = [(thread, each, file) for thread, each in said for file in thread.attachments(each)]
    unread = [f"{file.name} (too many files)" for *_, file in files[:-MOST_FILES]]
    texts: list[tuple[str, str, str]] = []
    pictures: dict[str, Image] = {}
    for thread, each, file in reversed(files[-MOST_FILES:]):
        match _read(thread, file):
            case Image() if not shows():
                unread.append(f"{file.name} (an image)")
            case Image() as image if len(pictures) < MOST_IMAGES:
                pictures[f"{file.name} by {each.author} ({file.uuid})"] = image
            case Image():
                unread.append(f"{file.name} (too many images)")
            case GiteaError() as error:
                unread.append(f"{file.name} ({error})")
            case str(text):
                texts.insert(0, (file.name, each.author, text))
    own = {file.uuid for *_, file in files}
    links = (
        link[1] or link[0] for _, each in said for link in _LINKED.finditer(visible(each.body))
    )
    unread += [f"{link} (a link)" for link in dict.fromkeys(links) if link[-36:] not in own]

    parts = [
        tagged("attachment", _fitted(name, text, tokens // len(texts)), name=name, by=who)
        for name, who, text in texts
    ]
    for kind, names in (("the images below", [*pictures]), ("not readable", unread[:30])):
        parts += [tagged("attachment", "\n".join(n[:300] for n in names), kind=kind)] * bool(names)
    return Message(role="user", content="\n".join(parts), images=tuple(pictures.values()))


def _read(thread: Thread, file: Attachment) -> str | Image | GiteaError:
    try:
        data = thread.repo._attachment(file.uuid, LARGEST)
    except GiteaError as error:
        return error
    for media_type, start in _IMAGES.items():
        if re.match(start, data):
            return Image(media_type=media_type, data=base64.b64encode(data).decode())
    text = decode(data)
    if "\0" in text or text.startswith("%PDF") or text.count("\ufffd") > len(text) / 10:
        return GiteaError("It is neither text nor an image.")
    return text.replace("\r\n", "\n")


def _fitted(name: str, text: str, tokens: int) -> str:
    """A long log keeps the lines that explain a failure, and any other file its start and end."""
    if estimate_tokens(text) > tokens and name.lower().endswith((".log", ".txt")):
        text = summarize_failure(text, tokens)
    return clip_tokens(without_invisible(text), tokens)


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
