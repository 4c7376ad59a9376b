"""Where the time of a step goes."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from ignite.metrics.metric import reinit__is_reduced
from typing_extensions import Unpack

from ignite_meters.diagnosis.row_meter import RowMeter
from ignite_meters.distributed.world import has_peers
from ignite_meters.states.accumulator import View
from ignite_meters.states.per_rank import ByRank, paused_most
from ignite_meters.states.saved import Commit, Saved, dump_table
from ignite_meters.states.sketch import Sketch
from ignite_meters.timing.position import Position
from ignite_meters.timing.step_timer import Account
from ignite_meters.timing.timeline import AFTER_STEP, BEFORE_STEP, BETWEEN_EPOCHS, DATA, FORWARD, STEP
from ignite_meters.tree.leaf import Leaf
from ignite_meters.tree.node import Face, Node
from ignite_meters.tree.options import Spec, TimeOptions

CAUSES = ("data", "compute", "handlers")
_SLOWEST_KEPT = 3
_PERCENTILES = ("p50", "p99")
# In the order of the columns in format version 1.
_IN_STEP = (DATA, STEP, FORWARD, BEFORE_STEP, AFTER_STEP)
_CAUSE_OF = dict(zip((*_IN_STEP, BETWEEN_EPOCHS), ("data", "compute", "compute", *["handlers"] * 3), strict=True))


class SlowStep(NamedTuple):
    """One of a rank's slowest steps. ``cause`` is the index, in ``CAUSES``, of what took most of it."""

    seconds: float
    iteration: float
    cause: float


class RankTime(NamedTuple):
    """One rank's seconds so far."""

    rank: int
    steps: float
    data: float
    compute: float
    handlers: float
    excluded: float
    pauses: float
    p50: float
    p99: float
    slowest: list[SlowStep]

    @property
    def total(self) -> float:
        return self.data + self.compute + self.handlers


def rank_times(rows: ByRank) -> list[RankTime]:
    times = []
    for rank, (steps, data, compute, handlers, excluded, pauses, p50, p99, *rest) in rows.items():
        slowest = [SlowStep(*rest[start : start + 3]) for start in range(0, len(rest), 3) if rest[start]]
        times.append(RankTime(rank, steps, data, compute, handlers, excluded, pauses, p50, p99, slowest))
    return times


def undisturbed(times: Sequence[RankTime]) -> list[RankTime]:
    """Leave out the ranks that waited, uncounted, through the others' pauses."""
    return paused_most(times, attrgetter("pauses"))


def without_waiting(times: Sequence[RankTime]) -> list[RankTime]:
    """Take the others' pauses out of the time of the ranks that waited through them."""
    corrected: list[RankTime] = []
    pace: Any = max(undisturbed(times), key=attrgetter("total"), default=None)
    for each in times:
        waited = max(0.0, min(pace.excluded - each.excluded, each.total - pace.total)) * (each.pauses < pace.pauses)
        # A rank waits in DDP's next step, or else in the next report.
        if each.compute - pace.compute >= each.handlers - pace.handlers:
            corrected.append(each._replace(compute=max(0.0, each.compute - waited)))
        else:
            corrected.append(each._replace(handlers=max(0.0, each.handlers - waited)))
    return corrected


def shares_of(times: Sequence[RankTime]) -> dict[str, float]:
    total = sum(each.total for each in times)
    return {cause: sum(getattr(each, cause) for each in times) / total for cause in CAUSES} if total > 0 else {}


