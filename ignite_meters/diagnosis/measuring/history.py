"""A bounded record of a run, for plotting."""

from collections.abc import Sequence
from itertools import pairwise

_MOST_POINTS = 512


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
