"""Whose turn it is, and with how many tokens. Nothing here reads or writes anything."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from prefect_gitea.campaigns.ledger import Example, Ledger, Row
from prefect_gitea.campaigns.picking import Picked, Repository
from prefect_gitea.campaigns.request import Campaign, matches, read_patterns
from prefect_gitea.errors import UsageError
from prefect_gitea.markdown import line

Order = Mapping[Repository, list[Repository]]

MOST_ALONE = 3
"""After this many have come to nothing, the rest no longer wait for an example."""
OUT_OF_THE_WAY = ("merged", "unchanged", "skipped")


def read_order(after: Mapping[str, str], picked: Picked) -> Order:
    """For each repository, those that it waits for. One on both sides of a rule goes first."""
    order: dict[Repository, list[Repository]] = {each: [] for each in picked.repositories}
    names = [*(each.name for each in order), *picked.passed_over]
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
class Turn:
    repository: Repository
    task: Literal["solve", "try", "update"]
    """`try` runs the example's commands, and `update` merges the base into the pull request."""
    example: Example | None = None
    tokens: int | None = None
    """What it may spend, if the campaign has a limit."""


@dataclass(frozen=True)
class Turns:
    campaign: Campaign
    order: Order
    ledger: Ledger
    token_limit: int | None = None

    def next(self) -> list[Turn]:
        """The turns that can start now, beside those that are running."""
        rows = {each: self.ledger.row(each.id) for each in self.order}
        running = [each for each, row in rows.items() if row.status == "running"]
        leaders = [each for each in running if self._leads(each)]
        in_vain = sum(row.status in ("failed", "unchanged") for row in rows.values())
        room, turns = self.room(), list[Turn]()
        waiting = (each for each, row in rows.items() if row.status == "waiting")
        for each in sorted(waiting, key=lambda each: _precedence(each, rows[each])):
            if len(running) + len(turns) >= self.campaign.at_once:
                break
            if rows[each].pull_request:
                turns.append(Turn(each, "update"))
                continue
            if self.awaited(each) or room <= 0:
                continue
            if self._leads(each):
                if in_vain < MOST_ALONE and any(one.may_be_shown_in(each) for one in leaders):
                    continue
                leaders.append(each)
            example = self.example_for(each)
            tries = example and example.commands and not rows[each].investigates
            turns.append(Turn(each, "try" if tries else "solve", example))
            room -= 1
        return self._funded(turns, sum(rows[each].allowance for each in running))

    def awaited(self, repository: Repository) -> list[Repository]:
        """Those whose pull requests must be merged before this one starts."""
        earlier = () if self.campaign.dry_run else self.order[repository]
        return [each for each in earlier if self.ledger.row(each.id).status not in OUT_OF_THE_WAY]

    def room(self) -> int:
        """How many more pull requests may be opened. Each running repository may open one."""
        if self.campaign.max_open is None or self.campaign.dry_run:
            return len(self.order)
        rows = (self.ledger.row(each.id) for each in self.order)
        return self.campaign.max_open - sum(row.is_open or row.status == "running" for row in rows)

    def spent(self) -> int:
        return sum(row.tokens for row in self.ledger.rows.values())

    def example_for(self, repository: Repository) -> Example | None:
        """The best example that it may see, by what is private today."""
        examples = self.ledger.examples
        shown = [
            examples[each.id]
            for each in self.order
            if each.id in examples and each.may_be_shown_in(repository)
        ]
        return min(shown, key=lambda example: not example.commands, default=None)

    def _leads(self, repository: Repository) -> bool:
        """Whether the model must work the goal out there with no example."""
        is_new = not self.ledger.row(repository.id).pull_request
        return is_new and not self.campaign.plan and not self.example_for(repository)

    def _funded(self, turns: list[Turn], set_aside: int) -> list[Turn]:
        """Share out the tokens that are left. A turn that gets none waits while some may return."""
        if self.token_limit is None:
            return turns
        free = max(self.token_limit - self.spent() - set_aside, 0)
        paying, funded = sum(turn.task != "try" for turn in turns), []
        for turn in turns:
            share = 0
            if turn.task != "try":
                share = -(-free // paying)
                free, paying, set_aside = free - share, paying - 1, set_aside + share
            if share or turn.task == "try" or not set_aside:
                funded.append(replace(turn, tokens=share))
        return funded


def _precedence(repository: Repository, row: Row) -> tuple[object, ...]:
    """Unfinished work goes first, and then a public repository, whose example all may see."""
    return not row.pull_request, row.failures, not row.work, repository.secrecy
