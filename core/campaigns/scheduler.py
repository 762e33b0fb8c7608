"""Which repositories start next, and with how many tokens. This is pure logic, with no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from prefect_gitea.campaigns.ledger import Example, Ledger, Row
from prefect_gitea.campaigns.request import Campaign, matches, read_patterns
from prefect_gitea.campaigns.selection import Repository, Selection
from prefect_gitea.errors import UsageError
from prefect_gitea.markdown import line

Order = Mapping[Repository, list[Repository]]

MAX_WITHOUT_EXAMPLE = 3
"""After this many have failed or changed nothing, the rest no longer wait for an example."""
FINISHED = ("merged", "unchanged", "skipped")


def read_order(after: Mapping[str, str], selection: Selection) -> Order:
    """Map each repository to those that it waits for. One on both sides of a rule goes first."""
    order: dict[Repository, list[Repository]] = {each: [] for each in selection.repositories}
    names = [*(each.name for each in order), *selection.excluded]
    for rule in after.items():
        later, earlier = sides = [read_patterns(side) for side in rule]
        for text, side in zip(rule, sides, strict=True):
            if not side or not any(matches(name, side) for name in names):
                raise UsageError(f"--after names {line(text)!r}, which is not in the campaign.")
        first = [each for each in order if matches(each.name, earlier)]
        for each, awaited in order.items():
            if matches(each.name, later) and not matches(each.name, earlier):
                awaited += first
    try:
        TopologicalSorter(order).prepare()
    except CycleError as error:
        cycle = " -> ".join(each.name for each in error.args[1])
        raise UsageError(f"--after goes round in a circle: {cycle}.") from None
    return order


@dataclass(frozen=True)
class Assignment:
    repository: Repository
    task: Literal["solve", "try", "update"]
    """`try` runs the example's commands, and `update` merges the base into the pull request."""
    example: Example | None = None
    tokens: int | None = None
    """What it may spend, if the campaign has a limit."""


@dataclass(frozen=True)
class Scheduler:
    campaign: Campaign
    order: Order
    ledger: Ledger
    token_limit: int | None = None

    def next(self) -> list[Assignment]:
        """Return the assignments that can start now, beside those that are running."""
        rows = {each: self.ledger.row(each.id) for each in self.order}
        running = [each for each, row in rows.items() if row.status == "running"]
        without_example = [each for each in running if self._lacks_example(each)]
        fruitless = sum(row.status in ("failed", "unchanged") for row in rows.values())
        slots, assignments = self.free_slots(), list[Assignment]()
        waiting = (each for each, row in rows.items() if row.status == "waiting")
        for each in sorted(waiting, key=lambda each: _precedence(each, rows[each])):
            if len(running) + len(assignments) >= self.campaign.at_once:
                break
            if rows[each].pull_request:
                assignments.append(Assignment(each, "update"))
                continue
            if self.awaited(each) or slots <= 0:
                continue
            if self._lacks_example(each):
                expects_example = any(one.may_be_shown_in(each) for one in without_example)
                if expects_example and fruitless < MAX_WITHOUT_EXAMPLE:
                    continue
                without_example.append(each)
            example = self.example_for(each)
            tries = example and example.commands and not rows[each].investigates
            assignments.append(Assignment(each, "try" if tries else "solve", example))
            slots -= 1
        return self._with_budgets(assignments, sum(rows[each].allowance for each in running))

    def awaited(self, repository: Repository) -> list[Repository]:
        """List the repositories whose pull requests must be merged before this one starts."""
        earlier = () if self.campaign.dry_run else self.order[repository]
        return [each for each in earlier if self.ledger.row(each.id).status not in FINISHED]

    def free_slots(self) -> int:
        """Count the pull requests that may still be opened. A running repository takes one."""
        if self.campaign.max_open is None or self.campaign.dry_run:
            return len(self.order)
        rows = (self.ledger.row(each.id) for each in self.order)
        return self.campaign.max_open - sum(row.is_open or row.status == "running" for row in rows)

    def spent(self) -> int:
        return sum(row.tokens for row in self.ledger.rows.values())

    def example_for(self, repository: Repository) -> Example | None:
        """Find the best example that it may see, by what is private today."""
        examples = self.ledger.examples
        shown = [
            examples[each.id]
            for each in self.order
            if each.id in examples and each.may_be_shown_in(repository)
        ]
        return min(shown, key=lambda example: not example.commands, default=None)

    def _lacks_example(self, repository: Repository) -> bool:
        """Tell whether the model must solve the goal there with no example."""
        is_new = not self.ledger.row(repository.id).pull_request
        return is_new and not self.campaign.plan and not self.example_for(repository)

    def _with_budgets(self, assignments: list[Assignment], reserved: int) -> list[Assignment]:
        """Share out the remaining tokens. One that gets none waits while some may return."""
        if self.token_limit is None:
            return assignments
        free = max(self.token_limit - self.spent() - reserved, 0)
        paying, funded = sum(assignment.task != "try" for assignment in assignments), []
        for assignment in assignments:
            share = 0
            if assignment.task != "try":
                share = -(-free // paying)
                free, paying, reserved = free - share, paying - 1, reserved + share
            if share or assignment.task == "try" or not reserved:
                funded.append(replace(assignment, tokens=share))
        return funded


def _precedence(repository: Repository, row: Row) -> tuple[object, ...]:
    """Rank unfinished work first, and then a public repository, whose example all may see."""
    return not row.pull_request, row.failures, not row.work, repository.visibility
