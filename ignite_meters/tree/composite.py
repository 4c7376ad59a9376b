"""A node whose stats are worked out from its parts."""

from collections.abc import Mapping
from typing import Any

from ignite_meters.distributed.reading import Views
from ignite_meters.distributed.world import rank_and_size
from ignite_meters.states.per_rank import PerRank
from ignite_meters.states.view import View
from ignite_meters.tree.formatting import rounded
from ignite_meters.tree.leaf import Leaf
from ignite_meters.tree.node import Face, Node, Role, link
from ignite_meters.tree.options import Spec, names_in
from ignite_meters.tree.reading import Request
from ignite_meters.tree.stat_reads import Read


class PerRankNode(Leaf[PerRank]):
    """Each rank's latest row of numbers. It is what a field of the kind "each" is, without the cost of tensors."""

    def __init__(self) -> None:
        # "Board" is its name in format version 1.
        super().__init__(Spec.of_part("Board", "rows"), None, PerRank())

    def post(self, row: list[float] | None) -> None:
        self.accumulator.hold(PerRank(None if row is None else {rank_and_size()[0]: row}))


class Composite(Node):
    """Its parts are merged and saved like any other nodes. A subclass writes ``summarize``."""

    def __init__(self, spec: Spec, face: Face, parts: Mapping[str, Leaf[Any]]) -> None:
        super().__init__(spec, face)
        self._parts = parts
        for name, part in parts.items():
            link(self, name, part, Role.PART)

    def summarize(self, parts: Mapping[str, View]) -> Mapping[str, Any]:
        """Give the stats that are defined. At least one part has data."""
        raise NotImplementedError

    def reader(self, request: Request) -> Read:
        stat, ndigits = request.stat or self.spec.stat, self.ndigits
        indices = {
            name: request.below(f"{self.spec.kind} {name}").ask(part, names_in(part.spec.stat))
            for name, part in self._parts.items()
        }

        def read(views: Views) -> Any:
            parts = {name: views[index] for name, index in indices.items()}
            if all(view.is_empty for view in parts.values()):
                return None
            stats = {**self.summarize(parts), "nonfinite": sum(view.nonfinite for view in parts.values())}
            values = {name: rounded(stats[name], ndigits) for name in names_in(stat) if stats.get(name) is not None}
            return values.get(stat) if isinstance(stat, str) else values or None

        return read
