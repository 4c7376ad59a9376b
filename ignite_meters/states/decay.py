"""Exponentially decaying sums."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ignite_meters.states.saved import Saved
from ignite_meters.states.state import Block, Folded, Pool, Share, add_to
from ignite_meters.states.totals import Totals
from ignite_meters.states.values import Value, to_result


class Decay(Totals):
    """Decaying Σ w·x and Σ w. Both are linear, so ranks can add theirs whenever someone reads."""

    __slots__ = ("alpha", "debias")

    def __init__(self, alpha: float, debias: bool) -> None:
        super().__init__()
        self.alpha, self.debias = alpha, debias

    def blank(self) -> "Decay":
        return Decay(self.alpha, self.debias)

    def settings(self) -> str:
        return f" with alpha={self.alpha}{', debiased' if self.debias else ''}"

    def add(self, value: Value, weight: float) -> None:
        if self.count or self.debias:
            alpha = self.alpha
            weight *= 1.0 - alpha
            total, weight = alpha * self.sum + weight * value, alpha * self.weight + weight
        else:
            total = weight * value
        self.sum, self.weight, self.count = total, weight, self.count + 1.0

    def stat(self, name: str) -> Value | None:
        return self.sum / self.weight if self.weight else None

    def share(self, stats: Sequence[str], last: int | None) -> Share:
        return Share({"sum": self.sum, "weight": self.weight, "count": self.count})

    def fold(self, folded: Folded, block: Block) -> None:
        count, position = block.kept_count(), block.kept.cumsum(0)
        position_overall = position + folded["count"] if folded else position
        for name in ("sum", "weight") if folded else ():
            folded[name] = folded[name] * self.alpha**count
        weights = block.weights * (1.0 - self.alpha) * self.alpha ** (count - position)
        first = torch.where(position_overall == 1, block.weights, 0.0)
        finite = block._replace(values=torch.where(torch.isfinite(block.values), block.values, 0.0))
        add_to(folded, sum=block.weighted_sum(weights), weight=weights.sum(), count=count)
        add_to(folded, first_sum=finite.weighted_sum(first), first_weight=first.sum())

    def absorb(self, folded: Mapping[str, Any]) -> None:
        if not folded["count"]:
            return
        # Starting at the first value and then adding it again gives that same value.
        is_first = not (self.count or self.debias)
        total, weight = (folded["first_sum"], folded["first_weight"]) if is_first else (self.sum, self.weight)
        decay = self.alpha ** folded["count"]
        total, weight = decay * total + folded["sum"], decay * weight + folded["weight"]
        self.sum, self.weight, self.count = total, weight, self.count + folded["count"]

    def dump(self) -> dict[str, Any]:
        return {"sum": to_result(self.sum), "weight": self.weight, "count": self.count}

    def load(self, saved: Saved) -> "Decay":
        state = self.blank()
        state.sum, state.weight, state.count = saved.value("sum"), saved.amount("weight"), saved.count("count")
        return state

    def spread(self, states: Sequence[Totals], index: int, workers: int) -> Any:
        # Each worker gets an average rank's history, so that new values weigh as much against it as they did before.
        state = self.merged(Pool.of([state.share((), None) for state in states]))
        state.sum, state.weight = state.sum / len(states), state.weight / len(states)
        return state
