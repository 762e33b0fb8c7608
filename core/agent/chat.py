"""A conversation that is kept in a journal, call by call, so that its loop resumes anywhere."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from prefect_gitea.agent.calls import CallRecord, RunCall
from prefect_gitea.agent.entries import MessagesSent, ToolCalled, UserMessage
from prefect_gitea.agent.journal import ReplyJournal
from prefect_gitea.agent.loop import Transcript, run_loop
from prefect_gitea.agent.services import Services
from prefect_gitea.agent.tools.toolbox import Tool, Toolbox
from prefect_gitea.digest import digest
from prefect_gitea.frontend import wording
from prefect_gitea.llm.messages import Message, Model, ToolCall
from prefect_gitea.llm.meter import StuckError
from prefect_gitea.safety.policy import Policy, Tier
from prefect_gitea.workspace.patch import Patch
from prefect_gitea.workspace.trackers import Tracker

WRAP_UP_STEPS = 5
WRAP_UP_SHARE = 0.85
"""Of the run's token limit."""
WRAP_UP = "You are near the limit of {}. Finish what you can now, and give your final reply."
INTERRUPTED = (
    "The agent was stopped during this call, which may or may not have taken effect. "
    "Look before you make it again."
)


class Chat:
    """One conversation, named `name` in the journal."""

    def __init__(
        self, services: Services, journal: ReplyJournal, name: str, tracker: Tracker
    ) -> None:
        self.name = name
        self._services = services
        self._journal = journal
        self._tracker = tracker
        self._sent = [sent for sent in journal.all(MessagesSent) if sent.chat == name]
        self._called = {
            called.key: called for called in journal.all(ToolCalled) if called.chat == name
        }
        self._seen: Counter[str] = Counter()
        self._latest = self._writing = ""
        """The keys of the last call that began, and of the last that was let write."""
        self._lock = threading.Lock()
        self.transcript = self._finished_turns()

    def has_sent(self, key: str) -> bool:
        return any(sent.key == key for sent in self._sent)

    def send(self, key: str, *said: Message | str) -> None:
        """Add messages before the model's next reply, unless that was done under this key."""
        if self.has_sent(key):
            return
        given = (Message(role="user", content=s) if isinstance(s, str) else s for s in said)
        # A file's name may hold a lone surrogate, which JSON cannot.
        messages = tuple(
            m.model_copy(update={"content": m.content.encode(errors="replace").decode()})
            for m in given
        )
        sent = MessagesSent(
            chat=self.name, turn=len(self.transcript.replies), key=key, messages=messages
        )
        self._journal.append(sent)
        self._sent.append(sent)
        self.transcript = self.transcript.with_messages(messages)

    def restore(self, calls: Iterable[ToolCalled]) -> None:
        """Make these finished calls' changes again, and tell the model of any that is lost."""
        ours = (called for called in calls if called.chat == self.name and called.patch)
        if lost := sorted({path for each in ours for path in self._tracker.restore(each.patch)}):
            names = ", ".join(lost[:20])
            text = f"Someone changed {names} meanwhile, so your changes there are gone."
            self.send(f"lost/{digest(lost)}", text)

    def run(
        self,
        model: Model,
        toolbox: Toolbox,
        *,
        policy: Policy | None = None,
        run_call: RunCall | None = None,
        on_turn: Callable[[Transcript], None] = lambda _: None,
        undoable: bool = True,
        news: Callable[[bool], Sequence[UserMessage]] = lambda _: (),
        **options: Any,
    ) -> Transcript:
        """Run the loop until the model answers, or raise at a limit. See `run_loop`.

        If calls are not `undoable`, one that was cut short is reported to the model, and not rerun.
        `news` gives what people have said, and is told whether that must be the very latest.
        """
        services = self._services

        def once(call: ToolCall, act: Callable[[], CallRecord]) -> CallRecord:
            return self._call_once(call, (lambda: run_call(call, act)) if run_call else act)

        def admitted(tool: Tool) -> None:
            """Open the call, if it may write. Such calls run one at a time."""
            if tool.tier is not Tier.SAFE:
                self._writing = self._latest
                self._tracker.before_call()
                if tool.external or not undoable:
                    self._journal.append(ToolCalled(chat=self.name, key=self._writing))

        def after_turn(transcript: Transcript) -> None:
            self.transcript = transcript
            on_turn(transcript)

        def before_turn(steps_left: int) -> Transcript:
            if not self._journal.reply(f"{self.name}/{len(self.transcript.replies)}"):
                self._send_comments(news(False))
            return self._before_turn(steps_left)

        while True:
            if self.transcript.finished and not self._send_comments(news(True)):
                return self.transcript
            run_loop(
                model,
                self.transcript,
                toolbox,
                policy or services.policy,
                max_steps=services.settings.max_steps,
                emit=services.emit,
                journal=self._journal,
                name=self.name,
                before_turn=before_turn,
                on_turn=after_turn,
                on_admitted=admitted,
                run_call=once,
                stop=services.stop,
                **options,
            )
            if not self.transcript.finished:
                raise StuckError(
                    f"The model was not done in {len(self.transcript.steps)} steps. Its work is "
                    f"kept. Raise {wording().setting('max_steps')} to go on.",
                    "ran out of steps",
                )

    def _send_comments(self, said: Sequence[UserMessage]) -> bool:
        """Tell the model what it has not read. Only what steers reopens a finished conversation."""
        opening = next((m.content for m in self.transcript.messages if m.role == "user"), "")
        new = {
            f"heard/{number}": comment
            for number, comment in enumerate(said)
            if not self.has_sent(f"heard/{number}")
            # A conversation that began later has the text in its goal.
            and (comment.attached or comment.text not in opening)
        }
        if self.transcript.finished and not any(comment.steers for comment in new.values()):
            return False
        for key, comment in new.items():
            text = f"{comment.text}\n{comment.attached}".strip()
            self.send(key, Message(role="user", content=text, images=comment.images))
        return bool(new)

    def _before_turn(self, steps_left: int) -> Transcript:
        meter, turn = self._services.meter, len(self.transcript.replies)
        steps = self._services.settings.max_steps
        if turn and not self._journal.reply(f"{self.name}/{turn}"):
            if steps_left == min(WRAP_UP_STEPS, steps // 2):
                self.send(f"steps/{turn}", WRAP_UP.format(f"steps, with {steps_left} left"))
            if WRAP_UP_SHARE * meter.limit <= meter.total.spent < meter.limit:
                self.send(f"tokens/{meter.limit}", WRAP_UP.format("tokens"))
        return self.transcript

    def _call_once(self, call: ToolCall, run: Callable[[], CallRecord]) -> CallRecord:
        turn = len(self.transcript.replies)
        with self._lock:
            key = _key(turn, call, self._seen)
        if earlier := self._called.get(key):
            return _record_of(earlier, call, turn)
        self._latest = key
        record, path, patch = run(), call.arguments.get("path"), Patch()
        if self._writing == key:
            patch, note = self._tracker.after_call(path if isinstance(path, str) else None)
            record = replace(record, content=record.content + note)
        short = {name: value for name, value in call.arguments.items() if len(str(value)) < 200}
        self._journal.append(
            ToolCalled(chat=self.name, key=key, arguments=short, record=record, patch=patch)
        )
        return record

    def _finished_turns(self) -> Transcript:
        transcript, sent = Transcript(), defaultdict[int, list[Message]](list)
        for each in self._sent:
            sent[each.turn] += each.messages
        while True:
            turn = len(transcript.replies)
            transcript = transcript.with_messages(sent[turn])
            # An older journal has replies and no request. They are replayed once that is made.
            if not (self._sent and (reply := self._journal.reply(f"{self.name}/{turn}"))):
                return transcript
            if (records := self._records(turn, reply.tool_calls)) is None:
                return transcript
            transcript = transcript.after(reply, records)

    def _records(self, turn: int, calls: Sequence[ToolCall]) -> list[CallRecord] | None:
        """Find what a turn's calls returned, or None if one of them has yet to run."""
        seen: Counter[str] = Counter()
        found = [(self._called.get(_key(turn, call, seen)), call) for call in calls]
        records = [_record_of(called, call, turn) for called, call in found if called]
        return records if len(records) == len(calls) else None


def _key(turn: int, call: ToolCall, seen: Counter[str]) -> str:
    """Name a call by what it asks, since a reply that was cut short comes back with new ids."""
    seen[asked := f"{turn}/{digest(call.name, call.arguments)}"] += 1
    return f"{asked}/{seen[asked]}"


def _record_of(called: ToolCalled, call: ToolCall, turn: int) -> CallRecord:
    if not (record := called.record):
        return CallRecord(call.id, call.name, INTERRUPTED, True, turn + 1)
    return replace(record, id=call.id, tool_name=call.name, turn=turn + 1)
