"""The time until the run ends."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from ignite.metrics.metric import reinit__is_reduced
from typing_extensions import Unpack

from ignite_meters.diagnosis.forecast import AFTER_EPOCH, AT_EPOCH_START, IN_EPOCH, Forecast
from ignite_meters.diagnosis.row_meter import RowMeter
from ignite_meters.states.accumulator import View
from ignite_meters.states.per_rank import ByRank, paused_most
from ignite_meters.states.saved import Commit, Saved
from ignite_meters.timing.position import Position
from ignite_meters.timing.sections import BETWEEN_EPOCHS, OUTSIDE
from ignite_meters.timing.turn_timer import TurnTimer
from ignite_meters.tree.options import TimeOptions


class ETA(RowMeter):
    """Seconds until the whole run ends, published as ``eta``. It is absent while the run's length is unknown.

    It projects the recent steps, the time between epochs, and the excluded validations still to come, whose period it
    learns from those it has seen. With several ranks it is the slowest one's.

    Examples:
        >>> from ignite.engine import Engine
        >>> trainer = Engine(lambda engine, batch: None)
        >>> ETA().attach(trainer, every="auto")
        >>> trainer.run(range(10), max_epochs=2).metrics
        {'eta': 0.0}

    Args:
        warmup: Leave out this many first steps in this process. Until there is a later one, the latest stands in.
        **options: Those of ``Meter``, and ``clock``.
    """

    stats = ("seconds",)
    _timer_class = TurnTimer

    def __init__(self, *, warmup: int = 2, **options: Unpack[TimeOptions]) -> None:
        self._position = Position(0, 0, None, None, None, 0, in_epoch=False)
        self._has_run_epoch = self._is_first_step = False
        self._after_last_step = 0.0
        self._pauses_before_epochs: list[tuple[int, float]] = []
        super().__init__(warmup, **options)
        self._step_timer.on_pause = self._pause_ended

    @reinit__is_reduced
    def reset(self) -> None:
        """Forget all that was measured."""
        self._node.reset()
        self._forecast, self._is_over = Forecast(), False
        self._saved_epoch_end: float | None = None

    def run_started(self, position: Position, seconds: float) -> None:
        self._position, self._has_run_epoch, self._is_over = position, False, False
        self._pauses_before_epochs = []

    def epoch_started(self, position: Position, seconds: float) -> None:
        forecast = self._forecast
        if self._has_run_epoch:
            forecast.epoch_ends.append(self._after_last_step + seconds)
        else:
            if self._saved_epoch_end is not None:
                forecast.epoch_ends.append(self._saved_epoch_end)
            # A pause at the start of a resumed run is off the usual beat.
            for cause, paused in () if position.iteration else self._pauses_before_epochs:
                forecast.note_pause(cause, AFTER_EPOCH, 0, paused)
            forecast.resume_at(position)
        self._position, self._saved_epoch_end = position, None
        self._has_run_epoch = self._is_first_step = True

    def step_ended(self, position: Position, seconds: float) -> None:
        forecast, before = self._forecast, self._position
        forecast.latest_step = seconds
        if self._step_timer.is_warm:
            if not self._is_first_step:
                forecast.steps.append(seconds)
            elif before.iteration == before.epoch_start:  # The first one after a resume in mid-epoch is like neither.
                forecast.first_steps.append(seconds)
        self._position, self._is_first_step = position, False

    def epoch_ended(self, position: Position, seconds: float) -> None:
        self._position, self._after_last_step = position, seconds

    def run_ended(self, position: Position, seconds: float) -> None:
        self._is_over = True

    def _pause_ended(self, cause: int, seconds: float) -> None:
        if not self._has_run_epoch:
            self._pauses_before_epochs.append((cause, seconds))
            return
        where = IN_EPOCH
        if self._step_timer.timeline.section[0] in (BETWEEN_EPOCHS, *OUTSIDE):
            where = AT_EPOCH_START if self._position.in_epoch else AFTER_EPOCH
        self._forecast.note_pause(cause, where, self._position.iteration, seconds)

    def _row(self) -> list[float] | None:
        forecast = self._forecast
        seconds = 0.0 if self._is_over else forecast.seconds_left(self._position) if self._step_timer.in_run else None
        return None if seconds is None else [sum(len(series.seen) for series in forecast.pauses.values()), seconds]

    def _summarize(self, rows: ByRank, parts: Mapping[str, View]) -> Mapping[str, Any]:
        return {"seconds": max(seconds for _, seconds in paused_most(rows.values(), itemgetter(0)))}

    def _dump_notes(self) -> dict[str, Any]:
        is_between = self._step_timer.in_run and self._has_run_epoch and not self._position.in_epoch
        open_epoch_end = self._after_last_step + self._step_timer.since_turn() if is_between else self._saved_epoch_end
        return {**self._forecast.dump(), "open_epoch_end": open_epoch_end}

    def _stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        forecast, open_epoch_end = Forecast.load(notes), notes.take("open_epoch_end", float, type(None))
        return lambda: vars(self).update(_forecast=forecast, _saved_epoch_end=open_epoch_end)
