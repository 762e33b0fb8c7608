"""A trial's report, in Markdown that also reads well on a terminal."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from prefect_gitea.llm.messages import Usage
from prefect_gitea.markdown import code
from prefect_gitea.result import Result, TrialResult
from prefect_gitea.trials.coordinator import Coordinator
from prefect_gitea.trials.ledger import Row, Unusable
from prefect_gitea.trials.request import counted
from prefect_gitea.trials.scores import ENOUGH, Score, leader, rivals, scores

MOST_NAMED = 30
MARKS = {"wrong": "false claim", "unsolved": "not solved"}
NAMES = (
    "Hidden tests may demand names or messages that the goal does not give, so a sound change can "
    "count as a false claim. Read a few of those before you rule a model out."
)
ESTIMATE = (
    "A row with `then` is an estimate of `--escalate`: the second model's own attempt is added "
    "wherever the first opened no pull request."
)
UNCONFINED = "The sandbox was off, so a model's commands could have read the real change."


@dataclass(frozen=True)
class TrialReport:
    coordinator: Coordinator

    def page(self, chart: bool = False) -> str:
        parts = [self._advice()]
        if self._scores:
            parts += [self._summary(), self._chart() if chart else "", *self._notes()]
        parts += [self._attempts(), self._false_claims(), unusable(self.coordinator.start.unusable)]
        return "\n\n".join(filter(None, parts))

    def result(self) -> Result:
        """The tokens are those of the attempts. On the flow's own meter they would count twice."""
        services, rows = self.coordinator.services, self.coordinator.rows()
        names = {each.key: each.name for each in self.coordinator.contestants}
        services.draft.text = self.page()
        services.draft.trials = [
            TrialResult(
                pr=row.number,
                model=names[row.model],
                solved=row.status == "solved",
                input_tokens=row.usage.input_tokens,
                output_tokens=row.usage.output_tokens,
                cost=row.usage.cost,
            )
            for row in rows
            if row.is_judged
        ]
        return services.result(self.coordinator.errors(), sum((r.usage for r in rows), Usage()))

    @cached_property
    def _by_task(self) -> dict[int, list[Row]]:
        tasks = defaultdict(list)
        for row in self.coordinator.rows():
            tasks[row.number].append(row)
        return tasks

    @cached_property
    def _compared(self) -> dict[str, list[Row]]:
        """Each model's attempts at the tasks that all of them have had."""
        whole = [rows for rows in self._by_task.values() if all(row.is_judged for row in rows)]
        names = (each.name for each in self.coordinator.contestants)
        return {name: [rows[n] for rows in whole] for n, name in enumerate(names)} if whole else {}

    @cached_property
    def _unpriced(self) -> list[str]:
        compared = self._compared.items()
        return [name for name, rows in compared if any(row.usage.cost is None for row in rows)]

    @cached_property
    def _scores(self) -> list[Score]:
        return scores(self._compared, priced=not self._unpriced) if self._compared else []

    def _advice(self) -> str:
        if not self._scores:
            return "No pull request has been judged for every model yet."
        best = leader(self._scores)
        tasks = len(best.solved)
        if not best.count:
            return f"No model solved any of {counted(tasks, 'pull request')}."
        did = f"solved {best.count} of {tasks}, at {self._money(best.cost / best.count)} each"
        if len(self._compared) == 1:
            return f"{_name(best)} {did}. To compare it with another, name both in `--models`."
        if doubts := rivals(best, self._scores):
            return (
                f"The sample is too small to say. {_name(best)} leads: it {did}. But "
                f"{counted(tasks, 'pull request')} cannot tell it from "
                f"{' or '.join(map(_name, doubts))}. Raise `--last`, to {max(2 * tasks, ENOUGH)} "
                "usable ones or more: the attempts so far are kept."
            )
        return f"Use {self._setting(best)}. It {did}."

    def _setting(self, score: Score) -> str:
        first, *then = score.models
        escalate = "".join(f" --escalate {name}" for name in then)
        if any(each.name == first != each.model for each in self.coordinator.contestants):
            return f"the LLM block {code(first)}{escalate and f' with {code(escalate)}'}"
        return code(f"--model {first}{escalate}")

    def _summary(self) -> str:
        head = ("model", "solved", "95% interval", "false claims", "cost", "per solved", "time")
        rows = [
            (
                _name(each),
                f"{each.count} of {len(each.solved)} ({each.count / len(each.solved):.0%})",
                "{:.0%} to {:.0%}".format(*each.interval),
                str(each.false_claims),
                self._money(each.cost),
                self._money(each.cost / each.count) if each.count else "-",
                f"{median(each.seconds):,.0f} s",
            )
            for each in self._scores
        ]
        return _table(head, rows)

    def _chart(self) -> str:
        labels = (re.sub(r"[^\w .:/-]", "_", " then ".join(e.models)) for e in self._scores)
        shares = (f"{100 * each.count / len(each.solved):.0f}" for each in self._scores)
        lines = (
            "xychart-beta",
            f"""x-axis [{", ".join(f'"{label}"' for label in labels)}]""",
            'y-axis "Solved (%)" 0 --> 100',
            f"bar [{', '.join(shares)}]",
        )
        return "\n".join(["```mermaid", *lines, "```"])

    def _notes(self) -> list[str]:
        notes = [
            "A false claim would have become a pull request, and fails the hidden tests. The cost "
            "per solved task includes the failures, and the time is the median of one task."
        ]
        if len(self._scores) > len(self._compared):
            notes.append(ESTIMATE)
        if self._unpriced:
            notes.append(
                f"No price is known for {', '.join(map(code, self._unpriced))}, so costs are "
                "compared in tokens. Give each an LLM block with `prices`."
            )
        if self.coordinator.services.settings.sandbox == "off":
            notes.append(UNCONFINED)
        return ["\n".join(f"- {note}" for note in [*notes, NAMES])]

    def _attempts(self) -> str:
        tasks, names = self.coordinator.ledger.tasks, self.coordinator.contestants
        rows = [
            (
                f"#{number} {code(tasks[number].change.title, 50)}",
                str(len(tasks[number].hidden)),
                *(MARKS.get(row.status, row.status) for row in attempts),
            )
            for number, attempts in self._by_task.items()
        ]
        return _table(("pull request", "hidden tests", *(code(e.name) for e in names)), rows)

    def _false_claims(self) -> str:
        wrong = [row for row in self.coordinator.rows() if row.status == "wrong"]
        lines = [f"- {code(f'{self.coordinator.name_of(r)}: {r.note}', 400)}" for r in wrong]
        return "\n".join(["False claims:", "", *lines]) if wrong else ""

    def _money(self, cost: float) -> str:
        if self._unpriced:
            return f"{cost:,.0f} tokens"
        return f"${cost:,.2f}" if cost >= 0.1 else f"${cost:.4f}"


def unusable(pulls: Sequence[Unusable]) -> str:
    """List the pull requests that cannot be used, by their reasons."""
    by_reason = defaultdict(list)
    for each in pulls:
        by_reason[each.reason].append(f"#{each.number}")
    lines = []
    for reason, numbers in by_reason.items():
        more = f" and {len(numbers) - MOST_NAMED} more" if numbers[MOST_NAMED:] else ""
        plain = re.fullmatch(r"[\w ,:-]+", reason)  # Another holds a command or its output.
        lines.append(
            f"- {', '.join(numbers[:MOST_NAMED])}{more}: {reason if plain else code(reason, 400)}"
        )
    return "\n".join(["Not used:", "", *lines]) if lines else ""


def _name(score: Score) -> str:
    return " then ".join(map(code, score.models))


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    # A bar ends a cell, even in code.
    cells = [[cell.replace("|", "¦") for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
