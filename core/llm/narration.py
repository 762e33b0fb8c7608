"""Putting a model's replies into the run's story, and keeping its prompts beside that."""

from prefect_gitea.digest import digest
from prefect_gitea.llm.messages import Message, Reply, Request
from prefect_gitea.story import Story, tell


class Narrator:
    def __init__(self) -> None:
        self._kept: set[str] = set()

    def asked(self, request: Request) -> None:
        if story := Story.current():
            story.keep_prompt(self._prompt(request))

    def replied(self, reply: Reply) -> None:
        usage, calls = reply.usage, ", ".join(call.name for call in reply.tool_calls)
        paid = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
        tell(
            f"The model {f'calls {calls}' if calls else 'says'} "
            f"({'from the reply cache' if usage.cached_tokens else paid})",
            reply.text,
        )

    def _prompt(self, request: Request) -> str:
        """The request as text. A conversation is sent whole each turn, and is kept only once."""
        messages = request.messages
        replied = max((n for n, m in enumerate(messages, 1) if m.role == "assistant"), default=0)
        keys = [digest(message.role, message.content) for message in messages]
        known = {n for n in range(replied) if keys[n] in self._kept or messages[n].tool_calls}
        self._kept.update(keys)
        parts = [f"[{len(known)} earlier messages]"] if known else []
        return "\n".join(parts + [_text(m) for n, m in enumerate(messages) if n not in known])


def _text(message: Message) -> str:
    return f"[{message.role}]\n{message.content}" + "\n[an image]" * len(message.images)
