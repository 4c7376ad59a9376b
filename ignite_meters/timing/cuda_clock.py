"""Time on a CUDA stream."""

from collections.abc import Sequence
from typing import Any

import torch


class CudaClock:
    """Stamps instants with pooled events, which never waits. Its time starts at 0 with the first stamp."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._spare: list[Any] = []
        self._latest: Any = None
        self.has_stamped = False

    def stamp(self) -> Any:
        event: Any = self._spare.pop() if self._spare else torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        if self._device.index is None:
            event.record()
        else:
            event.record(torch.cuda.current_stream(self._device))
        self.has_stamped = True
        return event

    @staticmethod
    def wait_for(events: Sequence[Any]) -> None:
        # Newest first: on one stream, that single wait covers all the others.
        for event in reversed(events):
            if not event.query():
                event.synchronize()

    def advance_to(self, event: Any) -> float:
        """Give the seconds from the stamp before to this one, which the device has reached."""
        before, self._latest = self._latest, event
        if before is None:
            return 0.0
        seconds = float(before.elapsed_time(event)) / 1000
        self._spare.append(before)
        return seconds
