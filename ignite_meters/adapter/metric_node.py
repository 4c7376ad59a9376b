"""One of Ignite's own metrics in a tree."""

from collections.abc import Iterator

from ignite.metrics import Metric

from ignite_meters.tree.node import Node
from ignite_meters.tree.options import Spec
from ignite_meters.tree.selectors import Feed


class MetricNode(Node):
    """It is only fed, in Ignite's way. Its parent reads, resets and saves it."""

    def __init__(self, metric: Metric) -> None:
        super().__init__(Spec.of_part(type(metric).__name__, "value"))
        self.metric = metric

    def feeds(self) -> Iterator[tuple[Node, Feed]]:
        yield self, lambda step: self.metric.iteration_completed(step.engine)
