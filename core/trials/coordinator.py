"""Coordinating a trial: which attempts start next, with how many tokens, and how they ended."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prefect_gitea.agent.services import Services
from prefect_gitea.frontend import wording
from prefect_gitea.llm.meter import DEFAULT_LIMIT
from prefect_gitea.trials.attempt import Attempt
from prefect_gitea.trials.ledger import Ledger, Outcome, Row, Start, Unusable
from prefect_gitea.trials.request import Contestant, Trial, counted

RETRIES = 2
"""How often an attempt whose flow run did not start is tried again."""
_ENDINGS = {"wrong": "not solved, though it claimed so", "unsolved": "not solved"}


@dataclass(frozen=True)
class Coordinator:
    services: Services
    trial: Trial
    contestants: Sequence[Contestant]
    ledger: Ledger

    @property
    def start(self) -> Start:
        return self.ledger.starts[self.services.flow_run_id]

    @property
    def has_begun(self) -> bool:
        """Whether this flow run has chosen its tasks, and has only been waiting since."""
        return self.services.flow_run_id in self.ledger.starts and not self.start.ended

    @property
    def token_limit(self) -> int:
        return self.services.settings.max_tokens_total or DEFAULT_LIMIT

    def rows(self) -> list[Row]:
        """List the attempts by task, so that a trial which runs out of tokens has whole tasks."""
        new = (Row(number=n, model=c.key) for n in self.start.tasks for c in self.contestants)
        return [self.ledger.rows.get(row.key, row) for row in new]

    def running(self) -> list[Row]:
        return [row for row in self.ledger.rows.values() if row.status == "running"]

    def name_of(self, row: Row) -> str:
        name = next((each.name for each in self.contestants if each.key == row.model), "a model")
        return f"#{row.number} by {name}"

    def begin(self, tasks: Sequence[int], unusable: Sequence[Unusable]) -> None:
        """Take these tasks up. An attempt that an error ended gets another chance."""
        run = self.services.flow_run_id
        self.ledger.append(Start(flow_run=run, tasks=tuple(tasks), unusable=tuple(unusable)))
        for row in self.rows():
            if row.status == "error":
                self.ledger.update(row, status="waiting", note="", retries=0)

    def end(self) -> None:
        self.ledger.append(self.start.model_copy(update={"ended": True}))

    def announcement(self) -> str:
        rows, tasks = self.rows(), counted(len(self.start.tasks), "pull request")
        left = sum(not row.is_judged for row in rows)
        done = f" {len(rows) - left} more are known from earlier." if left < len(rows) else ""
        spent = sum(row.usage.spent for row in rows)
        return (
            f"{counted(left, 'attempt')} to make, for {counted(len(self.contestants), 'model')} "
            f"on {tasks}.{done} All together may use {self.token_limit:,} tokens"
            f"{f', and have used {spent:,}' if spent else ''}."
        )

    def start_next(self) -> Iterator[tuple[Row, Attempt]]:
        """Yield the attempts to start now, and record each as running.

        They share the tokens that are not set aside. One that is cut off waits for what others
        leave of theirs.
        """
        rows = self.rows()
        waiting = [row for row in rows if row.status == "waiting"]
        waiting.sort(key=lambda row: not row.token_limit)  # A killed one has its tokens already.
        starting = waiting[: max(self.trial.at_once - len(self.running()), 0)]
        free = max(self.token_limit - sum(max(r.token_limit, r.usage.spent) for r in rows), 0)
        for place, row in enumerate(starting):
            share = -(-free // (len(starting) - place))
            free -= share
            if (limit := max(row.token_limit, row.usage.spent) + share) > row.usage.spent:
                row = self.ledger.update(row, status="running", token_limit=limit)
                yield row, self._attempt(row)

    def ended(self, row: Row, outcome: Outcome | None, why: str) -> None:
        """Record the end of a flow run. `why` is the error, if the run itself did not say."""
        row = self.ledger.rows[row.key]
        status, note = (outcome.status, outcome.note) if outcome else ("error", why)
        self._record(row, outcome, "waiting" if status == "cut off" else status, note)
        if status != "cut off":
            said = f"{self.name_of(row)}: {_ENDINGS.get(status, status)}. {note}"
            self.services.say(said.strip())

    def interrupted(self, row: Row, outcome: Outcome | None) -> None:
        """Record that a run's process is gone. Unless it got to its end, it is resumed."""
        if outcome and outcome.status != "error":
            self.ended(row, outcome, "")
        else:
            self._record(row, outcome, "waiting", "")

    def try_again(self, row: Row) -> bool:
        """Queue it again, as when a busy server did not start its run. False after `RETRIES`."""
        if (retries := self.ledger.rows[row.key].retries) < RETRIES:
            self.ledger.update(row, status="waiting", retries=retries + 1)
        return retries < RETRIES

    def errors(self) -> list[str]:
        """Say why attempts are not judged, once none is running."""
        rows, retry = self.rows(), wording().retry
        errors = [f"{self.name_of(row)}: {row.note}" for row in rows if row.status == "error"]
        if self.running():
            errors.append(f"Attempts are still on the work pool, and {retry} collects them.")
        elif left := sum(row.status == "waiting" for row in rows):
            errors.append(
                f"The trial has used its {self.token_limit:,} tokens, with "
                f"{counted(left, 'attempt')} left. Raise "
                f"{wording().setting('max_tokens_total')} to go on."
            )
        return errors

    def _record(self, row: Row, outcome: Outcome | None, status: str, note: str) -> None:
        """What a run that left no word has spent is not known, so its tokens stay set aside."""
        changes = {"status": status, "note": note, "ended": row.ended + 1, "flow_run": None}
        if outcome:
            # A run that failed before it opened its journal reports less than is known.
            usage = max(outcome.usage, row.usage, key=lambda each: each.spent)
            changes |= {"usage": usage, "seconds": row.seconds + outcome.seconds, "token_limit": 0}
        self.ledger.update(row, **changes)

    def _attempt(self, row: Row) -> Attempt:
        return Attempt(
            ledger=self.ledger.id,
            ticket=row.ticket,
            number=row.number,
            model=next(each.given for each in self.contestants if each.key == row.model),
            contestant=row.model,
            token_limit=row.token_limit,
        )
