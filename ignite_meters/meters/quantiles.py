"""Percentiles of a stream."""

from ignite_meters.meters.base import Meter
from ignite_meters.meters.sum import Sum
from ignite_meters.states.sketch import Sketch
from ignite_meters.tree.options import PERCENTILES


class Quantiles(Meter):
    """Percentiles of all values since the reset, within 1% and in bounded memory. Attached, it resets each epoch.

    It takes the arguments of ``Meter`` except ``weight``, and one number per update. Its stats are ``median`` and
    ``pNN`` (such as ``p99`` or ``p99.9``), and the exact ``mean``, ``min``, ``max``, ``std`` and ``count``.

    Examples:
        >>> norms = Quantiles(stat=("p90", "max"), ndigits=-1)
        >>> for norm in range(1, 101):
        ...     norms.update(norm)
        >>> norms.compute()
        {'p90': 90.0, 'max': 100.0}
    """

    stats = ("median", PERCENTILES, "mean", "min", "max", "std", "count")
    _is_weighted, update = False, Sum.update

    def _new_state(self, label: str) -> Sketch:
        return Sketch()
