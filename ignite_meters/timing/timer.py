"""One meter's time."""

import time
from typing import Literal, TypeAlias

import torch

from ignite_meters.timing.position import Listener, Position
from ignite_meters.timing.timeline import Clock, Timeline

Device: TypeAlias = torch.device | Literal["auto"] | None
"""Whose time to take: a CUDA device's, the host's, or with ``"auto"`` whichever the run uses."""


class Timer(Listener):
    """Active time: a timeline's time, less this meter's pauses and the time between runs.

    It reads a timeline of its own until a run moves it to the run's. Its public methods mark that timeline. Its private
    methods, and those of a listener, are what the timeline calls back, when ``now`` is the time of their mark.
    """

    reads_sections = False

    def __init__(self, clock: Clock, device: Device) -> None:
        self.timeline = Timeline(clock, None if isinstance(device, str) else device)
        self.pauses = self._depth = 0
        self._device = device
        self._left_out = self._paused_at = 0.0
        # Idle time is only taken out on waking, so a meter that is used by hand between runs still measures.
        self._idle_since: float | None = None

    def wanted_device(self) -> torch.device | None:
        if not isinstance(self._device, str):
            return self._device
        on_cuda = self.timeline.clock is time.perf_counter and torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        return torch.device("cuda") if on_cuda else None

    def move_to(self, timeline: Timeline) -> None:
        if timeline is not self.timeline:
            active, self.timeline = self.present(), timeline
            if self.reads_sections:
                timeline.time_sections()
            timeline.mark(self._continue_from, active)

    def pause(self, cause: int) -> None:
        """Stop the time. ``cause`` numbers the excluded engine, or is 0."""
        self.timeline.mark(self._pause, cause)

    def resume(self, cause: int) -> None:
        self.timeline.mark(self._resume, cause)

    def sleep(self) -> None:
        """Leave out the time from here until a run goes on, unless the meter is used by hand first."""
        self.timeline.mark(self._sleep)

    def reset(self) -> None:
        """Prepare for the meter's reset, after which nothing from before it may arrive."""
        self.timeline.flush()

    @property
    def now(self) -> float:
        return (self._paused_at if self._depth else self.timeline.now) - self._left_out

    def present(self) -> float:
        """Give the active time as it is now. On a device this waits."""
        present = self.timeline.present()
        return (self._paused_at if self._depth else present) - self._left_out

    def last_active(self) -> float:
        present = self.present()
        return present if self._idle_since is None else self._idle_since

    def _continue_from(self, active: float) -> None:
        self._paused_at, self._left_out = self.timeline.now, self.timeline.now - active

    def _pause(self, cause: int) -> None:
        if not self._depth:
            self._paused_at = self.timeline.now
        self._depth += 1

    def _resume(self, cause: int) -> None:
        self._depth -= 1
        if not self._depth:
            self._left_out += self.timeline.now - self._paused_at
            self.pauses += 1

    def _sleep(self, _: object) -> None:
        if self._idle_since is None:
            self._idle_since = self.now

    def _wake(self, _: object) -> None:
        if self._idle_since is not None:
            self._left_out += self.now - self._idle_since
            self._idle_since = None

    def run_started(self, position: Position) -> None:
        self._wake(position)

    def epoch_started(self, position: Position) -> None:
        self._wake(position)  # A handler of the run's start may have loaded a checkpoint.

    def resumed(self, position: Position) -> None:
        self._wake(position)

    def suspended(self, position: Position) -> None:
        self._sleep(position)
