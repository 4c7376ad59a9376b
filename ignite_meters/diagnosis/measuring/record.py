"""What one rank notes of a monitored run, beside the meters."""

import math
import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ignite_meters.diagnosis.judging.settings import Settings
from ignite_meters.diagnosis.measuring.history import History
from ignite_meters.diagnosis.measuring.user_settings import of_host
from ignite_meters.loop.publishing import Sink
from ignite_meters.timing.position import Position
from ignite_meters.timing.timer import Timer

PLOTTED = ("iteration", "loss", "samples/s", "tokens/s")


class RunRecord(Sink):
    """The plot's history, the loader's settings, and how the run ended."""

    def __init__(self, timer: Timer, loader: Callable[[], object]) -> None:
        self._timer, self._loader = timer, loader
        self.history, self.settings, self.iteration = History(), Settings(), 0
        self.ended: str | None = None
        self.training_thread: tuple[int, int] | None = None

    def write(self, position: Position, values: Mapping[str, Any]) -> None:
        rates = (values.get(key, math.nan) if self._timer.is_warm else math.nan for key in PLOTTED[2:])
        loss = next((values[name] for name in values["_losses"] if name in values), math.nan)
        self.history.add([position.iteration, loss, *rates])
        self.iteration = position.iteration

    def run_started(self, position: Position) -> None:
        self.training_thread, self.ended = (os.getpid(), threading.get_ident()), None

    def epoch_started(self, position: Position) -> None:
        self.settings = of_host(self._loader())

    def run_ended(self, position: Position) -> None:
        self.ended = "stopped early" if position.steps_left else "completed"

    def run_failed(self, position: Position) -> None:
        self.ended, self.iteration = type(sys.exc_info()[1]).__name__, position.iteration

    def run_left(self, position: Position) -> None:
        self.training_thread = None
