"""Where the time of a step goes."""

import statistics
from collections import deque
from collections.abc import Mapping
from typing import Any

from ignite.metrics.metric import reinit__is_reduced
from typing_extensions import Unpack

from ignite_meters.diagnosis.judging.rank_time import CAUSES, SLOWEST_KEPT, SlowStep, rank_times, shares_of, undisturbed
from ignite_meters.diagnosis.measuring.row_meter import RowMeter
from ignite_meters.distributed.world import has_peers
from ignite_meters.states.accumulator import View
from ignite_meters.states.per_rank import ByRank
from ignite_meters.states.saved import Commit, Saved, dump_table
from ignite_meters.states.sketch import Sketch
from ignite_meters.timing import sections
from ignite_meters.timing.position import Position
from ignite_meters.timing.sections import AFTER_STEP, BETWEEN_EPOCHS, METERS, PAUSED, WAITING, Section
from ignite_meters.timing.step_timer import Account
from ignite_meters.tree.leaf import Leaf
from ignite_meters.tree.node import Face, Node
from ignite_meters.tree.options import Spec, TimeOptions

_PERCENTILES = ("p50", "p99")
_CAUSE_OF = {
    **dict.fromkeys((sections.LOADER_START, sections.DATA), 0),
    **dict.fromkeys(sections.IN_STEP, 1),
    **dict.fromkeys((sections.BEFORE_STEP, AFTER_STEP, BETWEEN_EPOCHS), 2),
}
_OURS = (METERS, WAITING)
_RECENT_STEPS, _RECENT_SECONDS = 32, 2.0


class StepTime(RowMeter):
    """Seconds per whole iteration, and the shares of the run that wait for data, compute, and run handlers.

    It publishes ``step/p50``, ``step/p99``, ``share/data``, ``share/compute`` and ``share/handlers``, and resets each
    run. Starting the loader is data wait. Handlers between epochs count in the shares but in no step. The shares add
    up to 1. Excluded time, the meters' own and their waiting for other ranks are outside them.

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
        self._slowest = [SlowStep(0.0, 0.0, 0.0)] * SLOWEST_KEPT
        self._latest: deque[float] = deque(maxlen=_RECENT_STEPS)

    def step_ended(self, position: Position, seconds: float) -> None:
        if not self._step_timer.is_warm:
            return
        step = self._step_timer.account.step  # Empty if the step was too ordinary to be booked at once.
        whole, own = 0.0 if step else seconds, 0.0
        for (stage, label), spent in step.items():
            if stage != PAUSED and stage != BETWEEN_EPOCHS:
                whole, own = whole + spent, own if label in _OURS else own + spent
        self._whole_steps.accumulator.record(whole)
        self._latest.append(whole)
        self._steps += 1
        if own > self._slowest[-1].seconds:
            by_stage = dict.fromkeys(_CAUSE_OF.keys() - {BETWEEN_EPOCHS}, 0.0)
            for (stage, label), spent in step.items():
                if stage in by_stage and label not in _OURS:
                    by_stage[sections.STEP if stage in sections.IN_STEP else stage] += spent
            worst = max(sorted(by_stage), key=by_stage.__getitem__)
            slow = SlowStep(own, position.iteration - (worst == AFTER_STEP), _CAUSE_OF[worst])
            self._slowest = sorted([*self._slowest, slow], reverse=True)[:SLOWEST_KEPT]
        self._step_timer.notable = self._slowest[-1].seconds

    def _recent_step(self) -> float:
        """Give the median of the newest steps, of which a sudden slowdown soon fills the few seconds."""
        newest, seconds = [], 0.0
        for step in reversed(self._latest):
            newest.append(step)
            if (seconds := seconds + step) >= _RECENT_SECONDS:
                break
        return statistics.median_high(newest) if newest else 0.0

    def _row(self) -> list[float] | None:
        if not self._steps:
            return None
        self._step_timer.settle()
        account, by_cause, reporting, excluded = self._step_timer.account, [0.0] * len(CAUSES), 0.0, 0.0
        for (stage, label), seconds in account.totals.items():
            if stage == PAUSED:
                excluded += seconds
            elif stage in _CAUSE_OF and label in _OURS:
                reporting += seconds
            elif stage in _CAUSE_OF:
                by_cause[_CAUSE_OF[stage]] += seconds
        # This rank's own percentiles are only used where the pooled ones hold other ranks' waits for it.
        is_needed = account.pauses and has_peers()
        own: list[Any] = [(is_needed and self._whole_steps.accumulator.stat(name)) or 0.0 for name in _PERCENTILES]
        slowest = [number for step in self._slowest for number in step]
        return [self._steps, *by_cause, reporting, excluded, account.pauses, *own, self._recent_step(), *slowest]

    def _summarize(self, rows: ByRank, parts: Mapping[str, View]) -> Mapping[str, Any]:
        times = rank_times(rows)
        counted = undisturbed(times)
        if len(counted) == len(times):
            p50, p99 = map(parts["steps"].stat, _PERCENTILES)
        else:
            p50, p99 = max(each.p50 for each in counted), max(each.p99 for each in counted)
        shares = {f"share/{cause}": share for cause, share in shares_of(counted).items()}
        recent = max(each.recent for each in counted) or p50
        return {"step/p50": p50, "step/p99": p99, **shares, "recent": recent, "rows": rows}

    def _dump_notes(self) -> dict[str, Any]:
        account = self._step_timer.present_account()
        return {
            "steps": self._steps,
            "pauses": account.pauses,
            "seconds": [[*section, seconds] for section, seconds in sorted(account.totals.items())],
            "open_step": [[*section, seconds] for section, seconds in sorted(account.step.items())],
            "slowest": dump_table(self._slowest, 3),
        }

    def _stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        steps, slowest = notes.count("steps"), [SlowStep(*row) for row in notes.table("slowest", 3, SLOWEST_KEPT)]
        notes.require(all(each.cause in range(len(CAUSES)) for each in slowest), "a slow step has no known cause")
        account = Account()
        account.totals.update(_sections_in(notes, "seconds", {sections.WARM_UP, *sections.OUTSIDE}))
        account.step.update(_sections_in(notes, "open_step", set()))
        account.pauses = notes.count("pauses")

        def commit() -> None:
            self._steps, self._slowest, self._step_timer.account = steps, slowest, account

        return commit


def _sections_in(notes: Saved, key: str, more_stages: set[str]) -> dict[Section, float]:
    rows = notes.take(key, list)
    for row in rows:
        is_whole = isinstance(row, list) and list(map(type, row)) == [str, str, float]
        notes.require(
            is_whole and row[0] in {*_CAUSE_OF, PAUSED, *more_stages}, f"{key!r} has a row that is no section"
        )
    return {(stage, label): seconds for stage, label, seconds in rows}
