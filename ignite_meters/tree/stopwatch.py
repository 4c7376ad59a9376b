"""A node of laps."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import torch

from ignite_meters.states.laps import Laps
from ignite_meters.states.saved import Commit, Saved
from ignite_meters.timing.lap_timer import LapTimer
from ignite_meters.timing.position import Listener, Position
from ignite_meters.timing.timeline import Clock
from ignite_meters.tree.leaf import Leaf
from ignite_meters.tree.node import Face
from ignite_meters.tree.options import Spec
from ignite_meters.tree.triggers import Moment, Trigger

Starter: TypeAlias = Literal["hand", "event", "checkpoint"]


class StopwatchNode(Leaf[Laps], Listener):
    """Keeps track of the running lap, and passes each finished one to the meter's ``update``."""

    face: Face

    def __init__(
        self,
        spec: Spec,
        face: Face,
        per_second: float,
        clock: Clock,
        cuda: torch.device | None,
        between: tuple[Sequence[Trigger], Sequence[Trigger]] | None,
    ) -> None:
        super().__init__(spec, face, Laps(per_second))
        self.started_by: Starter | None = None
        self.is_timed_by_user = between is None
        self._saved_epoch: int | None = None
        # The host's timer is there in any case, since only it can tell a running lap's time without waiting.
        self._timers = [LapTimer(clock, None, self._record if cuda is None else None)]
        if cuda is not None:
            self._timers.append(LapTimer(clock, cuda, self._record))
        self.listeners += [self, *self._timers]
        starts, stops = between or ((), ())
        # Stops come first, so that one event can end a lap and begin the next.
        self.triggers += [(trigger, partial(self._stop_at, trigger)) for trigger in stops]
        self.triggers += [(trigger, partial(self._start_at, trigger)) for trigger in starts]

    @property
    def is_running(self) -> bool:
        return self.started_by is not None

    def elapsed(self) -> float:
        return self._timers[0].since_start() if self.is_running else 0.0

    def start(self, starter: Starter, carried: float = 0.0) -> None:
        self.started_by = starter
        for timer in self._timers:
            timer.start(carried)

    def stop(self, items: object) -> None:
        self.started_by = None
        self.face.cache(None)  # On a device, the update only comes with the next read.
        for timer in self._timers:
            timer.stop(items)

    def _record(self, seconds: float, items: object) -> None:
        if type(items) is float and items == 1:
            self.face.meter.update(seconds)
        else:
            self.face.meter.update(seconds, items)

    def _was_before_checkpoint(self, trigger: Trigger) -> bool:
        """A resumed run fires its start, and that of the epoch it was saved in, a second time."""
        is_same_epoch = trigger.moment is Moment.EPOCH_START and self.progress.epoch == self._saved_epoch
        return is_same_epoch or trigger.moment is Moment.RUN_START

    def _start_at(self, trigger: Trigger) -> None:
        if self.started_by != "checkpoint" or not self._was_before_checkpoint(trigger):
            self.start("event")

    def _stop_at(self, trigger: Trigger) -> None:
        if self.started_by is not None and (
            self.started_by != "checkpoint" or not self._was_before_checkpoint(trigger)
        ):
            self.stop(1.0)

    def run_started(self, position: Position) -> None:
        if self.started_by != "checkpoint":
            self.run_left(position)

    def run_failed(self, position: Position) -> None:
        self.started_by = None

    def run_left(self, position: Position) -> None:
        if not self.is_timed_by_user:
            self.started_by = None

    def reset(self) -> None:
        super().reset()
        if not self.is_restarting:  # In a run a lap goes on, since it may span epochs.
            self.started_by = None

    def dump_notes(self) -> dict[str, Any]:
        # The code that would stop a lap begun by hand does not run again after a resume.
        return {"lap_seconds": None if self.started_by in (None, "hand") else self.elapsed()}

    def stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        has_lap = notes.take("lap_seconds", float, type(None)) is not None
        seconds = notes.amount("lap_seconds") if has_lap and not self.is_timed_by_user else None

        def commit() -> None:
            if seconds is not None:
                self._saved_epoch = self.progress.epoch
                self.start("checkpoint", seconds)
                for timer in self._timers:
                    timer.sleep()
            elif self.started_by == "checkpoint":
                self.started_by = None

        return commit
