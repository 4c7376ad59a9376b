"""The public base of meters that follow a run and its time."""

import time
from contextlib import AbstractContextManager

from ignite.engine import Engine
from typing_extensions import Unpack

from ignite_meters.adapter import attaching
from ignite_meters.meters.base import Meter
from ignite_meters.states.values import describe
from ignite_meters.timing.position import Position
from ignite_meters.timing.step_timer import StepTimer
from ignite_meters.timing.timeline import Clock
from ignite_meters.tree.node import Face, Node, paused
from ignite_meters.tree.options import Options, Spec
from ignite_meters.tree.selectors import SelectorLike


class TimeMeter(Meter):
    """The base of meters that follow a run and its time.

    A subclass is written as any ``Meter``, and calls ``update`` from the methods below; the manual's page on writing
    a meter has an ETA. Each is given the run's ``position``, and the ``seconds`` since the one before was called, less
    pauses, excluded engines and interruptions. A position has ``epoch``, ``iteration`` and ``steps_left``, which is
    None while the run's length is unknown.

    The methods are called in order and before every read, but not always at once, since a GPU tells a time only when
    it gets there. So take everything from their arguments, and do no more in them than keep numbers.

    Args:
        output_transform: Selects a value to pass to ``update`` on each step. By default there is none.
        clock: A function that returns seconds. The default gives way to CUDA events once the process uses CUDA.
        **options: Those of ``Meter``.
    """

    _is_weighted = False

    def __init__(
        self,
        output_transform: SelectorLike | None = None,
        *,
        clock: Clock = time.perf_counter,
        **options: Unpack[Options],
    ) -> None:
        if not callable(clock):
            name = type(self).__name__
            raise TypeError(f"{name}: clock must be a function that returns seconds, but got {describe(clock)}.")
        self._clock = clock
        super().__init__(output_transform, **options)

    def _new_node(self, spec: Spec, face: Face) -> Node:
        spec.fed_by = None if spec.selector is None else "steps"
        node = super()._new_node(spec, face)
        node.listeners.append(StepTimer(self, self._clock, warmup=0, keeps_account=False))
        return node

    def run_started(self, position: Position, seconds: float) -> None:
        """A run begins, or the meter joins one. ``seconds`` is 0."""

    def epoch_started(self, position: Position, seconds: float) -> None:
        """An epoch begins, or the meter joins one. A meter whose period is the epoch has just been reset."""

    def step_ended(self, position: Position, seconds: float) -> None:
        """The step has returned. ``seconds`` includes the wait for its batch, and the step before's handlers."""

    def epoch_ended(self, position: Position, seconds: float) -> None:
        """The epoch is over, however it ended. Its last report is next."""

    def run_ended(self, position: Position, seconds: float) -> None:
        """The run is over, unless by an error. Its last report is next."""

    def paused(self) -> AbstractContextManager[None]:
        """Leave out the time spent in a ``with`` block."""
        return paused(self._node)

    def exclude(self, engine: Engine) -> None:
        """Leave out the time of every run of another engine, such as the evaluator."""
        attaching.Exclusion(self._node, engine)
