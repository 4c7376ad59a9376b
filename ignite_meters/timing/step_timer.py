"""Times the stretches between the turns of a run, and splits them by section."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from ignite_meters.timing.position import Position
from ignite_meters.timing.timeline import AFTER_STEP, BETWEEN_EPOCHS, OUTSIDE, STEP, Clock
from ignite_meters.timing.timer import Timer


class Account:
    """Seconds by section, without warm-up and what lies outside the epochs."""

    def __init__(self) -> None:
        self.totals = defaultdict[str, float](float)
        self.step = defaultdict[str, float](float)  # Since the step before ended, less the time between epochs.
        self.paused = self.pauses = 0.0


class StepTimer(Timer):
    """Passes the turns of a run on to a ``TimeMeter``, each with the active seconds since the turn before."""

    reads_sections = True

    def __init__(self, meter: Any, clock: Clock, warmup: int, keeps_account: bool) -> None:
        super().__init__(clock, "auto", warmup)
        self.account, self.in_run = Account(), False
        self.on_pause: Callable[[int, float], None] | None = None  # Gets each pause's cause and seconds.
        self._meter, self._keeps_account, self._turned_at = meter, keeps_account, 0.0
        self._booked: dict[str, float] = {}  # The timeline's totals when the account was last brought up to date.

    def reset(self) -> None:
        with self.timeline.lock:
            self._booked, self.account = self._present_totals(), Account()

    def since_turn(self) -> float:
        return self.present(with_idle=False) - self._turned_at

    def present_account(self) -> Account:
        """Give a copy of the account that includes the time since the latest turn."""
        with self.timeline.lock:
            totals = self._present_totals()
            return self._book(deepcopy(self.account), totals)

    def _present_totals(self) -> dict[str, float]:
        timeline = self.timeline
        open_seconds = timeline.present() - timeline.now
        return {**timeline.totals, timeline.section: timeline.totals[timeline.section] + open_seconds}

    def _book(self, account: Account, totals: dict[str, float]) -> Account:
        for section, total in totals.items() if self._idle_since is None else ():
            seconds = total - self._booked.get(section, 0.0)
            if not seconds or section == OUTSIDE:
                continue
            if self._depth:
                account.paused += seconds
            # The handlers of the last warm-up step are warm-up too.
            elif self.is_warm or not (self.warmup_left or section == AFTER_STEP):
                account.totals[section] += seconds
                account.step[section] += 0.0 if section == BETWEEN_EPOCHS else seconds
        return account

    def _catch_up(self, _: object) -> None:
        if self._keeps_account:
            self._book(self.account, totals := dict(self.timeline.totals))
            self._booked = totals

    def _turn(self) -> float:
        self._catch_up(None)
        before, self._turned_at = self._turned_at, self.now
        return self._turned_at - before

    def run_started(self, position: Position) -> None:
        self._turn()
        self.in_run = True
        self._meter.run_started(position, 0.0)

    def epoch_started(self, position: Position) -> None:
        self._meter.epoch_started(position, self._turn())

    def step_ended(self, position: Position) -> None:
        seconds = self._turn()
        self._count_step()
        self._meter.step_ended(position, seconds)
        if self.is_warm:  # Until then it holds only what a checkpoint has restored.
            self.account.step.clear()

    def epoch_ended(self, position: Position) -> None:
        self._meter.epoch_ended(position, self._turn())

    def run_ended(self, position: Position) -> None:
        self._meter.run_ended(position, self._turn())

    def run_left(self, position: Position) -> None:
        self.in_run = False
        if self.timeline.section.startswith(STEP):  # The step raised, so it is no step.
            self._booked = dict(self.timeline.totals)
            self.account.step.clear()

    def _continue_from(self, active: float) -> None:
        super()._continue_from(active)
        self._booked = dict(self.timeline.totals)

    def _resume(self, cause: int) -> None:
        super()._resume(cause)
        if self.in_run and not self._depth and self._idle_since is None:
            self.account.pauses += self.timeline.section != OUTSIDE
            if self.on_pause is not None:
                self.on_pause(cause, self.timeline.now - self._paused_at)
