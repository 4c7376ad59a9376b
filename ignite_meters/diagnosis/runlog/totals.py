"""Turns a monitor's totals, which may come from a checkpoint or be reset, into those of one attempt."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ignite_meters.diagnosis.judging.facts import time_of
from ignite_meters.diagnosis.judging.units import UNITS
from ignite_meters.diagnosis.monitor_node import MonitorNode


def counts_in(values: Mapping[str, Any]) -> dict[str, float | None]:
    steps = max((int(row[0]) for row in values.get("_time/rows", {}).values()), default=0)
    return {"steps": steps, **{unit: values.get(f"_all_{unit}") for unit in UNITS}}


class AttemptTotals:
    """Its seconds are this attempt's alone. Its counts go on from a restored monitor's, which are exact."""

    def __init__(self, node: MonitorNode, start_up: float) -> None:
        self._node, self._resets = node, node.run_time.resets
        self.carries_on = any(counts_in(node.readings().values).values())
        self._own_at_start = node.own_parts() if self.carries_on else None
        self._more_seconds = defaultdict[str, float](float, {"start_up": start_up} if self.carries_on else {})
        self._more_counts: dict[str, float | None] = {}
        self.seconds: dict[str, float] = {}
        self.counts: dict[str, float | None] = {}

    def update(self, values: Mapping[str, Any]) -> None:
        if self._resets != self._node.run_time.resets:
            self._resets, self._own_at_start = self._node.run_time.resets, None
            self._more_seconds, self._more_counts = defaultdict(float, self.seconds), self.counts
        seconds, more = time_of(values, own := self._node.own_parts()), self._more_seconds
        if self._own_at_start is not None:  # The ranks' mean from before this attempt is known at its first report.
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
