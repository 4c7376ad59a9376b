"""The node behind a ``Monitor``."""

import math
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any, cast

from ignite_meters.diagnosis.history import History
from ignite_meters.diagnosis.intake import Intake
from ignite_meters.diagnosis.probes import Probe
from ignite_meters.diagnosis.report import Local
from ignite_meters.diagnosis.run_time import RunTime
from ignite_meters.diagnosis.settings import Settings, of_host, with_step
from ignite_meters.diagnosis.step_hooks import StepHooks
from ignite_meters.loop.publishing import Sink
from ignite_meters.states.saved import Commit, Saved, dump_table
from ignite_meters.timing.position import Position
from ignite_meters.tree.collection import CollectionNode
from ignite_meters.tree.node import Face, Node
from ignite_meters.tree.options import Spec
from ignite_meters.tree.selectors import Feed

_PLOTTED = ("iteration", "loss", "samples/s", "tokens/s")


class MonitorNode(CollectionNode, Sink):
    """A collection that is its own sink: it keeps the plot's history, and what the report needs of this rank."""

    step_cost = 200e-6  # About what it takes of a step between reports, which leaves that much less for those.

    def __init__(self, spec: Spec, face: Face, run_time: RunTime, hooks: StepHooks, warmup: int) -> None:
        super().__init__(spec, face, None)
        self.history, self.listeners, self.run_time = History(), [self], run_time
        hooks.listen(self)
        self._hooks, self._warmup, self._iteration = hooks, warmup, 0
        self._settings, self._ended = Settings(), cast(str | None, None)
        self.weights: list[Probe] = []  # The first of them that gives a number weights the loss.
        self.training_thread: tuple[int, int] | None = None
        self.is_mid_round = hooks.is_mid_round if hooks.optimizers else None

    def feeds(self) -> Iterator[tuple[Node, Feed]]:
        probed = [edge.child for edge in self.children.values() if isinstance(edge.child.selector, Probe)]
        yield from ((node, feed) for node, feed in super().feeds() if node not in probed)
        yield self, Intake(probed, self.weights, self.run_time.timer).take

    def write(self, position: Position, values: Mapping[str, Any]) -> None:
        rates = (values.get(key, math.nan) if self.run_time.timer.is_warm else math.nan for key in _PLOTTED[2:])
        self.history.add([position.iteration, values.get("loss", math.nan), *rates])
        self._iteration = position.iteration

    def run_started(self, position: Position) -> None:
        self.training_thread, self._ended = (os.getpid(), threading.get_ident()), None

    def run_ended(self, position: Position) -> None:
        self._ended = "stopped early" if position.steps_left else "completed"

    def run_failed(self, position: Position) -> None:
        self._ended, self._iteration = type(sys.exc_info()[1]).__name__, position.iteration
        if self.is_alone():
            self.latest = None  # So that the report reads all steps, and not only those that were published.

    def run_left(self, position: Position) -> None:
        self.training_thread = None

    def epoch_started(self, position: Position) -> None:
        loaders = (loop.trainer.loader() for loop in list(self.loops) if loop.trainer.is_running())
        self._settings = of_host(next(loaders, None))

    def local(self) -> Local:
        settings = with_step(self._settings, self._hooks, self.run_time.timer.timeline.device is not None)
        return Local(self.run_time.present_parts(), settings, self._warmup, self._iteration, self._ended)

    def reset(self) -> None:
        super().reset()
        self.history = History()

    def dump_notes(self) -> dict[str, Any]:
        notes = {"history": dump_table(self.history.points, len(_PLOTTED)), "history_spacing": self.history.spacing}
        return {**super().dump_notes(), **notes}

    def stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        history = History(notes.table("history", len(_PLOTTED)), notes.count("history_spacing"))
        notes.require(history.spacing >= 1, "the history's spacing is 0")
        return lambda: setattr(self, "history", history)
