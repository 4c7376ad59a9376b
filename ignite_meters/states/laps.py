"""The durations of laps."""

from collections.abc import Mapping, Sequence
from typing import Any

from ignite_meters.states.saved import Saved
from ignite_meters.states.sketch import Sketch
from ignite_meters.states.state import Block, Folded, Pool, Share, add_to


class Laps(Sketch):
    """A sketch of seconds per lap, with the items done in them. Times are read multiplied by ``scale``."""

    __slots__ = ("items", "latest", "scale", "total")
    nonnegative = True
    keeps_zero_weight = True
    value_name = "time"
    weight_name = "item count n"

    def __init__(self, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale
        self.items = self.latest = 0.0
        # Unlike `sum`, which is over all ranks once merged, this is one rank's time.
        self.total = 0.0

    def blank(self) -> "Laps":
        return Laps(self.scale)

    def settings(self) -> str:
        return " in s" if self.scale == 1 else " in ms"

    def add(self, value: float, weight: float) -> None:
        page, place = self.buckets.place_of(value)
        moments = self.including(value, value, 1.0, value, 0.0)
        new = *moments, self.items + weight, self.total + value, value, page[place] + 1.0
        self.min, self.max, self.count, self.sum, self.deviations, self.items, self.total, self.latest, page[place] = (
            new
        )

    def stat(self, name: str) -> float | None:
        if not self.count:
            return None
        if name == "count":
            return self.items
        seconds = (self.sum / self.items if self.items else None) if name == "mean" else super().stat(name)
        return None if seconds is None else seconds * self.scale

    def share(self, stats: Sequence[str], last: int | None) -> Share:
        totals, slot = super().share(stats, last)
        totals.update(items=self.items, latest=self.latest, ranks=1.0)
        return Share(totals, [*slot, self.total] if "total" in stats else slot)

    def merged(self, pool: Pool) -> "Laps":
        merged = super().merged(pool)
        merged.items, merged.latest = pool.totals["items"], pool.totals["latest"] / pool.totals["ranks"]
        totals = [slot[-1] for slot in pool.slots.values()]
        merged.total = max(totals, default=0.0) if merged.sum == merged.sum else merged.sum
        return merged

    def fold(self, folded: Folded, block: Block) -> None:
        super().fold(folded, block)
        add_to(folded, items=block.weights.sum())
        folded["latest"] = block.latest(folded.get("latest"))

    def absorb(self, folded: Mapping[str, Any]) -> None:
        super().absorb(folded)
        if folded["count"]:
            items, total = self.items + folded["items"], self.total + folded["sum"]
            self.items, self.total, self.latest = items, total, folded["latest"]

    def dump(self) -> dict[str, Any]:
        return {**super().dump(), "items": self.items, "total": self.total, "latest": self.latest}

    def load(self, saved: Saved) -> "Laps":
        state = super().load(saved)
        state.items, state.total, state.latest = saved.amount("items"), saved.amount("total"), saved.amount("latest")
        return state

    def spread(self, states: Sequence["Laps"], index: int, workers: int) -> "Laps":
        state = super().spread(states, index, workers)
        state.total = max(saved.total for saved in states)
        return state
