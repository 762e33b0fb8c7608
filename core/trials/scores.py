"""How each setting did on the same tasks, and which one the numbers support. Pure arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import comb, sqrt
from statistics import NormalDist
from typing import Self

from prefect_gitea.trials.ledger import Row

CHANCE = 0.05
"""A lead counts if chance would give it less often than this. The intervals hold the rest."""
ENOUGH = 10
"""The tasks from which "as good, and no dearer" is taken at its word."""


@dataclass(frozen=True)
class Score:
    """One model, or a first model and the one that it escalates to, task by task."""

    models: tuple[str, ...]
    solved: tuple[bool, ...]
    claimed: tuple[bool, ...]
    """It would have opened a pull request."""
    costs: tuple[float, ...]
    seconds: tuple[float, ...]

    @classmethod
    def of(cls, model: str, rows: Sequence[Row], priced: bool) -> Self:
        """Costs are dollars if `priced`, and else tokens."""
        return cls(
            (model,),
            tuple(row.status == "solved" for row in rows),
            tuple(row.status in ("solved", "wrong") for row in rows),
            tuple((row.usage.cost or 0) if priced else row.usage.spent for row in rows),
            tuple(row.seconds for row in rows),
        )

    @property
    def count(self) -> int:
        return sum(self.solved)

    @property
    def false_claims(self) -> int:
        return sum(self.claimed) - self.count

    @property
    def cost(self) -> float:
        return sum(self.costs)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's score interval for the share that is solved."""
        n, z = len(self.solved), NormalDist().inv_cdf(1 - CHANCE / 2)
        middle = (self.count + z * z / 2) / (n + z * z)
        half = z * sqrt(self.count * (n - self.count) / n + z * z / 4) / (n + z * z)
        return max(middle - half, 0), min(middle + half, 1)

    def then(self, other: "Score") -> "Score":
        """Let `other` go on wherever this one visibly failed. A false claim is not seen."""
        last = [(self if claimed else other, n) for n, claimed in enumerate(self.claimed)]
        return Score(
            self.models + other.models,
            tuple(each.solved[n] for each, n in last),
            tuple(each.claimed[n] for each, n in last),
            tuple(self.costs[n] + (each is other) * other.costs[n] for each, n in last),
            tuple(self.seconds[n] + (each is other) * other.seconds[n] for each, n in last),
        )

    def beats(self, other: "Score") -> bool:
        """Tell whether it solves more, by the exact sign test on the tasks where the two differ."""
        pairs = list(zip(self.solved, other.solved, strict=True))
        won, lost = pairs.count((True, False)), pairs.count((False, True))
        tail = sum(comb(won + lost, k) for k in range(lost + 1)) / (1 << (won + lost))
        return 2 * tail <= CHANCE


def scores(attempts: Mapping[str, Sequence[Row]], priced: bool) -> list[Score]:
    """Score each model, and then each with the strongest of the dearer ones behind it."""
    alone = [Score.of(model, rows, priced) for model, rows in attempts.items()]
    ranked = sorted(alone, key=lambda each: each.cost)
    return [*alone, *(each.then(leader(ranked[n:])) for n, each in enumerate(ranked[:-1], 1))]


def leader(candidates: Sequence[Score]) -> Score:
    """Pick the one that solves most, and of those the cheapest, and then the simplest."""
    return min(candidates, key=lambda each: (-each.count, each.cost, len(each.models)))


def rivals(best: Score, candidates: Sequence[Score]) -> list[Score]:
    """List the models that may be the better choice, for all that these tasks show.

    Escalating never solves less than its first model does, so that one is no rival.
    """
    others = (e for e in candidates if len(e.models) == 1 and e.models != best.models[:1])
    enough = len(best.solved) >= ENOUGH
    return [e for e in others if not (best.beats(e) or (enough and best.cost <= e.cost))]
