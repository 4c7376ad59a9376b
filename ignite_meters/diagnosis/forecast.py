"""Projects the rest of a run from how long its parts have taken."""

import math
from collections import deque
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from ignite_meters.diagnosis.recurrence import Recurrence
from ignite_meters.states.saved import Saved, dump_table
from ignite_meters.timing.position import Position

_LONG, _SHORT, _EPOCHS_KEPT = 200, 20, 3
_STANDARD_ERRORS = 2
_DURATIONS = ("steps", "first_steps", "epoch_ends")


class Where(IntEnum):
    """Where in an epoch a pause came. The numbers are those of format version 1."""

    IN_EPOCH = 0
    BETWEEN_EPOCHS = 1
    AT_EPOCH_START = 2


class Forecast:
    """One rank's durations. They are active time, and the pauses are projected apart."""

    def __init__(self) -> None:
        self.steps: deque[float] = deque(maxlen=_LONG)
        # An epoch's first step also starts the loader, and its end runs handlers of its own.
        self.first_steps: deque[float] = deque(maxlen=_EPOCHS_KEPT)
        self.epoch_ends: deque[float] = deque(maxlen=_EPOCHS_KEPT)
        self.latest_step: float | None = None
        """Stands in while all steps have been warm-up."""
        self.pauses: dict[tuple[int, int], Recurrence] = {}
        """By cause and by place in the epoch, since each has a period of its own."""

    def note_pause(self, cause: int, where: int, iteration: int, seconds: float) -> None:
        self.pauses.setdefault((cause, where), Recurrence()).note(iteration, seconds)

    def resume_at(self, position: Position) -> None:
        for (_, where), series in self.pauses.items():
            if where != Where.AT_EPOCH_START:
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
            seconds += series.seconds_to_come(done, done + steps - (where == Where.AT_EPOCH_START), length)
        return max(0.0, float(seconds))

    def dump(self) -> dict[str, Any]:
        pauses = [[*key, *pause] for key, series in self.pauses.items() for pause in series.seen]
        return {
            **{name: dump_table(zip(getattr(self, name)), 1) for name in _DURATIONS},
            "pauses": dump_table(pauses, 4),
        }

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
