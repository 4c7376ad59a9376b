"""One rank's seconds by coarse cause, as ``StepTime`` sends them, and how to compare the ranks."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from ignite_meters.states.per_rank import ByRank, paused_most

CAUSES = ("data", "compute", "handlers")
SLOWEST_KEPT = 3
_ROW = 10 + 3 * SLOWEST_KEPT


class SlowStep(NamedTuple):
    """One of a rank's slowest steps. ``cause`` is the index, in ``CAUSES``, of what took most of it."""

    seconds: float
    iteration: float
    cause: float


class RankTime(NamedTuple):
    """One rank's seconds so far."""

    rank: int
    steps: float
    data: float
    compute: float
    handlers: float
    reporting: float  # The meters' own time, and their waiting for the other ranks.
    excluded: float
    pauses: float
    p50: float
    p99: float
    recent: float
    slowest: list[SlowStep]
    rest: Sequence[float]  # What a subclass has added to the row.

    @property
    def total(self) -> float:
        return self.data + self.compute + self.handlers + self.reporting


def rank_times(rows: ByRank) -> list[RankTime]:
    times = []
    for rank, row in rows.items():
        slowest = [SlowStep(*row[start : start + 3]) for start in range(10, _ROW, 3) if row[start]]
        times.append(RankTime._make((rank, *row[:10], slowest, row[_ROW:])))
    return times


def undisturbed(times: Sequence[RankTime]) -> list[RankTime]:
    """Leave out the ranks that waited, uncounted, through the others' pauses."""
    return paused_most(times, attrgetter("pauses"))


def without_waiting(times: Sequence[RankTime]) -> list[RankTime]:
    """Take the others' pauses out of the time of the ranks that waited through them."""
    corrected: list[RankTime] = []
    pace: Any = max(undisturbed(times), key=attrgetter("total"), default=None)
    for each in times:
        waited = max(0.0, min(pace.excluded - each.excluded, each.total - pace.total)) * (each.pauses < pace.pauses)
        # A rank waits in DDP's next step, or else in the next report or in a barrier of the user's.
        where = max(("compute", "reporting", "handlers"), key=lambda name: getattr(each, name) - getattr(pace, name))
        corrected.append(each._replace(**{where: max(0.0, getattr(each, where) - waited)}))
    return corrected


def shares_of(times: Sequence[RankTime]) -> dict[str, float]:
    seconds = {cause: sum(getattr(each, cause) for each in times) for cause in CAUSES}
    return {cause: each / total for cause, each in seconds.items()} if (total := sum(seconds.values())) > 0 else {}
