"""Projects the rest of a run from how long its parts have taken."""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from ignite_meters.states.saved import Saved, dump_table
from ignite_meters.timing.position import Position

_LONG, _SHORT, _EPOCHS_KEPT, _PAUSES_KEPT = 200, 20, 3, 6
_STANDARD_ERRORS = 2
_DURATIONS = ("steps", "first_steps", "epoch_ends")
# Where in an epoch a pause came, numbered as in format version 1.
IN_EPOCH, AFTER_EPOCH, AT_EPOCH_START = range(3)


class Recurrence:
    """Something that comes every so many iterations, such as a validation."""

    def __init__(self) -> None:
        self.seen: list[list[float]] = []  # The latest occurrences, as [iteration, seconds].

    def note(self, iteration: int, seconds: float) -> None:
        if self.seen and self.seen[-1][0] == iteration:
            self.seen[-1][1] += seconds
        else:
            self.seen = [*self.seen, [iteration, seconds]][-_PAUSES_KEPT:]

    def pass_over(self, iteration: int, epoch_length: int | None) -> None:
        """Keep the beat when a resumed run skips an occurrence that was due right after its checkpoint."""
        if seconds := self.seconds_to_come(iteration, iteration, epoch_length):
            self.note(iteration, seconds)

    def seconds_to_come(self, iteration: int, last_iteration: int, epoch_length: int | None) -> float:
        """Add up the occurrences from ``iteration`` to the end, both included."""
        if not self.seen:
            return 0.0
        positions = [int(position) for position, _ in self.seen]
        gaps = [later - earlier for earlier, later in pairwise(positions)]
        # With only one seen, it is taken to have come after its first full period.
        period, latest = statistics.median_low(gaps) if gaps else positions[0] or epoch_length, positions[-1]
        # What has come only once is given up when it is first missed, and a habit when it is missed twice.
        if not period or period < 0 or iteration - latest > period * (2 if gaps else 1):
            return 0.0
        coming = (last_iteration - latest) // period - max(0, iteration - 1 - latest) // period
        return max(0, coming) * statistics.fmean(seconds for _, seconds in self.seen[-3:])


class Forecast:
    """One rank's durations. They are active time, and the pauses are projected apart."""

    def __init__(self) -> None:
        self.steps: deque[float] = deque(maxlen=_LONG)
        # An epoch's first step also starts the loader, and its end runs handlers of its own.
        self.first_steps: deque[float] = deque(maxlen=_EPOCHS_KEPT)
        self.epoch_ends: deque[float] = deque(maxlen=_EPOCHS_KEPT)
        self.latest_step: float | None = None  # Stands in while all steps have been warm-up.
        self.pauses: dict[tuple[int, int], Recurrence] = {}  # By cause and by place, since each has its own period.

    def note_pause(self, cause: int, where: int, iteration: int, seconds: float) -> None:
        self.pauses.setdefault((cause, where), Recurrence()).note(iteration, seconds)

    def resume_at(self, position: Position) -> None:
        for (_, where), series in self.pauses.items():
            if where != AT_EPOCH_START:
                series.pass_over(position.iteration, position.epoch_length)

    def _seconds_per_step(self) -> float | None:
        if not self.steps:
            return _mean(self.first_steps, 0.0) if self.first_steps else self.latest_step
        latest = list(self.steps)[-_SHORT:]
        recent, steady = _mean(latest, 0.0), _mean(self.steps, 0.0)
        # The long mean is the more exact one, but after a change of speed it must keep up with the short one.
        noise = _STANDARD_ERRORS * math.sqrt(sum((each - recent) ** 2 for each in latest)) / len(latest)
        return min(max(steady, recent - noise), recent + noise)

    def seconds_left(self, position: Position) -> float | None:
        step, steps = self._seconds_per_step(), position.steps_left
        if step is None or steps is None:
            return None
        seconds, done, length = steps * step, position.iteration, position.epoch_length
        in_later_epochs = steps - position.steps_left_in_epoch
        if length and in_later_epochs >= 0:
            seconds += math.ceil(in_later_epochs / length) * (_mean(self.first_steps, step) - step)
            seconds += (1 + in_later_epochs // length) * _mean(self.epoch_ends, 0.0)
        for (_, where), series in self.pauses.items():
            seconds += series.seconds_to_come(done, done + steps - (where == AT_EPOCH_START), length)
        return max(0.0, float(seconds))

    def dump(self) -> dict[str, Any]:
        pauses = [[*key, *pause] for key, series in self.pauses.items() for pause in series.seen]
        durations = {name: dump_table(zip(getattr(self, name)), 1) for name in _DURATIONS}
        return {**durations, "pauses": dump_table(pauses, 4)}

    @classmethod
    def load(cls, notes: Saved) -> "Forecast":
        durations, pauses = {name: notes.table(name, 1) for name in _DURATIONS}, notes.table("pauses", 4)
        numbers = (number for table in (*durations.values(), pauses) for row in table for number in row)
        notes.require(all(0 <= number < math.inf for number in numbers), "a duration is negative or not finite")
        forecast = cls()
        for name, table in durations.items():
            getattr(forecast, name).extend(seconds for (seconds,) in table)
        for cause, where, iteration, seconds in pauses:
            forecast.note_pause(int(cause), int(where), int(iteration), seconds)
        return forecast


def _mean(seconds: Sequence[float], fallback: float) -> float:
    return sum(seconds) / len(seconds) if seconds else fallback
