"""Where a collection's reported values go, besides the trainer's metrics."""

from collections.abc import Mapping
from typing import Any

from ignite_meters.timing.position import Listener, Position


class Sink(Listener):
    """A listener of a collection that also takes its values after each report."""

    def write(self, position: Position, values: Mapping[str, Any]) -> None:
        """``values`` has the hidden ones too. After an epoch's last report, ``position.in_epoch`` is false."""
        raise NotImplementedError
