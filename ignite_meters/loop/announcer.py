"""Tells listeners of a turn of the run."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from ignite_meters.timing.position import Listener, Position
from ignite_meters.timing.rate_timer import RateTimer
from ignite_meters.timing.timeline import Callback, Timeline
from ignite_meters.timing.timer import Timer
from ignite_meters.tree.node import Node


def _hears(listener: Listener, turn: str) -> bool:
    return getattr(type(listener), turn) is not getattr(Listener, turn)


class Announcer:
    """Calls one method of the nodes' listeners. Timers are called through their timeline, and all share one mark."""

    def __init__(self, nodes: Iterable[Node], turn: str, position: Callable[[], Position], section: str | None) -> None:
        listeners = [listener for node in nodes for listener in node.listeners if _hears(listener, turn)]
        self._at_once: list[Callback] = []
        by_timeline: defaultdict[Timeline, list[Callback]] = defaultdict(list)
        for listener in listeners:
            methods = by_timeline[listener.timeline] if isinstance(listener, Timer) else self._at_once
            methods.append(getattr(listener, turn))
        self._marks, self._section, self.is_heard = list(by_timeline.items()), section, bool(listeners)
        # A position costs as much as a meter's update, and rates want nothing but the instant.
        self._position = None if all(isinstance(listener, RateTimer) for listener in listeners) else position

    def announce(self) -> None:
        position = self._position and self._position()
        for timeline, methods in self._marks:
            timeline.mark(methods, position, self._section)
        for method in self._at_once:
            method(position)
