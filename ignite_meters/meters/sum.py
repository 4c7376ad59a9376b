"""The sum."""

from typing import Any

from ignite.metrics.metric import reinit__is_reduced

from ignite_meters.meters.base import Meter
from ignite_meters.states.totals import Totals


class Sum(Meter):
    """The sum of all values since the reset, over all ranks. Attached, it resets each epoch.

    It takes the arguments of ``Meter`` except ``weight``. Its stats are ``sum`` and ``count``.

    Examples:
        >>> tokens = Sum(ndigits=0)
        >>> tokens.update(120)
        >>> tokens.update(80)
        >>> tokens.compute()
        200
    """

    stats = ("sum", "count")
    _is_weighted = False

    def _new_state(self, label: str) -> Totals:
        return Totals()

    @reinit__is_reduced
    def update(self, value: Any) -> None:
        """Add a value. ``None`` is no update. This never communicates or waits for a device."""
        self._accumulator.record(value)
