"""One rank's whole account, and its form as a row of numbers with a fixed length."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ignite_meters.diagnosis.judging.memory_growth import Growth
from ignite_meters.diagnosis.judging.parts import OVERLAPPING, TITLES, is_named, number_of
from ignite_meters.diagnosis.judging.rank_time import RankTime
from ignite_meters.diagnosis.judging.trend import Trend

# Each rank sends its own seconds for this many handlers and sections. Of the others there is only the ranks' sum.
_NAMED_SENT = 4
_NO_TREND = [0.0] * len(Trend._fields)
_NO_GROWTH = [0.0] * len(Growth._fields)


class RankAccount(NamedTuple):
    """One rank's run as it was measured, before any waiting is told from work."""

    rank: int
    steps: float
    iteration: float
    wall: float
    loader_starts: float
    meetings: float
    shortest_meeting: float
    overlapping: dict[str, float]  # What collections, compiling and waits for a core have added after warm-up.
    recompiles: float
    parts: dict[str, float]
    trend: Trend | None
    growths: list[Growth | None]  # On the host, and on the device.

    @classmethod
    def of(cls, time: RankTime, named: Sequence[str]) -> "RankAccount":
        numbers, parts_by_number = iter(time.rest), {number_of(part): part for part in (*TITLES, *named)}

        def take(count: int) -> list[Any]:
            return [next(numbers) for _ in range(count)]

        head = take(5)
        overlapping, (recompiles,) = dict(zip(OVERLAPPING, take(3), strict=True)), take(1)
        parts = dict(zip(TITLES, take(len(TITLES)), strict=True))
        for number, seconds in (take(2) for _ in range(_NAMED_SENT)):
            parts.update({parts_by_number[number]: seconds} if seconds else {})
        number, since, is_sudden, *sizes = take(len(_NO_TREND))
        trend = Trend(parts_by_number.get(number, "step"), int(since), bool(is_sudden), *sizes) if since else None
        growths = [Growth(rate, int(since), held) if rate else None for rate, since, held in (take(3), take(3))]
        return cls._make((time.rank, time.steps, *head, overlapping, recompiles, parts, trend, growths))

    def to_row(self) -> list[float]:
        """Give what ``of`` reads, which follows the rank's ``RankTime`` in its row."""
        named = sorted(((seconds, part) for part, seconds in self.parts.items() if is_named(part)), reverse=True)
        largest = [*named, *[(0.0, "")] * _NAMED_SENT][:_NAMED_SENT]
        return [
            *(self.iteration, self.wall, self.loader_starts, self.meetings, self.shortest_meeting),
            *(self.overlapping[kind] for kind in OVERLAPPING),
            self.recompiles,
            *(self.parts.get(part, 0.0) for part in TITLES),
            *(number for seconds, part in largest for number in (number_of(part), seconds)),
            *(_NO_TREND if self.trend is None else [number_of(self.trend.part), *self.trend[1:]]),
            *(number for growth in self.growths for number in growth or _NO_GROWTH),
        ]
