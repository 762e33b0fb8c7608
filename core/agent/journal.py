"""The part of a journal that holds the model's replies, so that none is paid for twice."""

from collections.abc import Callable, Iterable

from prefect_gitea.agent.entries import ModelReplied
from prefect_gitea.journal import Entry, Log
from prefect_gitea.llm.messages import Model, Reply, Request, Usage, fingerprint


class ReplyJournal(Log):
    """Finds a reply by its label, which names its place in the run.

    The prompt could not find it: a prompt holds output that differs between machines.
    """

    def __init__(
        self, stored: Iterable[str], write: Callable[[int, str], None], id: str = ""
    ) -> None:
        self._replies: dict[str, Reply] = {}
        super().__init__(stored, write, id)

    def complete(self, model: Model, request: Request, label: str) -> Reply:
        """Return the reply that is recorded under `label`, or ask the model and record it."""
        if reply := self.reply(label):
            return request.announce(reply)
        reply = model.complete(request)
        self.append(ModelReplied(label=label, reply=reply, by=fingerprint(model)))
        return reply

    def reply(self, label: str) -> Reply | None:
        return self._replies.get(label)

    def usage(self, prefix: str = "") -> Usage:
        """Sum what the replies whose labels start with `prefix` cost."""
        replies = self._replies.copy().items()
        return sum((reply.usage for label, reply in replies if label.startswith(prefix)), Usage())

    def _index(self, entry: Entry) -> None:
        super()._index(entry)
        if isinstance(entry, ModelReplied):
            self._replies[entry.label] = entry.reply
