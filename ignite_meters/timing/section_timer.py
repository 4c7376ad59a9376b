"""Splits a run's active time by section."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field

from ignite_meters.timing import sections
from ignite_meters.timing.position import Position
from ignite_meters.timing.step_timer import Follower, StepTimer
from ignite_meters.timing.timeline import Clock


@dataclass
class Account:
    """Seconds by section, without warm-up and what lies outside the epochs."""

    totals: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    step: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Since the step before ended. What happens between epochs belongs to no step."""
    paused: float = 0.0
    pauses: float = 0.0


class SectionTimer(StepTimer):
    """Keeps an account, from the growth of the timeline's totals. At ``step_ended`` its ``step`` is a whole one."""

    def __init__(self, follower: Follower, clock: Clock, warmup: int) -> None:
        super().__init__(follower, clock, warmup)
        self.account = Account()
        self._seen: dict[str, float] = {}

    def reset(self) -> None:
        with self.timeline.lock:
            self._seen = self._present_totals()
            self.account = Account()

    def present_account(self) -> Account:
        """Give a copy of the account that includes the time since the latest turn."""
        with self.timeline.lock:
            totals, account = self._present_totals(), deepcopy(self.account)
            self._book(account, totals)
            return account

    def _present_totals(self) -> dict[str, float]:
        timeline = self.timeline
        with timeline.lock:
            open_seconds = timeline.present() - timeline.now
            return {**timeline.totals, timeline.section: timeline.totals[timeline.section] + open_seconds}

    def _book(self, account: Account, totals: dict[str, float]) -> None:
        if self._idle_since is not None:
            return
        seen, warmup = self._seen, self.warmup
        for section, total in totals.items():
            seconds = total - seen.get(section, 0.0)
            if not seconds or section == sections.OUTSIDE:
                continue
            if self._depth:
                account.paused += seconds
            # The handlers of the last warm-up step are warm-up too.
            elif warmup.is_over or not (warmup.left or section == sections.AFTER_STEP):
                account.totals[section] += seconds
                if section != sections.BETWEEN_EPOCHS:
                    account.step[section] += seconds

    def _catch_up(self) -> None:
        totals = dict(self.timeline.totals)
        self._book(self.account, totals)
        self._seen = totals

    def _turn(self) -> float:
        self._catch_up()
        return super()._turn()

    def step_ended(self, position: Position) -> None:
        super().step_ended(position)
        self.account.step.clear()

    def run_left(self, position: Position) -> None:
        super().run_left(position)
        if self.timeline.section.startswith(sections.STEP):  # The step raised, so it is no step.
            self._seen = dict(self.timeline.totals)
            self.account.step.clear()

    def _continue_from(self, active: float) -> None:
        super()._continue_from(active)
        self._seen = dict(self.timeline.totals)

    def _pause(self, cause: int) -> None:
        self._catch_up()
        is_in_epochs = self._idle_since is None and self.timeline.section != sections.OUTSIDE
        self.account.pauses += is_in_epochs and not self._depth
        super()._pause(cause)

    def _resume(self, cause: int) -> None:
        self._catch_up()
        super()._resume(cause)

    def _sleep(self, _: object) -> None:
        self._catch_up()
        super()._sleep(_)

    def _wake(self, _: object) -> None:
        self._catch_up()
        super()._wake(_)
