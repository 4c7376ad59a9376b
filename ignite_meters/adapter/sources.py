"""The source of a running average, which may be one of Ignite's own metrics."""

from collections.abc import Iterable, Iterator
from typing import Any

from ignite.engine import Engine
from ignite.metrics import Metric

from ignite_meters.loop.schedule import Attachment
from ignite_meters.tree.node import Node, walk
from ignite_meters.tree.options import Spec
from ignite_meters.tree.selectors import Feed


class MetricNode(Node):
    """It is only fed, in Ignite's way. Its parent reads, resets and saves it."""

    def __init__(self, metric: Metric) -> None:
        super().__init__(Spec.of_part(type(metric).__name__, "value"))
        self.metric = metric

    def feeds(self) -> Iterator[tuple[Node, Feed]]:
        yield self, lambda step: self.metric.iteration_completed(step.engine)


def require_unshared_sources(engine: Engine, attachments: Iterable[Attachment]) -> None:
    roots = {attachment.node for attachment in attachments}
    edges = (edge for node in walk(*roots) for edge in node.children.values() if not edge.keeps_period)
    for source in (edge.child for edge in edges):
        metric: Any = source.metric if isinstance(source, MetricNode) else source.meter
        handlers = () if metric is None else (metric.iteration_completed, metric.completed)
        if source in roots or any(map(engine.has_event_handler, handlers)):
            name = source.spec.class_name
            raise ValueError(
                f"RunningAverage: its source, {name}, is also attached to this engine. The average resets its source "
                f"on every iteration, so give it a {name} of its own."
            )
