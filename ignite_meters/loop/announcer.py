"""Tells listeners of a turn of the run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ignite_meters.timing.position import Position
from ignite_meters.timing.timeline import Timeline
from ignite_meters.timing.timer import Timer
from ignite_meters.tree.node import Node

_Method = Callable[[Position], None]


class Announcer:
    """Calls one method of the nodes' listeners. Timers are called through their timeline, and all share one mark."""

    def __init__(self, nodes: Iterable[Node], turn: str) -> None:
        self._at_once: list[_Method] = []
        by_timeline: defaultdict[Timeline, list[_Method]] = defaultdict(list)
        for listener in (listener for node in nodes for listener in node.listeners if listener.listens_to(turn)):
            methods = by_timeline[listener.timeline] if isinstance(listener, Timer) else self._at_once
            methods.append(getattr(listener, turn))
        self._marks = [(timeline, partial(_call_all, methods)) for timeline, methods in by_timeline.items()]
        self.is_heard = bool(self._at_once or self._marks)
        self.has_only_timers = not self._at_once

    def announce(self, position: Position, section: str | None = None) -> None:
        """``section`` is the one that begins with this turn."""
        for timeline, action in self._marks:
            timeline.mark(action, position, section)
        for method in self._at_once:
            method(position)


def _call_all(methods: Sequence[_Method], position: Position) -> None:
    for method in methods:
        method(position)
