"""Takes each step's numbers for ``monitor``'s own members, and hands them over later, in the timeline's next batch.

Right after a step the processor's caches are cold, and updating them all there would cost 1% of a 15 ms step.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ignite_meters.diagnosis.measuring.probes import Probe
from ignite_meters.meters.running_average import AverageLeaf
from ignite_meters.timing.rate_timer import RateTimer
from ignite_meters.timing.timer import Timer
from ignite_meters.tree.node import Node, timers_of, walk
from ignite_meters.tree.selectors import Step


class Intake:
    """The one feed of the members that select with a ``Probe``. Each has a timer, so reading it flushes the batch."""

    def __init__(self, members: Sequence[Node], weights: Sequence[Probe], timer: Timer) -> None:
        selectors: list[Any] = [member.selector for member in members]
        probes = list(dict.fromkeys([*weights, *selectors]))
        self._looks, self._weights, self._timer = [probe.look for probe in probes], len(weights), timer
        self._updates = [
            (probes.index(probe), _update_of(member), isinstance(member, AverageLeaf), member.guard)
            for member, probe in zip(members, selectors, strict=True)
        ]
        self._hand_over = (self._update_members,)

    def take(self, step: Step) -> None:
        numbers = []
        for look in self._looks:
            numbers.append(look(step))
        self._timer.timeline.queue(self._hand_over, numbers)

    def _update_members(self, numbers: list[Any]) -> None:
        weight = 1.0
        for number in reversed(numbers[: self._weights]):
            weight = weight if number is None else number
        for index, update, is_weighted, guard in self._updates:
            try:
                if is_weighted:
                    update(numbers[index], weight)
                else:
                    update(numbers[index])
            except Exception as error:
                guard.catch(error)


def _update_of(member: Any) -> Callable[..., None]:
    """A rate's own ``update`` would take the time at which it is called. Only an average has a cache to clear."""
    rate = next((each for each in timers_of(*walk(member)) if isinstance(each, RateTimer)), None)
    if rate is not None:
        return rate.add
    return member.meter.update if isinstance(member, AverageLeaf) else member.accumulator.record  # type: ignore[no-any-return]
