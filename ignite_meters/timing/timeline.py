"""The instants of a run in their order, and its time by section."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from ignite_meters.guard import call_all
from ignite_meters.timing.device import is_capturing
from ignite_meters.timing.sections import BEFORE_RUN, DATA, LOADER_START, Section

Clock: TypeAlias = Callable[[], float]
Callback: TypeAlias = Callable[[Any], object]

_MOST_LABELS = 96


class Timeline:
    """A series of marks. Each is a stamp, the section that is open from then on, and what to do with its time.

    On a device, and once sections are timed, a mark only takes its stamp and the rest waits for ``flush``. A device
    tells an instant's time only when it gets there. And a real step flushes the processor's caches, so that the work of
    several marks for each step costs far less in a batch. While a CUDA graph is captured, a device's marks get no
    stamp, and take the time of the one before.
    """

    def __init__(self, clock: Clock, device: torch.device | None = None) -> None:
        self.clock, self.device, self.defers = clock, device, device is not None
        # With more marks than this, those that are ready are handled. On a device each of them holds an event.
        self.most_pending = 960 if device is None else 512
        self.open: Section = BEFORE_RUN, ""  # Where the host is.
        # As of the mark that is being handled, or else the latest one that was. A device's time starts at 0.
        self.now, self.section, self.totals = 0.0, self.open, defaultdict[Section, float](float)
        self.labels = defaultdict[str, set[str]](set)
        self.host_fetching = 0.0  # On a device: the host's seconds in the loader, which the device may not feel.
        self._set_up()

    def _set_up(self) -> None:
        self.lock = threading.RLock()  # Any thread that reads a meter flushes.
        self._stamp: Callable[[], Any] = self.clock if self.device is None else self._record_event
        self._pending: deque[tuple[Any, Section, Sequence[Callback], Any]] = deque()
        self._spare_events: list[Any] = []
        self._latest_event: Any = None
        self._is_flushing = False

    def __getstate__(self) -> dict[str, Any]:
        self.flush()
        return {name: value for name, value in vars(self).items() if name != "lock" and not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_up()

    def enter(self, stage: str, label: str = "") -> None:
        """End the open section, and begin another."""
        self.open = section = stage, label
        self._pending.append((self._stamp(), section, (), None))

    def admit(self, label: str) -> str:
        """Give the label to enter for a handler or a user's section. Of very many, the later ones share one."""
        kind, has_name, _ = label.partition(":")
        if has_name and label not in (known := self.labels[kind]):
            if len(known) >= _MOST_LABELS:
                return f"{kind}:(others)"
            known.add(label)
        return label

    def mark(self, callbacks: Sequence[Callback], argument: Any = None, stage: str | None = None) -> None:
        """Have each callback called with ``argument`` while ``now`` is this instant. A stage may begin with it."""
        if not self.defers:
            self.now = self.clock()
            call_all(callbacks, argument)
            return
        self.open = self.open if stage is None else (stage, self.open[1])
        self._pending.append((self._stamp(), self.open, callbacks, argument))
        if len(self._pending) > self.most_pending:
            self.flush(wait=False)

    def queue(self, callbacks: Sequence[Callback], argument: Any) -> None:
        """As ``mark``, for what needs no time of its own."""
        if self.defers:
            self._pending.append((None, self.open, callbacks, argument))
        else:
            self.mark(callbacks, argument)

    def flush(self, wait: bool = True) -> None:
        """Handle the marks that the device has reached or, with ``wait``, all of them."""
        pending, on_host = self._pending, self.device is None
        with self.lock:
            # If a callback has read a meter, later marks must not overtake it.
            if self._is_flushing or not pending or (not on_host and is_capturing()):
                return
            try:
                self._is_flushing = True
                # Newest first: on one stream, that single wait covers all the others.
                for event, *_ in reversed(pending.copy()) if wait and not on_host else ():
                    if event and not event.query():
                        event.synchronize()
                while pending and (on_host or not pending[0][0] or pending[0][0].query()):
                    stamp, section, callbacks, argument = pending.popleft()
                    if stamp is not None:
                        now = stamp if on_host else self._time_of(stamp)
                        self.totals[self.section] += now - self.now
                        self.now = now
                    self.section = section
                    if callbacks:
                        call_all(callbacks, argument)
            finally:
                self._is_flushing = False

    def present(self) -> float:
        """Handle all marks, and give the time as it is now. On a device that is in use, this waits."""
        if self._pending or self._latest_event:
            self.wait_for_device()
        self.flush()
        return self.clock() if self.device is None else self.now

    def wait_for_device(self) -> None:
        """Return when the device has done all that was launched so far."""
        if self.device is not None:
            self._pending.append((self._stamp(), self.open, (), None))
            self.flush()

    def is_behind_host(self) -> bool:
        """Say whether the device has yet to reach the latest mark."""
        latest = next((stamp for stamp, *_ in reversed(self._pending.copy()) if stamp), None)
        return self.device is not None and latest is not None and not is_capturing() and not latest.query()

    def _record_event(self) -> Any:
        if is_capturing():
            return None
        event: Any = self._spare_events.pop() if self._spare_events else torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        has_index = self.device is not None and self.device.index is not None
        event.record(*([torch.cuda.current_stream(self.device)] if has_index else []))
        event.host_time = self.clock()
        return event

    def _time_of(self, event: Any) -> float:
        before, self._latest_event = self._latest_event, event
        if before is None:
            return self.now
        now = self.now + float(before.elapsed_time(event)) / 1000
        if self.section[0] in (DATA, LOADER_START):
            self.host_fetching += event.host_time - before.host_time
        self._spare_events.append(before)
        return now
