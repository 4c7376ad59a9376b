"""Chooses the interval of ``every="auto"``."""

import time
from collections.abc import Iterable

from ignite_meters.states.state import Slot
from ignite_meters.timing.timeline import Clock

FRESH_SECONDS = 0.25
# A little under the 1% that is promised, since the cost is an estimate.
_COST_SHARE = 0.008
_LEAST_COST_SHARE = 0.001
# The estimate is of a cheap report. Meters that promise a total cost leave room for the average one.
_MARGIN = 3
# A report can seem costly only because it waited for a busy device.
_STALEST_SECONDS = 2.5
# A burst of fast steps, as from a loader's prefetched batches, must not commit the ranks to a long silence.
_MAX_GROWTH = 4


class Cadence:
    """A process on its own watches the clock. Ranks count steps instead, to a number they all compute alike."""

    def __init__(self) -> None:
        self._clock: Clock = time.perf_counter
        self._interval, self._steps = 1, 0
        self._step_cost = self._since = self._cost = self._latest_cost = self._report_began = 0.0

    def configure(self, clock: Clock, step_cost: float) -> None:
        """``step_cost`` is what the meters take of each step, and leaves that much less for reports."""
        self._step_cost = step_cost
        if clock is not self._clock:
            self._clock = clock
            self.begin_interval()

    def begin_run(self) -> None:
        self._interval, self._cost, self._latest_cost = 1, 0.0, 0.0

    def begin_interval(self) -> None:
        self._steps, self._since = 0, self._clock()

    def step(self, shared: bool) -> bool:
        """Count a step, and say whether a report is due."""
        self._steps += 1
        if shared:
            return self._steps >= self._interval
        elapsed, steps = self._clock() - self._since, self._steps
        return elapsed >= FRESH_SECONDS and (steps == 1 or elapsed >= self._period(self._cost, elapsed / steps))

    def measurements(self) -> list[float]:
        """Give this rank's seconds per step, and those of its latest report."""
        return [(self._clock() - self._since) / self._steps, self._cost] if self._steps else []

    def agree(self, measurements: Iterable[Slot]) -> None:
        steps, costs = zip(*measurements, strict=True)
        # The rank that came last waited for nobody, so the lowest cost is the true one.
        step, cost = max(steps), min(costs)
        if step >= FRESH_SECONDS:
            self._interval = 1
        else:
            wanted = self._period(cost, step) / max(step, 1e-9)
            self._interval = max(1, min(round(wanted), self._interval * _MAX_GROWTH))

    def begin_report(self) -> None:
        self._report_began = self._clock()

    def end_report(self) -> None:
        # One dear report, such as the first with its setting up, is no reason to go quiet.
        cost = self._clock() - self._report_began
        self._cost, self._latest_cost = min(cost, self._latest_cost), cost
        self._steps, self._since = 0, self._report_began

    def _period(self, cost: float, step: float) -> float:
        share = _COST_SHARE
        if self._step_cost:
            share = max(_LEAST_COST_SHARE, (share - self._step_cost / max(step, 1e-9)) / _MARGIN)
        return min(max(FRESH_SECONDS, cost / share), _STALEST_SECONDS)
