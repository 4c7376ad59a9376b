"""The loss as ``monitor`` publishes it."""

from typing import Any

from ignite_meters.distributed.reading import Views
from ignite_meters.meters.average_node import AverageNode
from ignite_meters.meters.running_average import RunningAverage
from ignite_meters.tree.reading import Request
from ignite_meters.tree.stat_reads import Read


class _LossNode(AverageNode):
    def reader(self, request: Request) -> Read:
        read_mean = super().reader(request)
        if request.stat is not None or not request.is_keyed:
            return read_mean
        index = request.ask(self, ())

        def read(views: Views) -> dict[str, Any] | None:
            mean, view = read_mean(views), views[index]
            return None if view.is_empty else {**({} if mean is None else {"": mean}), "nonfinite": view.nonfinite}

        return read


class Loss(RunningAverage):
    """Publishes the average under its own name, with the count of non-finite values beside it."""

    _node_class = _LossNode
