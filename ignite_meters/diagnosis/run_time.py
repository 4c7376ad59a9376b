"""Measures all of a run's wall time on one rank, and puts it in the rank's row."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ignite.metrics.metric import reinit__is_reduced
from typing_extensions import Unpack

from ignite_meters.diagnosis.host import Host
from ignite_meters.diagnosis.memory_growth import Growth
from ignite_meters.diagnosis.parts import OVERLAPPING, TITLES, by_part, is_named, number_of
from ignite_meters.diagnosis.step_time import RankTime, StepTime
from ignite_meters.diagnosis.trend import Course, Trend
from ignite_meters.states.accumulator import View
from ignite_meters.states.per_rank import ByRank
from ignite_meters.states.saved import Commit, Saved
from ignite_meters.timing.position import Position
from ignite_meters.timing.sections import BEFORE_RUN, LOADER_START, WAITING, WARM_UP
from ignite_meters.tree.leaf import Composite
from ignite_meters.tree.options import TimeOptions

# Each rank sends its own seconds for this many handlers and sections. Of the others there is only the ranks' sum.
_NAMED_SENT = 4
_NO_TREND = [0.0] * len(Trend._fields)
_NO_GROWTH = [0.0] * len(Growth._fields)


class RankAccount(NamedTuple):
    """One rank's run as it was measured, before any waiting is told from work."""

    rank: int
    steps: float
    iteration: float
    wall: float
    loader_starts: float
    meetings: float
    shortest_meeting: float
    overlapping: dict[str, float]  # What collections, compiling and waits for a core have added after warm-up.
    recompiles: float
    parts: dict[str, float]
    trend: Trend | None
    growths: list[Growth | None]  # On the host, and on the device.

    @classmethod
    def of(cls, time: RankTime, named: Sequence[str]) -> "RankAccount":
        numbers, parts_by_number = iter(time.rest), {number_of(part): part for part in (*TITLES, *named)}

        def take(count: int) -> list[Any]:
            return [next(numbers) for _ in range(count)]

        head = take(5)
        overlapping, (recompiles,) = dict(zip(OVERLAPPING, take(3), strict=True)), take(1)
        parts = dict(zip(TITLES, take(len(TITLES)), strict=True))
        for number, seconds in (take(2) for _ in range(_NAMED_SENT)):
            parts.update({parts_by_number[number]: seconds} if seconds else {})
        number, since, is_sudden, *sizes = take(len(_NO_TREND))
        trend = Trend(parts_by_number.get(number, "step"), int(since), bool(is_sudden), *sizes) if since else None
        growths = [Growth(rate, int(since), held) if rate else None for rate, since, held in (take(3), take(3))]
        return cls._make((time.rank, time.steps, *head, overlapping, recompiles, parts, trend, growths))


class RunTime(StepTime):
    """The ``StepTime`` of ``monitor``, whose row also has the whole account."""

    _node: Composite

    def __init__(self, *, warmup: int, **options: Unpack[TimeOptions]) -> None:
        self.host: Any = None
        self.resets = 0
        self._parts_sent: dict[str, float] = {}
        super().__init__(warmup=warmup, **options)
        self.timer, self.host = self._step_timer, Host(self._step_timer)
        self.timer.on_meeting = self._ranks_met

    @reinit__is_reduced
    def reset(self) -> None:
        super().reset()
        self.resets += 1
        self.course, self._iteration, self._loader_starts = Course(), 0, 0.0
        self._meetings, self._shortest_meeting, self._waited = 0.0, math.inf, 0.0
        if self.host is not None:
            self.host.reset()

    def step_ended(self, position: Position, seconds: float) -> None:
        super().step_ended(position, seconds)
        timer, self._iteration = self.timer, position.iteration
        if timer.is_warm:
            self._loader_starts += (LOADER_START, "") in timer.account.step
        if timer.round is not None:
            self.course.add(position.iteration, timer.round.steps, timer.round.seconds)

    def _all_waiting(self) -> float:
        totals = self.timer.account.totals.items()
        return sum(
            seconds for (stage, label), seconds in totals if label == WAITING and stage not in (BEFORE_RUN, WARM_UP)
        )

    def _ranks_met(self) -> None:
        before, self._waited = self._waited, self._all_waiting()
        if self.timer.is_warm:
            self._meetings += 1
            self._shortest_meeting = min(self._shortest_meeting, self._waited - before)

    def _row(self) -> list[float] | None:
        if (row := super()._row()) is None:
            return None
        parts, host, trend = by_part(self.timer.account.totals), self.host, self.course.trend()
        named = sorted(((seconds, part) for part, seconds in parts.items() if is_named(part)), reverse=True)
        in_steps = host.in_steps.copy()
        overlapping = [sum(spent for (of, _), spent in in_steps.items() if of == kind) for kind in host.seconds]
        row += [self._iteration, sum(parts.values()), self._loader_starts, self._meetings]
        row += [self._shortest_meeting if self._meetings else 0.0, *overlapping, host.core_wait(), host.recompiles]
        row += [parts.get(part, 0.0) for part in TITLES]
        row += [
            number
            for seconds, part in [*named, *[(0.0, "")] * _NAMED_SENT][:_NAMED_SENT]
            for number in (number_of(part), seconds)
        ]
        row += _NO_TREND if trend is None else [number_of(trend.part), *trend[1:]]
        row += [number for growth in host.memory.growths() for number in growth or _NO_GROWTH]
        self._node.sums = {
            **{part: seconds for seconds, part in named},
            **{f"{kind} in {part}": seconds for (kind, part), seconds in in_steps.items() if part in parts},
            **host.seconds,
        }
        self._parts_sent = parts
        return row

    def _summarize(self, rows: ByRank, parts: Mapping[str, View]) -> Mapping[str, Any]:
        return {**super()._summarize(rows, parts), "sums": parts["ranks"].stat("sums"), "own": dict(self._parts_sent)}

    def present_parts(self) -> dict[str, float]:
        """Give this rank's account up to this instant."""
        return by_part(self.timer.present_account().totals)

    def _dump_notes(self) -> dict[str, Any]:
        return {**super()._dump_notes(), "loader_starts": self._loader_starts, "course": self.course.dump()}

    def _stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        commit_steps = super()._stage_notes(notes, same_ranks)
        course, loader_starts = Course.load(notes.section("course")), notes.count("loader_starts")

        def commit() -> None:
            commit_steps()
            # On another number of workers a step is another amount of work.
            self.course, self._loader_starts = course if same_ranks else Course(), loader_starts
            self._waited = self._all_waiting()

        return commit
