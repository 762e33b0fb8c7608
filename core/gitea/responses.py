"""Turn Gitea's response into a result, or into an error of one line."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

from prefect_gitea.errors import GiteaError
from prefect_gitea.frontend import wording
from prefect_gitea.gitea.arguments import Arguments
from prefect_gitea.gitea.catalogue import PLACEHOLDER, Action
from prefect_gitea.gitea.connection import ApiResponse
from prefect_gitea.safety.hidden import visible

_HOLDS_FILES = re.compile(r"/(contents|file-contents|git/blobs|wiki)\b")

NOTE = "Trimmed: API links, empty fields and the details of nested records are left out."
PAGE_NOTE = "This may be one page of several; ask for the next `page`."
FULL_PAGE = 30
EXCERPT = 200

_NOISE = re.compile(
    "_links|original_author_id|pin_order|internal_tracker|verification|signature|last_login"
    "|login_name|source_id|mirror_updated|archived_at|language|repo_transfer"
)
_LINKS = ("html_url", "target_url", "clone_url", "browser_download_url", "sub_url")
_VERBATIM = ("config", "content", "units_map")


def result(action: Action, response: ApiResponse, url: str) -> Any:
    """Return the response's value: parsed JSON, or else text, or bytes if it is not UTF-8."""
    if action.reply == "text":
        return _text(response.content)
    try:
        value = json.loads(response.content or b"null")
    except ValueError:
        raise GiteaError(
            f"{url} did not answer as Gitea's API does. Check {wording().setting('gitea_url')}.",
            response.status,
        ) from None
    if action.reply == "boolean":
        return True
    if value is None and action.reply == "list":
        return []
    if action.items and isinstance(value, list | None):  # Forgejo wraps few of its lists.
        value = {action.items: value, "total_count": len(value or ())}
    if action.items and isinstance(value, dict):
        value[action.items] = value.get(action.items) or []
    return _decoded(value) if _HOLDS_FILES.search(action.path) else value


def _text(content: bytes) -> str | bytes:
    with suppress(UnicodeDecodeError):
        return content.decode()
    return content


def _decoded(value: Any) -> Any:
    """Decode the files in a result. One that is not UTF-8 stays base64, as its `encoding` says."""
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


def refusal(action: Action, arguments: Arguments, response: ApiResponse, url: str) -> GiteaError:
    said, status = _said(response), response.status
    if status == 401 and action.group == "users.tokens":
        text = f"Gitea at {url} refused the username and password ({said})."
    elif status == 401:
        token = wording().setting("gitea_access_token")
        text = f"Gitea at {url} refused the token ({said}). Check {token}."
    elif scope := re.search(r"required=\[(.+?)\]", said):
        text = f"The token lacks the scope {scope[1]}, which {action.name} needs. Make a new one."
    else:
        subject = PLACEHOLDER.sub(lambda found: str(arguments[found[1]]), action.path)
        text = f"{action.name} failed on {subject[:200]}: {said} ({status})."
    return response.marked(GiteaError(text, status))


@contextmanager
def suppress_status(*statuses: int) -> Iterator[None]:
    """Like `suppress`, for a refusal from Gitea with one of these HTTP statuses."""
    try:
        yield
    except GiteaError as error:
        if error.status not in statuses:
            raise


def _said(response: ApiResponse) -> str:
    words = []
    with suppress(ValueError, TypeError, AttributeError):
        body = json.loads(response.content)
        words = [word for word in (body.get("message"), *(body.get("errors") or [])) if word]
    if not words and response.headers.get("Content-Type", "").startswith("text/plain"):
        words = [response.content[:1000].decode(errors="replace")]
    phrase = next((known.phrase for known in HTTPStatus if known == response.status), "refused")
    return " ".join("; ".join(map(str, words)).split()).rstrip(".")[:500] or phrase


def trimmed(result: Any) -> Any:
    """Drop what a model does not need. If anything goes, the result has a `note` that says so."""
    if result is None:
        return "Done."
    if isinstance(result, bytes):
        return f"Binary content of {len(result)} bytes, not shown."
    short = _trimmed(result, nested=False, listed=False)
    notes = [NOTE] if short != result else []
    if isinstance(result, list) and len(result) >= FULL_PAGE:
        notes.append(PAGE_NOTE)
    return {"note": " ".join(notes), "result": short} if notes else result


def _trimmed(value: Any, nested: bool, listed: bool) -> Any:
    if isinstance(value, list):
        return [_trimmed(item, nested, listed=True) for item in value]
    if not isinstance(value, dict):
        return value
    if nested and (name := _name(value)):
        return name
    value = value | {k: visible(v) for k in ("title", "body") if isinstance(v := value.get(k), str)}
    if value.get("encoding") == "base64":
        value = value | {"content": "(binary, not shown)"}
    if listed and "number" in value and len(value.get("body") or "") > EXCERPT:
        value = value | {"body": f"{value['body'][:EXCERPT]}… (cut; get it by number for all)"}
    if listed and "clone_url" in value:
        keys = ("id", "full_name", "description", "private", "archived", "default_branch")
        value = {key: value.get(key) for key in keys}
    return {
        # A search wraps its records in `data`: they are the result, and not details of it.
        key: item
        if key in _VERBATIM and "url" not in value
        else _trimmed(item, key != "data", False)
        for key, item in value.items()
        if _useful(key, item)
    }


def _name(record: dict[str, Any]) -> Any:
    """Shorten a user, repository, label or milestone inside another record to its name."""
    if "login" in record or "full_name" in record:
        return record.get("login") or record["full_name"]
    for mark, name in (("color", "name"), ("open_issues", "title")):
        if mark in record and name in record:
            return {"id": record.get("id"), name: record[name]}
    return None


def _useful(key: str, value: Any) -> bool:
    link = (key == "url" or key.endswith("_url")) and key not in _LINKS
    empty = value in (None, "", [], {}) and key not in ("content", "data")
    return not (link or empty or _NOISE.fullmatch(key))
