"""Splits a run's time by section, and its steps into rounds."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ignite_meters.timing.position import Position
from ignite_meters.timing.sections import (
    AFTER_STEP,
    BETWEEN_EPOCHS,
    IN_STEP,
    OUTSIDE,
    PAUSED,
    STEP,
    VALIDATION,
    WARM_UP,
    Section,
)
from ignite_meters.timing.timeline import Clock
from ignite_meters.timing.turn_timer import TurnTimer

# Without an optimizer step in this many first steps, the optimizer is not the one that trains.
LONGEST_FIRST_ROUND = 64
_LONGEST_ROUND = 1024
_MOST_UNLIKE = 2
_STAGES_OF_A_STEP = frozenset((stage, "") for stage in IN_STEP)
_NO_STEPS = frozenset((*OUTSIDE, BETWEEN_EPOCHS))


class Round(NamedTuple):
    """The steps up to an optimizer step, with any before them that were timed whole."""

    steps: int
    steps_per_update: int
    seconds: Mapping[Section, float]


class Account:
    """All the seconds of a run, by section."""

    def __init__(self) -> None:
        self.totals = defaultdict[Section, float](float)
        self.step = defaultdict[Section, float](float)  # Since the step before ended, without warm-up and the outside.
        self.pauses = 0.0

    def copy(self) -> "Account":
        account = Account()
        account.totals, account.step, account.pauses = self.totals.copy(), self.step.copy(), self.pauses
        return account


class StepTimer(TurnTimer):
    """Also keeps an account of the sections, and groups the steps into rounds that each end with an optimizer step.

    Where it is not told of those, every step is a round. Where only some rounds are split into stages, each stands for
    the steps before it too.
    """

    def __init__(self, meter: Any, clock: Clock, warmup: int) -> None:
        super().__init__(meter, clock, warmup)
        self.account = Account()
        self.on_meeting: Callable[[], None] | None = None  # Is called when all ranks leave a report together.
        self.counts_updates = False
        self.round: Round | None = None  # The one that the latest step has ended, unless that was warm-up.
        self._is_split = True
        self._unsplit: list[dict[Section, float]] = []  # The seconds of the steps since that round, in stretches.
        self._unsplit_steps = 0
        self.undivided = 0.0  # What such steps took beyond all that the round with them could stand for.
        # Booking costs more than all else here, so a step that is timed whole and is shorter than this waits for it.
        self.notable = self._unlike = math.inf
        self._longest_unsplit: list[float] = []
        self._unbooked: dict[Section, float] | None = None  # The timeline's totals at the end of the latest such step.
        self._latest_split = Round(1, 1, {})
        self._booked: dict[Section, float] = {}  # The timeline's totals when the account was last brought up to date.
        self._open_round: list[dict[Section, float] | None] = []
        self._has_updated = self._has_ever_updated = False
        self._steps = self._validations = 0

    def reset(self, goes_on: bool) -> None:
        with self.timeline.lock:
            open_step = self.present_account().step if goes_on else {}
            self._booked, self.account, self._open_round, self._unsplit = self._present_totals(), Account(), [], []
            self._unbooked, self._unsplit_steps, self._longest_unsplit, self.undivided = None, 0, [], 0.0
            self.account.totals.update(open_step)
            self.account.step.update(open_step)

    def present_account(self) -> Account:
        """Give a copy of the account that includes the time since the latest turn."""
        with self.timeline.lock:
            totals = self._present_totals()
            return self._book(self.divided_account(), totals)

    def divided_account(self) -> Account:
        """Give a copy of the account in which no step still waits for the next round to divide it."""
        self.settle()
        account = self.account.copy()
        self._divide(account.totals)
        return account

    def _present_totals(self) -> dict[Section, float]:
        timeline = self.timeline
        open_seconds = timeline.present() - timeline.now
        return {**timeline.totals, timeline.section: timeline.totals[timeline.section] + open_seconds}

    def _book(self, account: Account, totals: Mapping[Section, float]) -> Account:
        booked = self._booked
        for section, total in totals.items() if self._idle_since is None else ():
            if not (seconds := total - booked.get(section, 0.0)):
                continue
            stage = section[0]
            if self._depth:
                section = PAUSED, VALIDATION if self._validations else section[1]
            # The handlers of the last warm-up step are warm-up too.
            elif not self.is_warm and stage not in _NO_STEPS and (self.warmup_left or stage == AFTER_STEP):
                section = WARM_UP, ""
            account.totals[section] += seconds
            if stage not in OUTSIDE and not self.warmup_left and section[0] != WARM_UP:
                account.step[section] += seconds
        return account

    def settle(self) -> None:
        """Bring the account up to the latest step's end."""
        if self._unbooked is not None:
            self._unsplit.append(self._book(self.account, self._unbooked).step)
            self._booked, self._unbooked, self.account.step = self._unbooked, None, defaultdict(float)

    def _catch_up(self, _: object) -> None:
        self.settle()
        self._book(self.account, totals := self.timeline.totals.copy())
        self._booked = totals

    def count_update(self, _: object) -> None:
        self._has_updated = self._has_ever_updated = True

    def run_started(self, position: Position) -> None:
        self._steps, self._is_split = 0, True
        super().run_started(position)

    def step_ended(self, position: Position) -> None:
        seconds = self.timeline.now - self._left_out - self._turned_at
        if (
            not (self._is_split or self.account.step or self._depth)
            and seconds < self.notable
            and seconds < self._unlike
        ):
            self._unbooked, self._unsplit_steps = self.timeline.totals.copy(), self._unsplit_steps + 1
            self._turned_at, self.round = self._turned_at + seconds, None
            self._meter.step_ended(position, seconds)
            return
        seconds = self._turn()
        self._count_step()
        self._close_round()
        self._meter.step_ended(position, seconds)
        if self.is_warm:  # Until then it holds only what a checkpoint has restored.
            self.account.step = defaultdict(float)

    def set_split(self, is_split: bool) -> None:
        self._is_split, self._has_updated = is_split, False

    def _close_round(self) -> None:
        self._steps, self.round, steps = self._steps + 1, None, self._open_round
        if not self._is_split:
            self._unsplit.append(self.account.step)
            self._unsplit_steps += 1
            self._longest_unsplit.append(self.account.step.get((STEP, ""), 0.0))
            return
        steps.append(self.account.step if self.is_warm else None)
        is_overdue = len(steps) > _LONGEST_ROUND if self._has_ever_updated else self._steps > LONGEST_FIRST_ROUND
        if self.counts_updates and not (self._has_updated or is_overdue):
            return
        self._open_round, self._has_updated = [], False
        if None not in steps and (self._has_ever_updated or len(steps) == 1):
            seconds = self.account.step if len(steps) == 1 else _added(steps)
            self._latest_split = Round(len(steps), len(steps), seconds)
            self._unlike = _MOST_UNLIKE * sum(seconds.values())
            count = len(steps) + self._unsplit_steps
            self.round = Round(count, len(steps), _added([seconds, self._split()]) if self._unsplit else seconds)

    def _split(self) -> dict[Section, float]:
        """Divide the steps that were timed whole for good, and give their seconds."""
        seconds = _added(self._unsplit)
        self.undivided += self._divide(seconds, self.account.totals)
        self._longest_unsplit, self._unsplit, self._unsplit_steps = [], [], 0
        return seconds

    def _divide(self, *accounts: dict[Section, float]) -> float:
        """Divide the steps that were timed whole as the latest round was, and give the seconds that this leaves out."""
        sample = {key: spent for key, spent in self._latest_split.seconds.items() if key in _STAGES_OF_A_STEP}
        if not self._unsplit or (sampled := sum(sample.values())) <= 0:
            return 0.0
        whole = sum(stretch.get((STEP, ""), 0.0) for stretch in self._unsplit)
        outliers = sum(each - sampled for each in self._longest_unsplit if each > _MOST_UNLIKE * sampled)
        divided = min(whole - outliers, _MOST_UNLIKE * self._unsplit_steps / self._latest_split.steps * sampled)
        for totals in accounts:
            totals[STEP, ""] -= divided
            for section, spent in sample.items():
                totals[section] += divided * spent / sampled
        return whole - divided

    def ranks_met(self, position: Position) -> None:
        if self.on_meeting is not None:
            self._catch_up(None)
            self.on_meeting()

    def run_ended(self, position: Position) -> None:
        self._catch_up(None)
        self._split()
        super().run_ended(position)

    def run_left(self, position: Position) -> None:
        super().run_left(position)
        if self.timeline.section[0] in IN_STEP:  # The step raised, so it is no step.
            self.account.step.clear()

    def _continue_from(self, active: float) -> None:
        super()._continue_from(active)
        self._booked = dict(self.timeline.totals)

    def _pause(self, is_validation: bool) -> None:
        super()._pause(is_validation)
        self._validations += is_validation

    def _resume(self, is_validation: bool) -> None:
        super()._resume(is_validation)
        self._validations -= is_validation

    def _pause_ended(self) -> None:
        self.account.pauses += self.timeline.section[0] not in OUTSIDE


def _added(steps: list[Any]) -> dict[Section, float]:
    total = defaultdict[Section, float](float)
    for step in steps:
        for section, seconds in step.items():
            total[section] += seconds
    return total
