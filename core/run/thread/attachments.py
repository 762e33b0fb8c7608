"""The files that are attached to posts: their text, their pictures, or why there is neither."""

import base64
import codecs
import re
from collections.abc import Callable, Sequence

from prefect_gitea.codemap.failure import gist
from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea.posts import Attachment, Post
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.llm.budget import clip_tokens
from prefect_gitea.llm.messages import Image, Message, estimate_tokens
from prefect_gitea.run.thread.posts import tagged
from prefect_gitea.safety.hidden import visible, without_invisible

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
    wide = data.startswith(
        (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    )  # PowerShell's `>` writes it.
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    if "\0" in text or text.startswith("%PDF") or text.count("\ufffd") > len(text) / 10:
        return GiteaError("It is neither text nor an image.")
    return text.replace("\r\n", "\n")


def _fitted(name: str, text: str, tokens: int) -> str:
    """A long log keeps the lines that explain a failure, and any other file its start and end."""
    if estimate_tokens(text) > tokens and name.lower().endswith((".log", ".txt")):
        text = gist(text, tokens)
    return clip_tokens(without_invisible(text), tokens)
