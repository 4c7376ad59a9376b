"""Sorts the costs that a run has met into those that recur, and projects them."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import pairwise

from ignite_meters.diagnosis.eta.beats import ALIKE, is_on_schedule, take_beats

_RECURRENCES_KEPT = 10
_OCCURRENCES_KEPT, _SIZES_AVERAGED = 64, 12  # It takes many gaps to tell the rate of stalls that come at random.
_SETTLED_AFTER = 8  # With fewer occurrences, a recurrence may be pieces of several others.
_LEAST_TELLING_PERIOD = 50  # Two stalls fit a shorter schedule by chance too often.
_NEARLY = 0.1  # A save by wall time keeps its period only roughly.


def _guess_period(at: int, watched_from: int) -> int:
    """Give the least N for which a handler with ``every=N`` would first have been seen at ``at``."""
    if not watched_from:
        return max(1, at)
    divisors = (each for low in range(1, math.isqrt(at) + 1) if at % low == 0 for each in (low, at // low))
    return min((each for each in divisors if each >= at - watched_from), default=1)


class Recurrence:
    """One cost that comes every so many iterations or epochs, such as a validation."""

    def __init__(self, seen: Iterable[tuple[int, float]], watched_from: int) -> None:
        self.seen = list(seen)[-_OCCURRENCES_KEPT:]  # When it came, and its size.
        self.latest = self.seen[-1][0]
        self.size = sum(size for _, size in self.seen[-_SIZES_AVERAGED:]) / min(len(self.seen), _SIZES_AVERAGED)
        self.has_recurred = len(self.seen) > 1
        gaps = sorted(later - earlier for (earlier, _), (later, _) in pairwise(self.seen))
        gaps = gaps or [_guess_period(self.latest, watched_from)]
        self.period, self.usual_gap, self.is_regular = sum(gaps) / len(gaps), gaps[len(gaps) // 2], gaps[0] == gaps[-1]
        # What has come once is given up when it is first missed, and a habit when twice, or later if it is erratic.
        self.given_up_after = self.latest + (2 * (2 * gaps[-1] - gaps[0]) if self.has_recurred else gaps[0])
        self.is_settled = len(self.seen) >= _SETTLED_AFTER
        self._waited = self.seen[0][0] - watched_from

    @property
    def is_more_than_a_burst(self) -> bool:
        """Two stalls that come close together, late in a run, say little of the rest of it."""
        lasts = self.is_settled or self.latest - self.seen[0][0] >= self._waited / 4
        is_telling = self.period >= _LEAST_TELLING_PERIOD and is_on_schedule(self.latest, self.usual_gap)
        return self.period > 1 and (lasts or (self.is_regular and (len(self.seen) > 2 or is_telling)))

    def is_going_on(self, at: int) -> bool:
        return self.has_recurred and at <= self.given_up_after

    def is_due(self, at: int) -> bool:
        return self.latest < at <= self.given_up_after and (at - self.latest) % self.usual_gap == 0

    def may_come(self, at: int, beyond_doubt: bool) -> bool:
        """Say whether a cost of its size that comes off its beat is still one of its occurrences."""
        if (periods := (at - self.latest) / self.period) <= 0:
            return False
        if not self.has_recurred:
            return not beyond_doubt
        if not self.is_going_on(at):
            return False
        if self.is_settled:
            return periods > 1 or not self.is_regular
        if beyond_doubt:
            return abs(periods - 1) <= _NEARLY
        return periods >= 1 - _NEARLY or not self.is_regular

    def to_come(self, first: int, last: int) -> float:
        """Add up the occurrences from ``first`` to ``last``, both included."""
        if first > self.given_up_after:
            return 0.0
        following = self.latest + self.period
        if following < first:  # A regular one was left out, while another is only late.
            following = first + (following - first) % self.period if self.is_regular else first
        return max(0, math.floor((last - following) / self.period) + 1) * self.size


class Costs:
    """The recurrences in one place of a run. Only their beats and sizes tell them apart."""

    def __init__(self, watched_from: int) -> None:
        self.recurrences: list[Recurrence] = []
        self._watched_from = watched_from
        self._passed_over: deque[int] = deque(maxlen=_OCCURRENCES_KEPT)

    def add(self, seen: Iterable[tuple[int, float]]) -> None:
        self.recurrences.append(new := Recurrence(seen, self._watched_from))
        if len(self.recurrences) > _RECURRENCES_KEPT:
            self.recurrences.remove(min(self.recurrences, key=lambda each: (each.is_going_on(new.latest), each.size)))

    def _replace(self, recurrence: Recurrence, seen: list[tuple[int, float]]) -> None:
        self.recurrences.remove(recurrence)
        if seen:
            self.add(seen)

    def note(self, at: int, size: float) -> None:
        """Take in a cost, which may be several that coincide."""
        size += self.take_back(at)
        self.recurrences = [each for each in self.recurrences if not each.is_settled or each.is_going_on(at)]
        if rest := self._explain(at, size, beyond_doubt=True):
            in_doubt = [pair for each in self.recurrences if not each.is_settled for pair in each.seen]
            self.recurrences = [each for each in self.recurrences if each.is_settled]
            self._sort_anew([*in_doubt, (at, rest)])

    def _sort_anew(self, seen: list[tuple[int, float]]) -> None:
        """Costs of like size every 500 and every 600 steps look like one that comes every 100, until step 1,000."""
        sizes = defaultdict[int, float](float)
        for at, size in seen:
            sizes[at] += size
        beats = list(take_beats(sizes, range(self._watched_from + 1, max(sizes) + 1), self._passed_over))
        others = Costs(self._watched_from)
        for at, size in sorted(sizes.items()):
            if rest := others._explain(at, size, beyond_doubt=False):
                others.add([(at, rest)])
        for each in (*(beat.items() for beat in beats), *(each.seen for each in others.recurrences)):
            self.add(each)

    def _explain(self, at: int, size: float, *, beyond_doubt: bool) -> float:
        """Give a cost to the recurrences that it may belong to, on their beat or off it, and return what is left."""
        if not (rest := self.share_out(at, size)):
            return 0.0
        alike = [each for each in self.recurrences if rest / ALIKE <= each.size <= rest * ALIKE]
        found = [each for each in alike if each.may_come(at, beyond_doubt)]
        if not found and rest == size:  # It may have become smaller.
            found = [each for each in self.recurrences if each.has_recurred and each.is_due(at)]
        if not found:
            return rest
        likeliest = max(found, key=lambda each: (each.has_recurred, each.latest))
        self._replace(likeliest, [*likeliest.seen, (at, rest)])
        return 0.0

    def share_out(self, at: int, size: float) -> float:
        """Give each recurrence that is due its part of a cost, and return what they do not explain."""
        takers, expected = [], 0.0
        for each in sorted((each for each in self.recurrences if each.is_due(at)), key=lambda each: -each.size):
            if 0 < each.size <= (size - expected) * ALIKE:
                takers.append(each)
                expected += each.size
        explained = size if takers and size <= expected * ALIKE else expected
        for each in takers:
            self._replace(each, [*each.seen, (at, explained * each.size / expected)])
        return size - explained

    def take_back(self, at: int) -> float:
        """Forget what has just been noted, and give its size."""
        noted = [each for each in self.recurrences if each.latest == at]
        for each in noted:
            self._replace(each, each.seen[:-1])
        return sum(each.seen[-1][1] for each in noted)

    def pass_over(self, at: int) -> bool:
        """Keep the beat where nothing could be measured, as right after a checkpoint. Say whether a cost is there."""
        self._passed_over.append(at)
        for each in list(self.recurrences):
            # In a run that was joined late, one occurrence says too little of the period to assume a second.
            if each.is_due(at) and (each.has_recurred or not self._watched_from or each.period == 1):
                self._replace(each, [*each.seen, (at, each.size)])
        return any(each.latest == at for each in self.recurrences)

    def go_back_to(self, at: int) -> None:
        """Move all that was seen into the past, for a run that resumes at an earlier count than it was saved at."""
        if (ahead := max((each.latest for each in self.recurrences), default=at) - at) > 0:
            for each in list(self.recurrences):
                self._replace(each, [(when - ahead, size) for when, size in each.seen if when >= ahead])
