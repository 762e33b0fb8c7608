"""From Gitea's reply to a result, or to an error of one line."""

import base64
import json
import re
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from prefect_gitea.errors import GiteaError
from prefect_gitea.gitea.arguments import Arguments
from prefect_gitea.gitea.catalogue import PLACEHOLDER, Action
from prefect_gitea.gitea.connection import Reply

_HOLDS_FILES = re.compile(r"/(contents|file-contents|git/blobs|wiki)\b")


def result(action: Action, reply: Reply, url: str) -> Any:
    """JSON is parsed. Anything else is text, or bytes if it is not UTF-8."""
    if action.reply == "text":
        return _text(reply.content)
    try:
        value = json.loads(reply.content or b"null")
    except ValueError:
        raise GiteaError(
            f"{url} did not answer as Gitea's API does. Check GITEA_URL.", reply.status
        ) from None
    if action.reply == "boolean":
        return True
    if value is None and action.reply == "list":
        return []
    if action.items and isinstance(value, dict):
        value[action.items] = value.get(action.items) or []
    return _decoded(value) if _HOLDS_FILES.search(action.path) else value


def _text(content: bytes) -> str | bytes:
    with suppress(UnicodeDecodeError):
        return content.decode()
    return content


def _decoded(value: Any) -> Any:
    """Files as text. One that is not UTF-8 stays base64, and its `encoding` says so."""
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "content_base64" in value:
        value |= {"content": value.pop("content_base64"), "encoding": "base64"}
        for part in ("sidebar", "footer"):
            value[part] = base64.b64decode(value.get(part) or "").decode(errors="replace")
    if value.get("encoding") == "base64":
        text = _text(base64.b64decode(value["content"] or ""))
        return value | {"content": text, "encoding": "utf-8"} if isinstance(text, str) else value
    return {key: _decoded(item) for key, item in value.items()}


def refusal(action: Action, arguments: Arguments, reply: Reply, url: str) -> GiteaError:
    said, status = _said(reply), reply.status
    if status == 401 and action.group == "users.tokens":
        text = f"Gitea at {url} refused the username and password ({said})."
    elif status == 401:
        text = f"Gitea at {url} refused the token ({said}). Check GITEA_ACCESS_TOKEN."
    elif scope := re.search(r"required=\[(.+?)\]", said):
        text = f"The token lacks the scope {scope[1]}, which {action.name} needs. Make a new one."
    else:
        subject = PLACEHOLDER.sub(lambda found: str(arguments[found[1]]), action.path)
        text = f"{action.name} failed on {subject[:200]}: {said} ({status})."
    return GiteaError(text, status)


def _said(reply: Reply) -> str:
    words = []
    with suppress(ValueError, TypeError, AttributeError):
        body = json.loads(reply.content)
        words = [word for word in (body.get("message"), *(body.get("errors") or [])) if word]
    if not words and reply.headers.get("Content-Type", "").startswith("text/plain"):
        words = [reply.content[:1000].decode(errors="replace")]
    phrase = next((known.phrase for known in HTTPStatus if known == reply.status), "refused")
    return " ".join("; ".join(map(str, words)).split()).rstrip(".")[:500] or phrase
