"""Sorts the costs that a run has met into those that recur, and projects them."""

import math
from collections import deque
from collections.abc import Iterable
from itertools import pairwise

_RECURRENCES_KEPT = 10
_OCCURRENCES_KEPT, _SIZES_AVERAGED = 64, 12  # It takes many gaps to tell the rate of stalls that come at random.
_ALIKE = 1.5  # Sizes within this factor may be the same cost.
_NEARLY_DUE = 0.9  # A save by wall time keeps its period only roughly.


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
        # What has come only once is given up when it is first missed, and a habit when it is missed twice.
        self.given_up_after = self.latest + gaps[-1] * (2 if self.has_recurred else 1)

    def is_due(self, at: int) -> bool:
        return self.latest < at <= self.given_up_after and (at - self.latest) % self.usual_gap == 0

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
        self.recurrences.append(Recurrence(seen, self._watched_from))
        if len(self.recurrences) > _RECURRENCES_KEPT:
            self.recurrences.remove(min(self.recurrences, key=lambda each: (each.has_recurred, each.size)))

    def _replace(self, recurrence: Recurrence, seen: list[tuple[int, float]]) -> None:
        self.recurrences.remove(recurrence)
        if seen:
            self.add(seen)

    def note(self, at: int, size: float) -> None:
        """Take in a cost, which may be several that coincide."""
        self.recurrences = [each for each in self.recurrences if not each.has_recurred or at <= each.given_up_after]
        size += self.take_back(at)
        if not (rest := self.share_out(at, size)):
            return
        if alike := [each for each in self.recurrences if self._may_be(each, at, rest)]:
            found = max(alike, key=lambda each: (each.has_recurred, each.latest))
            self._replace(found, [*found.seen, (at, rest)])
        elif rest == size and (found_due := next((each for each in self.recurrences if each.is_due(at)), None)):
            self._note_smaller(found_due, at, size)
        else:
            self.add([(at, rest)])

    def share_out(self, at: int, size: float) -> float:
        """Give each recurrence that is due its part of a cost, and return what they do not explain."""
        takers, expected = [], 0.0
        for each in sorted((each for each in self.recurrences if each.is_due(at)), key=lambda each: -each.size):
            if 0 < each.size <= (size - expected) * _ALIKE:
                takers.append(each)
                expected += each.size
        explained = size if takers and size <= expected * _ALIKE else expected
        for each in takers:
            self._replace(each, [*each.seen, (at, explained * each.size / expected)])
        return size - explained

    def _may_be(self, recurrence: Recurrence, at: int, size: float) -> bool:
        """Say whether a cost that comes off a recurrence's beat is still one of its occurrences."""
        gap, latest = at - recurrence.latest, recurrence.latest
        if gap <= 0 or not size / _ALIKE <= recurrence.size <= size * _ALIKE:
            return False
        if recurrence.has_recurred:
            return not recurrence.is_regular or gap >= _NEARLY_DUE * recurrence.period
        # It may come sooner than it first did if it began late, or if it had come before while nothing was measured.
        waited = latest - self._watched_from
        return gap >= _NEARLY_DUE * waited or 2 * gap < waited or latest - gap in self._passed_over

    def _note_smaller(self, recurrence: Recurrence, at: int, size: float) -> None:
        if recurrence.has_recurred:
            self._replace(recurrence, [*recurrence.seen, (at, size)])
        else:  # The first time, something else came with it.
            self._replace(recurrence, [(recurrence.latest, size), (at, size)])
            self.add([(recurrence.latest, recurrence.size - size)])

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
