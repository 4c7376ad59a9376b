"""A row of numbers from each rank."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ignite_meters.states.saved import Saved
from ignite_meters.states.state import Block, Folded, Pool, Share, State

ByRank: TypeAlias = Mapping[int, Sequence[float]]


class PerRank(State):
    """What each rank works out just before a read. It is made whole from host floats, and never saved."""

    __slots__ = ("by_rank",)

    def __init__(self, by_rank: ByRank | None = None) -> None:
        self.by_rank = by_rank or {}
        self.count = float(len(self.by_rank))

    def blank(self) -> "PerRank":
        return PerRank()

    def add(self, value: Any, weight: float) -> None:
        raise TypeError("Rows are posted whole.")

    def fold(self, folded: Folded, block: Block) -> None:
        raise TypeError("Rows are posted whole.")

    def absorb(self, folded: Mapping[str, Any]) -> None:
        raise TypeError("Rows are posted whole.")

    def shape(self) -> None:
        return None

    def stat(self, name: str) -> Any:
        return self.by_rank

    def share(self, stats: Sequence[str], last: int | None) -> Share:
        return Share({}, *self.by_rank.values())

    def merged(self, pool: Pool) -> "PerRank":
        return PerRank({rank: list(map(float, row)) for rank, row in pool.slots.items()})

    def dump(self) -> dict[str, Any]:
        return {}

    def load(self, saved: Saved) -> "PerRank":
        return PerRank()

    def spread(self, states: Sequence["PerRank"], index: int, workers: int) -> "PerRank":
        return PerRank()
