"""Nodes with numbers of their own."""

from typing import Any, Generic

from ignite_meters.states.accumulator import Accumulator
from ignite_meters.states.rate import Rate
from ignite_meters.states.saved import Commit, Saved
from ignite_meters.states.state import S
from ignite_meters.timing.rate_timer import RateTimer
from ignite_meters.timing.timeline import Clock
from ignite_meters.tree.hot_loops import Read, StatRead
from ignite_meters.tree.node import Face, Node
from ignite_meters.tree.options import Spec, names_in
from ignite_meters.tree.reading import Request


class Leaf(Node, Generic[S]):
    def __init__(self, spec: Spec, face: Face | None, state: S) -> None:
        super().__init__(spec, face)
        self.accumulator = Accumulator(state, self)

    def check(self, value: object, weight: object = 1.0) -> object:
        return self.accumulator.check(value, weight)

    def reader(self, request: Request) -> Read:
        stat = request.stat or self.spec.stat
        view = request.ask(self, names_in(stat))
        if isinstance(stat, str):
            return StatRead(view, stat, self.ndigits)
        reads = [StatRead(view, name, self.ndigits) for name in stat]
        return lambda views: {read.stat: value for read in reads if (value := read(views)) is not None} or None

    def reset(self) -> None:
        super().reset()
        self.accumulator.hold(self.accumulator.state.blank())


class RateLeaf(Leaf[Rate]):
    """Counts go in through its ``timer``. It also saves the time since the last one."""

    def __init__(self, spec: Spec, face: Face | None, clock: Clock, warmup: int, window: int | None = None) -> None:
        super().__init__(spec, face, Rate(window))
        self.timer = RateTimer(self.accumulator, clock, warmup)
        self.listeners.append(self.timer)

    def dump_notes(self) -> dict[str, Any]:
        whole = self if self.edge is None or self.edge.keeps_period else self.edge.parent
        seconds, pauses = self.timer.carried(with_idle=whole.progress.epoch is None)  # By hand, no time is idle.
        return {"carried_seconds": seconds, "carried_pauses": pauses}

    def stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        seconds, pauses = notes.amount("carried_seconds"), int(notes.count("carried_pauses"))
        return lambda: self.timer.carry(seconds, pauses if same_ranks else 0)
