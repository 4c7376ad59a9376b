"""Times one lap after another."""

from collections.abc import Callable
from typing import Any

from ignite_meters.timing.timeline import Clock
from ignite_meters.timing.timer import Device, Timer


class LapTimer(Timer):
    """Hands each lap's active seconds and item count to ``record``, as soon as they are known without waiting."""

    def __init__(self, clock: Clock, device: Device, record: Callable[[float, Any], object] | None) -> None:
        super().__init__(clock, device)
        self._record = record
        self._started_at = 0.0
        self._resets = 0

    def start(self, carried: float = 0.0) -> None:
        self.timeline.mark(self._start, carried)

    def stop(self, items: object) -> None:
        self.timeline.mark(self._stop, (items, self._resets))
        self.timeline.flush(wait=False)

    def reset(self) -> None:
        """Discard the laps that the device has not finished, instead of waiting for them."""
        with self.timeline.lock:
            self._resets += 1

    def since_start(self) -> float:
        return self.last_active() - self._started_at

    def _start(self, carried: float) -> None:
        self._started_at, self._idle_since = self.now - carried, None

    def _stop(self, lap: tuple[object, int]) -> None:
        (items, resets), self._idle_since = lap, None
        if self._record is not None and resets == self._resets:
            self._record(max(0.0, self.now - self._started_at), items)
