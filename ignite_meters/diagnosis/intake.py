"""Takes each step's numbers for ``monitor``'s own members, and hands them over later, in the timeline's next batch.

Right after a step the processor's caches are cold, and updating five meters there would cost 1% of a 15 ms step.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ignite_meters.diagnosis.probes import Probe
from ignite_meters.timing.rate_timer import RateTimer
from ignite_meters.timing.timer import Timer
from ignite_meters.tree.node import Node, timers_of, walk
from ignite_meters.tree.selectors import Step


class Intake:
    """The one feed of the members that select with a ``Probe``. Each has a timer, so reading it flushes the batch."""

    def __init__(self, members: Sequence[Node], weights: Sequence[Probe], timer: Timer) -> None:
        selectors: list[Any] = [member.selector for member in members]
        probes = list(dict.fromkeys([*weights, *selectors]))
        self._looks, self._weights, self._timer = [probe.look for probe in probes], range(len(weights)), timer
        self._counters: list[tuple[int, Callable[[Any], None]]] = []
        self._averages: list[tuple[int, Callable[[Any, Any], None]]] = []
        for member, probe in zip(members, selectors, strict=True):
            if rates := [each for each in timers_of(*walk(member)) if isinstance(each, RateTimer)]:
                self._counters.append((probes.index(probe), rates[0].add))
            else:
                self._averages.append((probes.index(probe), member.meter.update))
        self._hand_over = (self._update_members,)

    def take(self, step: Step) -> None:
        numbers = []
        for look in self._looks:
            numbers.append(look(step))
        self._timer.timeline.queue(self._hand_over, numbers)

    def _update_members(self, numbers: list[Any]) -> None:
        for index, add in self._counters:
            add(numbers[index])
        weight = 1.0
        for index in self._weights:
            if numbers[index] is not None:
                weight = numbers[index]
                break
        for index, update in self._averages:
            update(numbers[index], weight)
