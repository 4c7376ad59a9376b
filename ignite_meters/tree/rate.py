"""A node of items over time."""

from typing import Any

from ignite_meters.states.rate import Rate
from ignite_meters.states.saved import Commit, Saved
from ignite_meters.timing.rate_timer import RateTimer
from ignite_meters.timing.timeline import Clock
from ignite_meters.tree.leaf import Leaf
from ignite_meters.tree.node import Face
from ignite_meters.tree.options import Spec


class RateNode(Leaf[Rate]):
    """Counts go in through its ``timer``. It also saves the time since the last one."""

    def __init__(self, spec: Spec, face: Face | None, clock: Clock, warmup: int, window: int | None = None) -> None:
        super().__init__(spec, face, Rate(window))
        self.timer = RateTimer(self.accumulator, clock, warmup)
        self.listeners.append(self.timer)

    def dump_notes(self) -> dict[str, Any]:
        whole = self if self.edge is None or self.edge.keeps_period else self.edge.parent
        seconds, pauses = self.timer.carried(by_hand=whole.progress.epoch is None)
        return {"carried_seconds": seconds, "carried_pauses": pauses}

    def stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        seconds, pauses = notes.amount("carried_seconds"), int(notes.count("carried_pauses"))
        return lambda: self.timer.carry(seconds, pauses if same_ranks else 0)