class StepTime(RowMeter):
    """Seconds per whole iteration, and the shares of the run that wait for data, compute, and run handlers.

    It publishes ``step/p50``, ``step/p99``, ``share/data``, ``share/compute`` and ``share/handlers``, and resets each
    run. Starting the loader is data wait. Handlers between epochs count in the shares but in no step. The shares add
    up to 1, with excluded time outside them.

    Examples:
        >>> from ignite.engine import Engine
        >>> trainer = Engine(lambda engine, batch: None)
        >>> StepTime().attach(trainer, every="auto")
        >>> list(trainer.run(range(5)).metrics)
        ['step/p50', 'step/p99', 'share/data', 'share/compute', 'share/handlers']

    Args:
        warmup: Leave out this many first steps in this process.
        **options: Those of ``Meter``, and ``clock``. With the default clock it uses CUDA events once CUDA is in use.
    """

    stats = ("step/p50", "step/p99", "share/data", "share/compute", "share/handlers")

    def __init__(self, *, warmup: int = 0, **options: Unpack[TimeOptions]) -> None:
        super().__init__(warmup, **options)

    def _new_node(self, spec: Spec, face: Face, **parts: Any) -> Node:
        self._whole_steps = Leaf(Spec.of_part("Quantiles", _PERCENTILES), None, Sketch())
        return super()._new_node(spec, face, steps=self._whole_steps)

    @reinit__is_reduced
    def reset(self) -> None:
        """Forget all that was measured."""
        self._node.reset()
        self._steps = 0.0
        self._slowest = [SlowStep(0.0, 0.0, 0.0)] * _SLOWEST_KEPT

    def step_ended(self, position: Position, seconds: float) -> None:
        if not self._step_timer.is_warm:
            return
        step = self._step_timer.account.step
        total = float(sum(step.values()))
        self._whole_steps.accumulator.record(total)
        self._steps += 1
        if total > self._slowest[-1].seconds:
            worst = max(_IN_STEP, key=step.__getitem__)
            slow = SlowStep(total, position.iteration - (worst == AFTER_STEP), CAUSES.index(_CAUSE_OF[worst]))
            self._slowest = sorted([*self._slowest, slow], reverse=True)[:_SLOWEST_KEPT]

    def _row(self) -> list[float] | None:
        if not self._steps:
            return None
        account, by_cause = self._step_timer.account, dict.fromkeys(CAUSES, 0.0)
        for section, seconds in account.totals.items():
            by_cause[_CAUSE_OF[section]] += seconds
        # This rank's own percentiles are only used where the pooled ones hold other ranks' waits for it.
        is_needed = account.pauses and has_peers()
        own: list[Any] = [(is_needed and self._whole_steps.accumulator.stat(name)) or 0.0 for name in _PERCENTILES]
        slowest = [number for step in self._slowest for number in step]
        return [self._steps, *by_cause.values(), account.paused, account.pauses, *own, *slowest]

    def _summarize(self, rows: ByRank, parts: Mapping[str, View]) -> Mapping[str, Any]:
        times = rank_times(rows)
        counted = undisturbed(times)
        if len(counted) == len(times):
            p50, p99 = map(parts["steps"].stat, _PERCENTILES)
        else:
            p50, p99 = max(each.p50 for each in counted), max(each.p99 for each in counted)
        shares = {f"share/{cause}": share for cause, share in shares_of(counted).items()}
        return {"step/p50": p50, "step/p99": p99, **shares, "rows": rows}

    def _dump_notes(self) -> dict[str, Any]:
        account = self._step_timer.present_account()
        return {
            "steps": self._steps,
            "pauses": account.pauses,
            "seconds": dump_table([[*map(account.totals.__getitem__, _CAUSE_OF), account.paused]], len(_CAUSE_OF) + 1),
            "open_step": dump_table([[account.step[section] for section in _IN_STEP]], len(_IN_STEP)),
            "slowest": dump_table(self._slowest, 3),
        }

    def _stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        steps, slowest = notes.count("steps"), [SlowStep(*row) for row in notes.table("slowest", 3, _SLOWEST_KEPT)]
        notes.require(all(each.cause in range(len(CAUSES)) for each in slowest), "a slow step has no known cause")
        *totals, paused = notes.table("seconds", len(_CAUSE_OF) + 1, rows=1)[0]
        step = notes.table("open_step", len(_IN_STEP), rows=1)[0]
        account = Account()
        account.totals.update(zip(_CAUSE_OF, totals, strict=True))
        account.step.update(zip(_IN_STEP, step, strict=True))
        account.paused, account.pauses = paused, notes.count("pauses")

        def commit() -> None:
            self._steps, self._slowest, self._step_timer.account = steps, slowest, account

        return commit
