"""Items per second."""

from typing import Any

from ignite.metrics.metric import reinit__is_reduced
from typing_extensions import Unpack

from ignite_meters.meters.time_meter import TimeMeter
from ignite_meters.states.values import MAX_WINDOW
from ignite_meters.tree.batches import batch_size
from ignite_meters.tree.leaf import RateLeaf
from ignite_meters.tree.node import Face
from ignite_meters.tree.options import Spec, TimeOptions, check_whole
from ignite_meters.tree.selectors import SelectorLike


class Throughput(TimeMeter):
    """Items per second: the count of all ranks over the longest rank's time. Attached, it resets each epoch.

    The time runs from the reset to the latest update, and includes data loading and other handlers. Its stats are
    ``rate``, ``per_worker``, ``count`` and ``elapsed``.

    Examples:
        >>> now = 0.0
        >>> rate = Throughput(clock=lambda: now)
        >>> with rate.paused():
        ...     now += 60
        >>> now += 2
        >>> rate.update(100)
        >>> rate.compute()
        50.0

    Args:
        output_transform: Selects the count. By default it is the number of samples in the batch.
        window: Cover only this many of the latest updates.
        warmup: Discard the items and time of this many first updates in this process. Until there is a later one,
            they give a provisional rate.
        **options: Those of ``Meter``, and ``clock``: a function that returns seconds.
    """

    stats = ("rate", "per_worker", "count", "elapsed")

    def __init__(
        self,
        output_transform: SelectorLike | None = batch_size,
        *,
        window: int | None = None,
        warmup: int = 0,
        **options: Unpack[TimeOptions],
    ) -> None:
        name = type(self).__name__
        self._window = None if window is None else check_whole(name, "window", window, least=1, most=MAX_WINDOW)
        self._warmup = check_whole(name, "warmup", warmup, least=0)
        super().__init__(output_transform, **options)

    def _new_node(self, spec: Spec, face: Face) -> RateLeaf:
        node = RateLeaf(spec, face, self._clock, self._warmup, self._window)
        self._rate_timer = node.timer
        return node

    def _default_name(self) -> str:
        name, selector = super()._default_name(), self._node.selector
        return f"{name}/s" if selector is not None and selector.name else name

    @reinit__is_reduced
    def update(self, count: Any = 1) -> None:
        """Count the items done since the last update."""
        self._rate_timer.record(count)
