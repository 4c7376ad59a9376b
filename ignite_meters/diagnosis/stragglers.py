"""Finds the slow rank, by its data wait and its model's forward pass."""

import contextlib
import math
import statistics
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from ignite.metrics.metric import reinit__is_reduced
from torch import nn
from torch.utils.hooks import RemovableHandle
from typing_extensions import Unpack

from ignite_meters.diagnosis.row_meter import RowMeter
from ignite_meters.distributed.world import has_peers
from ignite_meters.states.accumulator import View
from ignite_meters.states.per_rank import ByRank
from ignite_meters.states.saved import Commit, Saved, dump_table
from ignite_meters.timing.position import Listener, Position
from ignite_meters.timing.timeline import DATA, FORWARD
from ignite_meters.timing.timer import Timer
from ignite_meters.torch_internals import is_compiling, uncompiled
from ignite_meters.tree.options import TimeOptions


class _Hook:
    """Calls back, except in compiled code and in copies of the model, such as a saved one or a moving average."""

    def __init__(self, callback: Callable[[], None] | None = None) -> None:
        self._callback = callback

    def __call__(self, *_: object) -> None:
        if not is_compiling() and self._callback is not None:
            self._callback()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()


class ForwardHooks(Listener):
    """Keeps hooks on the model for as long as a run lasts. A forward pass outside the step is not marked."""

    def __init__(self, model: nn.Module, timer: Timer) -> None:
        # DDP's own forward waits for the other ranks, so the module inside it is the one to time.
        inner = uncompiled(model)
        self._model = inner.module if isinstance(inner, nn.parallel.DistributedDataParallel) else model
        self._timer, self.when_alone = timer, True
        self._handles: list[RemovableHandle] = []

    def _mark(self, begins: bool) -> None:
        self._timer.timeline.nest(FORWARD, begins)

    def run_started(self, position: Position) -> None:
        self.run_left(position)
        if self.when_alone or has_peers():
            with contextlib.suppress(RuntimeError):  # TorchScript modules take no hooks.
                self._handles.append(self._model.register_forward_pre_hook(_Hook(partial(self._mark, True))))
                self._handles.append(self._model.register_forward_hook(_Hook(partial(self._mark, False))))

    def run_left(self, position: Position) -> None:
        while self._handles:
            self._handles.pop().remove()


_STEPS_KEPT = 200
_FEWEST_STEPS = 5
# A rank is named when its excess is both worth having and too large to be noise.
_LEAST_SHARE_OF_STEP = 0.1
_LEAST_SECONDS = 0.001
_STANDARD_ERRORS = 4


class RankWork(NamedTuple):
    """One rank's mean seconds per recent step."""

    steps: float
    data: float
    forward: float
    step: float
    variance: float  # Of its own work.

    @property
    def own(self) -> float:
        return self.data + self.forward


def rank_work(rows: ByRank) -> dict[int, RankWork]:
    return {rank: RankWork(*row) for rank, row in rows.items()}


def find_straggler(work: Mapping[int, RankWork]) -> tuple[int, float]:
    """Give the rank whose own work clearly exceeds the median of the others', and by how much. Else give -1 and 0."""
    work = {rank: each for rank, each in work.items() if each.steps >= _FEWEST_STEPS}
    if len(work) < 2:
        return -1, 0.0
    rank = max(work, key=lambda rank: work[rank].own)
    slow, others = work[rank], [each for other, each in work.items() if other != rank]
    excess = slow.own - statistics.median(each.own for each in others)
    noise = math.sqrt(slow.variance / slow.steps + statistics.median(each.variance / each.steps for each in others))
    is_clear = excess > max(_LEAST_SHARE_OF_STEP * slow.step, _LEAST_SECONDS, _STANDARD_ERRORS * noise)
    return (rank, excess) if is_clear else (-1, 0.0)


class Stragglers(RowMeter):
    """Names the slow rank, which step times cannot: under DDP all ranks' steps take as long as the slowest one's.

    It compares work that holds no collective, the data wait and the model's forward pass, over the last 200 steps.
    It publishes ``straggler/rank``, which is -1 when no rank is clearly slowest, and ``straggler/excess``, that
    rank's extra seconds per step. It resets each run.

    Examples:
        >>> from ignite.engine import Engine
        >>> trainer = Engine(lambda engine, batch: None)
        >>> Stragglers().attach(trainer, every="auto")
        >>> trainer.run(range(10)).metrics
        {'straggler/rank': -1, 'straggler/excess': 0.0}

    Args:
        model: The model, wrapped in DDP or not. It has hooks only while the engine runs. Without it, only the data
            wait is compared.
        warmup: Leave out this many first steps in this process.
        **options: Those of ``Meter``, and ``clock``. With the default clock it uses CUDA events once CUDA is in use.
    """

    stats = ("rank", "excess")
    _prefix = "straggler"

    def __init__(self, model: nn.Module | None = None, *, warmup: int = 0, **options: Unpack[TimeOptions]) -> None:
        if model is not None and not isinstance(model, nn.Module):
            raise TypeError(f"Stragglers: model must be a torch.nn.Module or None, but got {type(model).__name__}.")
        self._has_model = model is not None
        super().__init__(warmup, **options)
        if model is not None:
            self._node.listeners.append(ForwardHooks(model, self._step_timer))

    @reinit__is_reduced
    def reset(self) -> None:
        """Forget all that was measured."""
        self._node.reset()
        # Each step's own work, data wait and whole time.
        self._recent: deque[tuple[float, ...]] = deque(maxlen=_STEPS_KEPT)

    def step_ended(self, position: Position, seconds: float) -> None:
        if self._step_timer.is_warm:
            step = self._step_timer.account.step
            data, forward = step[DATA], step[FORWARD] if self._has_model else 0.0
            self._recent.append((data + forward, data, sum(step.values())))

    def _row(self) -> list[float] | None:
        if not self._recent:
            return None
        # Rare stalls, such as starting the loader, would hide a steady difference, so the slowest 5% are left out.
        count = len(self._recent)
        kept = max(1, count - math.ceil(count / 20))
        usual = sorted(self._recent)[:kept]
        own, data = (sum(column) / kept for column in islice(zip(*usual, strict=True), 2))
        step = sum(sorted(whole for _, _, whole in self._recent)[:kept]) / kept
        variance = sum((each - own) ** 2 for each, _, _ in usual) / kept
        return [count, data, max(0.0, own - data), step, variance]

    def _summarize(self, rows: ByRank, parts: Mapping[str, View]) -> Mapping[str, Any]:
        rank, excess = find_straggler(rank_work(rows))
        return {"rank": rank, "excess": excess, "rows": rows}

    def _dump_notes(self) -> dict[str, Any]:
        return {"recent": dump_table(self._recent, 3)}

    def _stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        recent = notes.table("recent", 3)
        # The ranks of a run with another number of them are other workers.
        return lambda: self._recent.extend(map(tuple, recent if same_ranks else []))
