"""Weighted sums."""

from collections.abc import Mapping, Sequence
from typing import Any

from ignite_meters.states.saved import Saved
from ignite_meters.states.state import Block, Folded, Pool, Share, State, add_to
from ignite_meters.states.values import Value, shape_of, to_result


class Totals(State):
    """Σ w·x, Σ w, the number of values and the latest one."""

    __slots__ = ("latest", "sum", "weight")

    def __init__(self) -> None:
        self.count = self.weight = 0.0
        self.sum: Value = 0.0
        self.latest: Value = 0.0

    def blank(self) -> "Totals":
        return Totals()

    def add(self, value: Value, weight: float) -> None:
        self.latest = value  # Apart, since three targets need no tuple. It means nothing until it is counted.
        self.sum, self.weight, self.count = self.sum + weight * value, self.weight + weight, self.count + 1.0

    def shape(self) -> tuple[int, ...] | None:
        return shape_of(self.sum) if self.count else None

    def stat(self, name: str) -> Value | None:
        if not self.count:
            return None
        if name == "mean":
            return self.sum / self.weight
        value: Value = getattr(self, name)
        return value

    def share(self, stats: Sequence[str], last: int | None) -> Share:
        return Share({"sum": self.sum, "weight": self.weight, "count": self.count, "latest": self.latest, "ranks": 1.0})

    def merged(self, pool: Pool) -> "Totals":
        totals, merged = pool.totals, self.blank()
        merged.sum, merged.weight, merged.count = totals["sum"], totals["weight"], totals["count"]
        merged.latest = totals["latest"] / totals["ranks"] if "latest" in totals else 0.0
        return merged

    def fold(self, folded: Folded, block: Block) -> None:
        add_to(folded, sum=block.weighted_sum(block.weights), weight=block.weights.sum(), count=block.kept_count())
        folded["latest"] = block.latest(folded.get("latest"))

    def absorb(self, folded: Mapping[str, Any]) -> None:
        if folded["count"]:
            total, weight, count = (getattr(self, name) + folded[name] for name in ("sum", "weight", "count"))
            self.sum, self.weight, self.count, self.latest = total, weight, count, folded["latest"]

    def dump(self) -> dict[str, Any]:
        sum_, latest = to_result(self.sum), to_result(self.latest if self.count else 0.0)
        return {"sum": sum_, "weight": self.weight, "count": self.count, "latest": latest}

    def load(self, saved: Saved) -> "Totals":
        state = Totals()
        state.sum, state.weight, state.count = saved.value("sum"), saved.amount("weight"), saved.count("count")
        state.latest = saved.value("latest", like=state.sum)
        saved.require((state.count == 0) == (state.weight == 0), "the count and the weight disagree")
        return state

    def spread(self, states: Sequence["Totals"], index: int, workers: int) -> "Totals":
        return self.merged(Pool.of([state.share((), None) for state in states])) if index == 0 else Totals()
