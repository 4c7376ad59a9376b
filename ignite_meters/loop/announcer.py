"""Tells listeners of a turn of the run."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from ignite_meters.timing.position import Position
from ignite_meters.timing.rate_timer import RateTimer
from ignite_meters.timing.timeline import Callback, Timeline
from ignite_meters.timing.timer import Timer
from ignite_meters.tree.node import Node


class Announcer:
    """Calls one method of the nodes' listeners. Timers are called through their timeline, and all share one mark.

    ``section`` is the one that begins with this turn.
    """

    def __init__(self, nodes: Iterable[Node], turn: str, position: Callable[[], Position], section: str | None) -> None:
        listeners = [listener for node in nodes for listener in node.listeners if listener.listens_to(turn)]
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
            timeline.mark_all(methods, position, self._section)
        for method in self._at_once:
            method(position)
