"""Turns a monitor's totals, which may come from a checkpoint or be reset, into those of one attempt."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ignite_meters.diagnosis.judging.facts import time_of
from ignite_meters.diagnosis.judging.parts import Spent
from ignite_meters.diagnosis.judging.units import UNITS
from ignite_meters.diagnosis.monitor_node import MonitorNode
from ignite_meters.diagnosis.runlog.file import ONCE


def counts_in(values: Mapping[str, Any]) -> dict[str, float | None]:
    steps = max((int(row[0]) for row in values.get("_time/rows", {}).values()), default=0)
    return {"steps": steps, **{unit: values.get(f"_all_{unit}") for unit in UNITS}}


def _flat(spent: Spent) -> dict[str, float]:
    once = {part: seconds for part, seconds in spent.once.items() if seconds and part != "start_up"}
    rest = {part: seconds - once.get(part, 0.0) for part, seconds in spent.parts.items()}
    return {**rest, **{ONCE + part: seconds for part, seconds in once.items()}}


class AttemptTotals:
    """Its seconds are this attempt's alone. Its counts go on from a restored monitor's, which are exact."""

    def __init__(self, node: MonitorNode, start_up: float) -> None:
        self._node, self._values = node, dict[str, Any]()
        self.carries_on = any(counts_in(node.readings().values).values())
        self._own_at_start = _flat(node.spent()) if self.carries_on else None
        self._more_seconds = defaultdict[str, float](float, {"start_up": start_up} if self.carries_on else {})
        self._more_counts: dict[str, float | None] = {}
        self.seconds: dict[str, float] = {}
        self.counts: dict[str, float | None] = {}

    def before_reset(self) -> None:
        self.update(self._values)
        self._more_seconds, self._more_counts, self._values = defaultdict(float, self.seconds), self.counts, {}

    def after_load(self) -> None:
        """A load in mid-run, as for a rollback, takes the counts back, but the time has been spent."""
        self._own_at_start, self._more_counts = _flat(self._node.spent()), {}

    def update(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)
        seconds, more = _flat(time_of(values, now := self._node.spent())), self._more_seconds
        if self._own_at_start is not None:  # The ranks' mean from before this attempt is known at its first report.
            own = _flat(now)
            for part, spent in seconds.items():
                more[part] -= spent - own.get(part, 0.0) + self._own_at_start.get(part, 0.0)
            self._own_at_start = None
        seconds = {part: seconds.get(part, 0.0) + more.get(part, 0.0) for part in {**seconds, **more}}
        # More of the earlier time may since have been found to be waiting, which must not add to this attempt's.
        scale = sum(seconds.values()) / max(1e-9, sum(spent for spent in seconds.values() if spent > 0))
        self.seconds = {part: scale * spent for part, spent in seconds.items() if spent > 0}
        self.counts = {
            key: self._more_counts.get(key) if count is None else count + (self._more_counts.get(key) or 0)
            for key, count in counts_in(values).items()
        }
