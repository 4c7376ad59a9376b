"""Gives each count of a rate the time it took."""

import math
from typing import Any

from ignite_meters.states.accumulator import Accumulator
from ignite_meters.states.rate import Rate
from ignite_meters.states.values import plain_float
from ignite_meters.timing.position import Position
from ignite_meters.timing.timeline import Clock
from ignite_meters.timing.timer import Timer
from ignite_meters.timing.warmup import Warmup


class RateTimer(Timer):
    """Records counts with the active time since the one before, and keeps warm-up out."""

    def __init__(self, accumulator: Accumulator[Rate], clock: Clock, warmup: int) -> None:
        super().__init__(clock, "auto")
        self.warmup = Warmup(warmup)
        self._accumulator = accumulator
        self._counted_until = 0.0
        self._pauses_counted = 0
        self._step_end: float | None = None
        self.sleep()

    def record(self, count: Any) -> None:
        """Check a count at once, and add it when its time is known."""
        is_plain = type(count) is int and count >= 0 and count < 1_000_000_000
        number = float(count) if is_plain else plain_float(count, self._accumulator.from_tensors)
        if not (number >= 0.0 and number < 1e300):
            self.timeline.mark(self._add, self._accumulator.check(count))
            self.timeline.flush(wait=False)  # A tensor belongs in the backlog, which bounds their memory.
        elif self._step_end is None or self.timeline.defers:
            self.timeline.mark(self._add, number)
        else:
            self._add(number)

    def reset(self) -> None:
        super().reset()
        self.timeline.mark(self._measure_from, 0.0)

    def discard_next(self) -> None:
        """Let the next count only start the clock."""
        self.timeline.flush()
        self.warmup.include_next()
        self._counted_until = math.inf

    def carried(self, by_hand: bool) -> tuple[float, int]:
        """Give the seconds and the pauses since the last count. By hand there is no idle time to leave out."""
        now = self.present() if by_hand else self.last_active()
        return max(0.0, now - self._counted_until), self.pauses - self._pauses_counted

    def carry(self, seconds: float, pauses: int) -> None:
        """Go on from a loaded state, in which this much had already gone towards the next count."""
        self.sleep()
        self.timeline.mark(self._measure_from, seconds)
        self._pauses_counted = self.pauses - pauses

    def step_ended(self, position: Position) -> None:
        # The step's count comes after other handlers have run, and is timed here.
        self._step_end = (self._paused_at if self._depth else self.timeline.now) - self._left_out

    def _sleep(self, _: object) -> None:
        super()._sleep(_)
        self._step_end = None

    def _measure_from(self, seconds_ago: float) -> None:
        # The pauses stay: when one rank validates between epochs, the others wait for it in the next one.
        self._counted_until, self._step_end = self.now - seconds_ago, None
        if self._idle_since is not None:
            self._idle_since = self.now

    def _add(self, count: Any) -> None:
        now, self._step_end = self._step_end, None
        if count is None:
            return
        if now is None:
            now = self.now
        accumulator = self._accumulator
        state = accumulator.state if self.warmup.is_over and not accumulator.state.provisional else self._warm_up()
        if state is not None:
            seconds = now - self._counted_until if now > self._counted_until else 0.0
            state.count += 1.0  # Here and not in the state, which a count on a device reaches much later.
            if state.window is not None or self.pauses != self._pauses_counted:
                state.add_pauses(self.pauses - self._pauses_counted)
            if type(count) is float and accumulator.backlog is None:
                state.add(count, seconds)  # `record` has screened it.
            else:
                accumulator.record(count if type(count) is float else count._replace(weight=seconds), seconds)
        self._counted_until, self._pauses_counted, self._idle_since = now, self.pauses, None

    def _warm_up(self) -> Rate | None:
        """Give the state that takes a count in or just after warm-up, or None if that count is left out."""
        accumulator = self._accumulator
        if self.warmup.count():
            if accumulator.state.provisional:
                accumulator.hold(accumulator.state.blank())
            return accumulator.state
        if not accumulator.state.count:
            accumulator.state.provisional = True
        return accumulator.state if accumulator.state.provisional else None
