"""Measures each rank's recent rounds stage by stage, to find the slow rank."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from ignite.metrics.metric import reinit__is_reduced
from torch import nn
from typing_extensions import Unpack

from ignite_meters.diagnosis.judging.lag import ARRIVALS_KEPT, COLUMN, STAGES, compare_ranks
from ignite_meters.diagnosis.measuring.row_meter import RowMeter
from ignite_meters.diagnosis.measuring.step_hooks import StepHooks, one_or_several
from ignite_meters.distributed.world import has_peers
from ignite_meters.states.accumulator import View
from ignite_meters.states.per_rank import ByRank
from ignite_meters.states.saved import Commit, Saved, dump_table
from ignite_meters.timing.position import Position
from ignite_meters.timing.sections import BETWEEN_EPOCHS, DATA, EXCHANGE, LOADER_START, METERS, PAUSED, WAITING
from ignite_meters.tree.options import TimeOptions

_ROUNDS_KEPT = 200
_COLUMN_OF = {**COLUMN, LOADER_START: COLUMN[DATA], BETWEEN_EPOCHS: COLUMN[PAUSED]}
# A round's row has its stages, then the host's time in the loader, its number of steps, and the rounds it stands for.
_WIDTH = len(STAGES) + 3


class Stragglers(RowMeter):
    """Names the slow rank, which step times cannot: under DDP all ranks' steps take as long as the slowest one's.

    It compares the ranks' last 200 steps stage by stage, and tells the rank that works longer from those that wait for
    it. It publishes ``straggler/rank``, which is -1 when no rank is clearly slowest, and ``straggler/excess``, that
    rank's extra seconds per step. It resets each run.

    Examples:
        >>> from ignite.engine import Engine
        >>> trainer = Engine(lambda engine, batch: None)
        >>> Stragglers().attach(trainer, every="auto")
        >>> trainer.run(range(10)).metrics
        {'straggler/rank': -1, 'straggler/excess': 0.0}

    Args:
        model: The model, wrapped or not. It has hooks only during a step. Without it, a rank that is slow in the
            forward or the backward pass is not found.
        warmup: Leave out this many first steps in this process.
        **options: Those of ``Meter``, and ``clock``. With the default clock it uses CUDA events once CUDA is in use.
    """

    stats = ("rank", "excess")
    _prefix = "straggler"

    def __init__(self, model: nn.Module | None = None, *, warmup: int = 0, **options: Unpack[TimeOptions]) -> None:
        models = one_or_several(model, nn.Module, "Stragglers: model")
        self._met_at: float | None = None
        self._step_end = self._host_fetching = self._iteration = 0.0
        super().__init__(warmup, **options)
        self._step_timer.on_meeting, self._timeline = self._ranks_met, self._step_timer.timeline
        if models:
            self._node.listeners.append(hooks := StepHooks(models, (), [self._step_timer]))
            hooks.listen(self._node)

    @reinit__is_reduced
    def reset(self) -> None:
        """Forget all that was measured."""
        self._node.reset()
        self._recent: deque[list[float]] = deque(maxlen=_ROUNDS_KEPT)
        self._arrivals: deque[float] = deque([math.nan] * ARRIVALS_KEPT, maxlen=ARRIVALS_KEPT)

    def run_started(self, position: Position, seconds: float) -> None:
        self._met_at = None

    def step_ended(self, position: Position, seconds: float) -> None:
        timer, timeline = self._step_timer, self._step_timer.timeline
        self._step_end, self._iteration = timeline.now, position.iteration
        if timeline is not self._timeline:  # The run has moved to a device, whose times begin anew.
            self._timeline, self._met_at, self._host_fetching = timeline, None, timeline.host_fetching
        if timer.round is not None:
            all_steps, steps, sections = timer.round
            row = [0.0] * _WIDTH
            for (stage, label), spent in sections.items():
                row[COLUMN[WAITING] if label in (METERS, WAITING) else _COLUMN_OF[stage]] += spent * steps / all_steps
            fetching = (timeline.host_fetching - self._host_fetching) * steps / all_steps
            fetching = row[COLUMN[DATA]] if timeline.device is None else max(0.0, fetching)
            row[-3:] = fetching, steps, all_steps / steps
            self._recent.append(row)
        if timer.round is not None or not self._recent:
            self._host_fetching = timeline.host_fetching

    def _with_latest_arrival(self) -> deque[float]:
        arrivals = self._arrivals.copy()
        if self._met_at is not None and self._step_end > self._met_at:
            arrivals.append(self._step_end - self._met_at)
        return arrivals

    def _ranks_met(self) -> None:
        self._arrivals, self._met_at = self._with_latest_arrival(), self._step_timer.timeline.now

    def _row(self) -> list[float] | None:
        if not self._recent:
            return None
        if not has_peers():
            return [0.0]
        # Rare stalls, such as starting the loader, would hide a steady difference, so each stage's slowest 5% go.
        table = np.array(self._recent)
        rounds, weights = table[:, :-1], table[:, -1]
        count, waits = len(rounds), rounds[:, COLUMN[EXCHANGE]] + rounds[:, COLUMN[WAITING]]
        columns = np.column_stack([rounds[:, :-1], waits, rounds[:, :-2].sum(1) - waits - rounds[:, COLUMN[PAUSED]]])
        order = np.argsort(columns, axis=0)[: max(1, count - math.ceil(count / 20))]
        kept = np.take_along_axis(columns, order, axis=0)
        means = np.average(kept, axis=0, weights=weights[order])
        deviations = np.sqrt(np.average((kept - means) ** 2, axis=0, weights=weights[order]))
        effective_count = weights.sum() ** 2 / (weights**2).sum()  # As many equal rounds would be as noisy.
        shortest_wait = kept[count // 20, -2]
        head = [effective_count, rounds[:, -1].mean(), means[-3], shortest_wait, deviations[-1], self._iteration]
        return [*head, *means[:-3], *deviations[:-3], *self._with_latest_arrival()]

    def _summarize(self, rows: ByRank, parts: Mapping[str, View]) -> Mapping[str, Any]:
        standings = compare_ranks(rows)
        rank, excess = next(((lag.rank, lag.seconds) for lag in standings.lags), (-1, 0.0))
        return {"rank": rank, "excess": excess, "standings": standings}

    def _dump_notes(self) -> dict[str, Any]:
        return {"recent": dump_table(self._recent, _WIDTH)}

    def _stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        recent = notes.table("recent", _WIDTH)
        # The ranks of a run with another number of them are other workers.
        return lambda: self._recent.extend(recent if same_ranks else [])
