"""A node with numbers of its own."""

from typing import Generic

from ignite_meters.states.accumulator import Accumulator
from ignite_meters.states.state import S
from ignite_meters.tree.node import Face, Node
from ignite_meters.tree.options import Spec, names_in
from ignite_meters.tree.reading import Request
from ignite_meters.tree.stat_reads import Read, StatRead


class Leaf(Node, Generic[S]):
    """Keeps its state in an accumulator, and reads stats from it."""

    def __init__(self, spec: Spec, face: Face | None, state: S) -> None:
        super().__init__(spec, face)
        self.accumulator = Accumulator(state, self)

    def check(self, value: object, weight: object = 1.0) -> object:
        return self.accumulator.check(value, weight)

    def reader(self, request: Request) -> Read:
        stat, ndigits = request.stat or self.spec.stat, self.ndigits
        index = request.ask(self, names_in(stat))
        if isinstance(stat, str):
            return StatRead(index, stat, ndigits)
        reads = {name: StatRead(index, name, ndigits) for name in stat}
        return lambda views: {name: value for name, read in reads.items() if (value := read(views)) is not None} or None

    def reset(self) -> None:
        super().reset()
        self.accumulator.hold(self.accumulator.state.blank())
