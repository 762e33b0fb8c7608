"""How a conversation opens, and what counts as its failure."""

from collections.abc import Callable
from pathlib import Path

from prefect_gitea.chat.loop import Transcript
from prefect_gitea.codemap.conventions import conventions
from prefect_gitea.llm.budget import conventions_budget
from prefect_gitea.llm.messages import Message, Model
from prefect_gitea.llm.prompts import render


def briefing(root: Path, model: Model, say: Callable[[str], None], **facts: object) -> Message:
    told = conventions(root, conventions_budget(model), say=say)
    return Message(role="system", content=render("chat/conversation", conventions=told, **facts))


def errors_in(transcript: Transcript, strict: bool) -> list[str]:
    """What went wrong in a conversation.

    A failed call counts unless a call of a later turn succeeded; if `strict`, it always does.
    """
    calls = transcript.calls
    recovered = 0 if strict else max((c.turn for c in calls if not c.is_error), default=0)
    errors = [f"{c.tool_name}: {c.content}" for c in calls if c.is_error and c.turn >= recovered]
    if transcript.truncated:
        errors.append("The model's answer was cut off at its token limit. Raise --reply-tokens.")
    elif not (transcript.text.strip() or calls):
        errors.append("The model's reply was empty.")
    return errors
