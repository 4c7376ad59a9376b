"""A node whose result is a function of other nodes' results."""

from collections.abc import Callable, Sequence
from typing import Any

from ignite_meters.distributed.reading import Views
from ignite_meters.tree.hot_loops import Read
from ignite_meters.tree.node import Edge, Node
from ignite_meters.tree.options import Spec
from ignite_meters.tree.reading import Request, read_of


class FormulaNode(Node):
    """Each of its operands is a node or a constant."""

    def __init__(self, function: Callable[..., Any], operands: Sequence[Any]) -> None:
        super().__init__(Spec.of_part("Formula", "value"))
        self._function, self._operands = function, operands
        for index, operand in enumerate(operands):
            if isinstance(operand, Node):
                self.children[str(index)] = Edge(self, str(index), operand)

    @property
    def label(self) -> str:
        return f"A formula of {' and '.join(edge.child.label for edge in self.children.values())}"

    @property
    def sync(self) -> bool:
        return any(edge.child.sync is not False for edge in self.children.values())

    def reader(self, request: Request) -> Read:
        request = request._replace(is_keyed=False)
        reads = {int(name): read_of(edge.child, request.below(name)) for name, edge in self.children.items()}

        def read(views: Views) -> Any:
            results = {index: read_operand(views) for index, read_operand in reads.items()}
            if any(result is None for result in results.values()):
                return None
            try:
                return self._function(*(results.get(index, each) for index, each in enumerate(self._operands)))
            except ZeroDivisionError:
                return None  # A ratio whose denominator has counted nothing yet is no reason to stop the training.

        return read
