"""Stats of the newest values."""

from typing import Any

from typing_extensions import Unpack

from ignite_meters.meters.base import Meter
from ignite_meters.states.recent import Recent
from ignite_meters.states.values import MAX_WINDOW
from ignite_meters.tree.options import Options, StatLike, SyncLike, check_whole
from ignite_meters.tree.selectors import SelectorLike


class Window(Meter):
    """Exact stats of every rank's last ``size`` values, pooled. Attached, it resets each run.

    Its stats are ``median``, ``mean`` (weighted), ``unweighted_mean``, ``min``, ``max``, ``sum``, ``std``, ``count``,
    ``latest``, ``pNN``, and ``global_mean``, the weighted mean of all values since the reset.

    Examples:
        >>> loss = Window(size=3, fmt="{median:.1f} ({global_mean:.2f})")
        >>> for value in (10, 1, 2, 6):
        ...     loss.update(value)
        >>> str(loss), loss.compute("mean", last=2)
        ('2.0 (4.75)', 4.0)

    Args:
        output_transform: Selects the value.
        size: How many values each rank keeps.
        weight: Selects the weight, which affects ``mean`` and ``global_mean``.
        **options: Those of ``Meter``.
    """

    stats = ("median", "mean", "unweighted_mean", "min", "max", "sum", "std", "count", "latest", "global_mean", "pNN")
    period = "run"

    def __init__(
        self,
        output_transform: SelectorLike | None = None,
        *,
        size: int = 20,
        weight: SelectorLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._size = check_whole(type(self).__name__, "size", size, least=1, most=MAX_WINDOW)
        super().__init__(output_transform, weight=weight, **options)

    def _new_state(self, label: str) -> Recent:
        return Recent(self._size)

    def compute(self, stat: StatLike = None, *, sync: SyncLike | None = None, last: int | None = None) -> Any:
        """Give the value over all ranks, so every rank must call this.

        Args:
            stat: Overrides the meter's own.
            sync: Overrides the meter's own.
            last: Look only at this many of each rank's newest values.
        """
        return self._read("compute", stat, sync, last)

    def local(self, stat: StatLike = None, *, last: int | None = None) -> Any:
        """Give this rank's value, without communicating. Any thread may call it."""
        return self._read("peek", stat, False, last)
