"""The progress bar of ``monitor``.

Ignite's ``ProgressBar`` formats and draws on every iteration, which alone costs more than 1% of a 10 ms step.
This one is drawn when there are new values, and between rare reports every two seconds, so that it keeps moving.
"""

import math
import shutil
import time
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from ignite_meters.diagnosis.units import duration, quantity
from ignite_meters.distributed.world import rank_and_size
from ignite_meters.loop.publishing import Sink
from ignite_meters.timing.position import Position

_WIDEST = 100
_NARROWEST_BAR = 6
_REDRAW_SECONDS = 0.1
_STILLEST_SECONDS = 2.0


def _figures(values: Mapping[str, Any]) -> list[tuple[int, str]]:
    """List what there is to show, in order, each with how soon it gives way when room is short."""
    figures = []
    if "loss" in values:
        figures.append((1, f"loss {values['loss']:#.4g}"))
    if values.get("loss/nonfinite"):
        figures.append((0, f"{values['loss/nonfinite']:.0f} non-finite"))
    if "samples/s" in values:
        figures.append((5 if "tokens/s" in values else 2, f"{quantity(values['samples/s'])} samples/s"))
    if "tokens/s" in values:
        figures.append((2, f"{quantity(values['tokens/s'])} tokens/s"))
    if "_time/recent" in values:
        figures.append((4, f"{duration(values['_time/recent'])}/step"))
    if values.get("share/data", 0) >= 0.1:
        figures.append((6, f"data {values['share/data']:.0%}"))
    if "mfu" in values:
        figures.append((7, f"MFU {values['mfu']:.0%}"))
    if values.get("straggler/rank", -1) >= 0:
        figures.append((3, f"rank {values['straggler/rank']} slow"))
    if values.get("eta", 0) >= 0.5:
        figures.append((3, f"eta {duration(round(values['eta']))}"))
    return figures


class Bar(Sink):
    """One line for each epoch, on rank 0."""

    def __init__(self) -> None:
        self._line: tqdm[Any] | None = None
        self._drawn_at, self._is_wanted = -math.inf, False
        self._values: Mapping[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def epoch_started(self, position: Position) -> None:
        self._is_wanted = rank_and_size()[0] == 0

    def write(self, position: Position, values: Mapping[str, Any]) -> None:
        self._values = values
        done, final = position.iteration - position.epoch_start, not position.in_epoch
        if not (self._is_wanted and done > 0 and (final or time.monotonic() - self._drawn_at >= _REDRAW_SECONDS)):
            return
        width, length = min(_WIDEST, shutil.get_terminal_size((_WIDEST, 24)).columns) - 1, position.epoch_length
        epoch = f"Epoch {position.epoch}/{position.max_epochs}" if position.max_epochs else f"Epoch {position.epoch}"
        head = f"{epoch} {done:>{len(str(length))}}/{length}" if length else f"{epoch} {done}"
        figures = _figures(values)
        while figures and len(head) + _NARROWEST_BAR + 2 + sum(len(text) + 2 for _, text in figures) > width:
            figures.remove(max(figures))
        tail = ", ".join(text for _, text in figures)
        line_format = f"{head} |{{bar}}| {tail}" if length else f"{head} | {tail}"
        if self._line is None:
            self._line = tqdm(total=length or None, initial=done, ncols=width, bar_format=line_format)
        else:
            self._line.n, self._line.total, self._line.bar_format = done, length or None, line_format
            if not final:
                self._line.refresh()
        self._drawn_at = time.monotonic()
        if final:  # That line stays, and the next epoch gets its own.
            self.run_left(position)

    def run_left(self, position: Position) -> None:
        if self._line is not None:
            self._line.close()
        self._line, self._drawn_at, self._is_wanted = None, -math.inf, False


class MovingBar(Bar):
    """For reports that may be rare."""

    def step_ended(self, position: Position) -> None:
        if self._line is not None and time.monotonic() - self._drawn_at >= _STILLEST_SECONDS:
            self.write(position, self._values)
            self._drawn_at -= _REDRAW_SECONDS  # This step's report may be next.
