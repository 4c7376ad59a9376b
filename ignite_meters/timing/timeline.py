"""The instants of a run in their order, and its time by section."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from ignite_meters.timing import sections
from ignite_meters.timing.cuda_clock import CudaClock

Clock: TypeAlias = Callable[[], float]
Callback: TypeAlias = Callable[[Any], object]

_MOST_PENDING = 512


class Timeline:
    """A series of marks. Each is a stamp, the section that is open from then on, and something to do with its time.

    On a device, and once sections are timed, marking only takes the stamp, and the rest waits for ``flush``. A device
    tells an instant's time only when it gets there. And a real step flushes the processor's caches, so that the work of
    several marks for each step costs far less in a batch.

    Attributes:
        defers: Whether marks wait for ``flush``.
        open_section: The section that the host is in.
        now: The time of the mark that is being handled, or else of the latest one that was.
        section: The section that was open at ``now``.
        totals: The seconds that each section has taken up to ``now``.
        lock: Held while marks are handled, since any thread that reads a meter flushes.
    """

    def __init__(self, clock: Clock, device: torch.device | None = None) -> None:
        self.clock, self.device, self.defers = clock, device, device is not None
        self.open_section = self.section = sections.OUTSIDE
        self.now = 0.0
        self.totals: defaultdict[str, float] = defaultdict(float)
        self._set_up()

    def _set_up(self) -> None:
        self.lock = threading.RLock()
        self._cuda = None if self.device is None else CudaClock(self.device)
        self._stamp: Callable[[], Any] = self.clock if self._cuda is None else self._cuda.stamp
        self._pending: deque[tuple[Any, str, Sequence[Callback], Any]] = deque()
        self._is_flushing = False

    def __getstate__(self) -> dict[str, Any]:
        self.flush()
        return {name: value for name, value in vars(self).items() if name != "lock" and not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_up()

    def time_sections(self) -> None:
        if not self.defers:
            self.defers, self.now = True, self.clock()

    def enter(self, section: str) -> None:
        """End the open section, with all that is nested in it, and begin another."""
        self.open_section = section
        self._pending.append((self._stamp(), section, (), None))

    def begin(self, nested: str) -> None:
        """Begin a section such as ``"step/forward"``, if the one that it belongs in is open."""
        if self.open_section == nested.rpartition("/")[0]:
            self.enter(nested)

    def end(self, nested: str) -> None:
        if self.open_section == nested:
            self.enter(nested.rpartition("/")[0])

    def mark(self, action: Callback, argument: Any = None) -> None:
        """Have ``action(argument)`` called with ``now`` at this instant."""
        self.mark_all((action,), argument, None)

    def mark_all(self, actions: Sequence[Callback], argument: Any, section: str | None) -> None:
        """Mark once for several actions, and perhaps enter a section too."""
        if not self.defers:
            self.now = self.clock()
            for action in actions:
                action(argument)
            return
        if section is not None:
            self.open_section = section
        pending = self._pending
        pending.append((self._stamp(), self.open_section, actions, argument))
        if len(pending) > _MOST_PENDING:
            self.flush(wait=False)

    def flush(self, wait: bool = True) -> None:
        """Handle the marks that the device has reached or, with ``wait``, all of them."""
        pending, cuda, totals = self._pending, self._cuda, self.totals
        with self.lock:
            if self._is_flushing:  # An action has read a meter, and later marks must not overtake it.
                return
            try:
                self._is_flushing = True
                if cuda is not None and wait:
                    cuda.wait_for([mark[0] for mark in pending.copy()])
                while pending and (cuda is None or pending[0][0].query()):
                    stamp, section, actions, argument = pending.popleft()
                    now = stamp if cuda is None else self.now + cuda.advance_to(stamp)
                    totals[self.section] += now - self.now
                    self.now, self.section = now, section
                    for action in actions:
                        action(argument)
            finally:
                self._is_flushing = False

    def present(self) -> float:
        """Handle all marks, and give the time as it is now. On a device this waits."""
        if self._cuda is not None and self._cuda.has_stamped:
            self.enter(self.open_section)
        self.flush()
        return self.clock() if self._cuda is None else self.now
