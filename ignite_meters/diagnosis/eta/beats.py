"""Finds the costs that have kept a beat for as long as a run was watched."""

from collections.abc import Container, Iterator
from itertools import combinations
from statistics import fmean

ALIKE = 1.5  # Sizes within this factor may be the same cost.


def is_on_schedule(at: int, period: int) -> bool:
    """Say whether a handler with ``every=period``, or a step that does as such a handler, would come at ``at``."""
    return at % period in (0, period - 1)


def take_beats(sizes: dict[int, float], watched: range, unmeasured: Container[int]) -> Iterator[dict[int, float]]:
    """Take each unbroken beat out of ``sizes``, which has the sum of the costs at each count.

    The shortest go first, since a cost every 50 steps also keeps a beat of 100. Almost any two stalls keep some beat,
    so one that is off the schedule counts only as the rest of a burst, with the period of one that is on it.
    """
    beats = {(later - earlier, later % (later - earlier)) for earlier, later in combinations(sorted(sizes), 2)}
    periods = set[int]()
    for period, phase in sorted(beats, key=lambda beat: (not is_on_schedule(beat[1], beat[0]), beat)):
        if not (is_on_schedule(phase, period) or period in periods):
            continue
        first = max(watched.start, period - 1)
        beat = range(first + (phase - first) % period, watched.stop, period)
        excused = unmeasured if is_on_schedule(phase, period) else ()
        if not all(at in sizes or at in excused for at in beat):
            continue
        if len(found := [sizes[at] for at in beat if at in sizes]) < 2:
            continue
        # The larger ones are those that another cost came with.
        usual, taken = fmean(size for size in found if size <= ALIKE * min(found)), {}
        for at in beat:
            size = sizes.pop(at, usual)
            taken[at] = size if size <= ALIKE * usual else usual
            if size > taken[at]:
                sizes[at] = size - usual
        periods.add(period)
        yield taken
