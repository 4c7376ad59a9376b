"""Times the stretches between the turns of a run."""

from collections.abc import Callable
from typing import Protocol

from ignite_meters.timing.position import Position
from ignite_meters.timing.timeline import Clock
from ignite_meters.timing.timer import Timer
from ignite_meters.timing.warmup import Warmup


class Follower(Protocol):
    """Is told of each turn, with the active seconds since the turn before."""

    def run_started(self, position: Position, seconds: float) -> None: ...

    def epoch_started(self, position: Position, seconds: float) -> None: ...

    def step_ended(self, position: Position, seconds: float) -> None: ...

    def epoch_ended(self, position: Position, seconds: float) -> None: ...

    def run_ended(self, position: Position, seconds: float) -> None: ...


class StepTimer(Timer):
    """Passes the turns of a run on to its follower.

    Attributes:
        in_run: Whether a run has started and has not been left.
        on_pause: Is given the cause and the seconds of each pause in a run, once it is over.
    """

    reads_sections = True

    def __init__(self, follower: Follower, clock: Clock, warmup: int = 0) -> None:
        super().__init__(clock, "auto")
        self.warmup = Warmup(warmup)
        self.in_run = False
        self.on_pause: Callable[[int, float], None] | None = None
        self._follower = follower
        self._turned_at = 0.0

    def since_turn(self) -> float:
        return self.last_active() - self._turned_at

    def _turn(self) -> float:
        now, before = self.now, self._turned_at
        self._turned_at = now
        return now - before

    def run_started(self, position: Position) -> None:
        super().run_started(position)
        self._turn()
        self.in_run = True
        self._follower.run_started(position, 0.0)

    def epoch_started(self, position: Position) -> None:
        super().epoch_started(position)
        self._follower.epoch_started(position, self._turn())

    def step_ended(self, position: Position) -> None:
        seconds = self._turn()
        self.warmup.count()
        self._follower.step_ended(position, seconds)

    def epoch_ended(self, position: Position) -> None:
        self._follower.epoch_ended(position, self._turn())

    def run_ended(self, position: Position) -> None:
        self._follower.run_ended(position, self._turn())

    def run_left(self, position: Position) -> None:
        self.in_run = False

    def _resume(self, cause: int) -> None:
        super()._resume(cause)
        if self.on_pause is not None and self.in_run and not self._depth and self._idle_since is None:
            self.on_pause(cause, self.timeline.now - self._paused_at)
