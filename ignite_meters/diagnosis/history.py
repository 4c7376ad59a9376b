"""A bounded record of a run, for plotting."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from ignite_meters.loop.publishing import Sink
from ignite_meters.timing.position import Position
from ignite_meters.timing.timer import Timer

_MOST_POINTS = 512
COLUMNS = ("iteration", "loss", "samples/s", "tokens/s")


class History:
    """Points that begin with their iteration. They thin out evenly as the run grows, and the latest always stays."""

    def __init__(self, points: list[list[float]] | None = None, spacing: float = 1.0) -> None:
        self.points, self.spacing = points or [], spacing

    def add(self, point: Sequence[float]) -> None:
        points = self.points
        while points and points[-1][0] >= point[0]:
            points.pop()
        if len(points) > 1 and not self._are_apart(points[-2], points[-1]):
            points.pop()
        points.append(list(point))
        while len(self.points) > _MOST_POINTS:
            self.spacing *= 2
            *older, latest = self.points
            self.points = older[:1]
            self.points += [b for a, b in pairwise(older) if self._are_apart(a, b)] + [latest]

    def _are_apart(self, earlier: Sequence[float], later: Sequence[float]) -> bool:
        return earlier[0] // self.spacing != later[0] // self.spacing


class HistorySink(Sink):
    """Adds a point for each report. The rates are left out until ``timer`` has warmed up."""

    def __init__(self, timer: Timer) -> None:
        self.history, self._timer = History(), timer

    def write(self, position: Position, values: Mapping[str, Any]) -> None:
        loss, *rates = (values.get(key, math.nan) for key in COLUMNS[1:])
        self.history.add([position.iteration, loss, *(rate if self._timer.is_warm else math.nan for rate in rates)])
