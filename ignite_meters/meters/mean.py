"""The weighted mean."""

from ignite_meters.meters.base import Meter
from ignite_meters.states.totals import Totals


class Mean(Meter):
    """The weighted mean of all values since the reset: Σ w·x / Σ w over all ranks. Attached, it resets each epoch.

    It takes the arguments of ``Meter``. Tuples, lists, arrays and tensors of one shape are averaged by element.
    Its stats are ``mean``, ``sum`` (Σ w·x), ``weight``, ``count`` and ``latest`` (the mean of the ranks' latest).

    Examples:
        >>> loss = Mean()
        >>> loss.update(1.0, weight=3)
        >>> loss.update(5.0)
        >>> loss.compute()
        2.0
    """

    stats = ("mean", "sum", "weight", "count", "latest")

    def _new_state(self, label: str) -> Totals:
        return Totals()
