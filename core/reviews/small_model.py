"""A small model's review: of the diff alone, with no tools, and with a schema for its reply."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from prefect_gitea.errors import RejectedError
from prefect_gitea.llm.budget import clip_tokens, prompt_budget
from prefect_gitea.llm.json_reply import object_schema
from prefect_gitea.llm.messages import Message, Model, Reply, Request

T = TypeVar("T")
MOST_COMMENTS = 8


def review_diff(
    model: Model,
    opening: Sequence[Message],
    paths: Iterable[str],
    read: Callable[[Reply], T],
    tries: int,
) -> T:
    """Ask until `read` accepts a reply. Of the rejected ones, only the last stays in the prompt."""
    text = {"type": "string"}
    comment = object_schema(path={"enum": sorted(set(paths))}, line={"type": "integer"}, body=text)
    comments = {"type": "array", "items": comment, "maxItems": MOST_COMMENTS}
    schema, messages = object_schema(summary=text, comments=comments), opening
    for coming in range(2, tries + 1):
        reply = model.complete(Request(messages, schema=schema))
        try:
            return read(reply)
        except RejectedError as fault:
            # Without its number, a try could repeat the last one, and get its reply from the cache.
            again = f"{fault} Try {coming}: reply with the review's JSON alone."
        said = clip_tokens(reply.text, prompt_budget(model) // 4) or "…"
        messages = [
            *opening,
            Message(role="assistant", content=said),
            Message(role="user", content=again),
        ]
    return read(model.complete(Request(messages, schema=schema)))
