"""The base of meters whose stats come from comparing the ranks."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ignite_meters.meters.time_meter import TimeMeter
from ignite_meters.states.per_rank import ByRank
from ignite_meters.states.saved import Commit, Saved
from ignite_meters.states.view import View
from ignite_meters.timing.step_timer import StepTimer
from ignite_meters.tree.composite import Composite, PerRankNode
from ignite_meters.tree.leaf import Leaf
from ignite_meters.tree.node import Face, Node
from ignite_meters.tree.options import Feeding, Period, Spec, Stat


class _Methods(NamedTuple):
    row: Callable[[], list[float] | None]
    summarize: Callable[[ByRank, Mapping[str, View]], Mapping[str, Any]]
    dump: Callable[[], dict[str, Any]]
    stage: Callable[[Saved, bool], Commit]


class _RowNode(Composite):
    def __init__(
        self, spec: Spec, face: Face, parts: Mapping[str, Leaf[Any]], timer: StepTimer | None, methods: _Methods
    ) -> None:
        self._rows, self._timer, self._methods = PerRankNode(), timer, methods
        super().__init__(spec, face, {**parts, "ranks": self._rows})
        self.listeners += [timer] if timer else []

    def flush(self) -> None:
        if self._timer is None:
            self._rows.post(self._methods.row())
            return
        with self._timer.timeline.lock:  # So that no step arrives in the middle of the row.
            self._rows.post(self._methods.row())

    def summarize(self, parts: Mapping[str, View]) -> Mapping[str, Any]:
        rows: Any = parts["ranks"].stat("rows")
        return self._methods.summarize(rows, parts) if rows else {}

    def dump_notes(self) -> dict[str, Any]:
        return self._methods.dump()

    def stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        return self._methods.stage(notes, same_ranks)


class RowMeter(TimeMeter):
    """A ``TimeMeter`` that keeps plain Python numbers in place of ``fields``.

    Before each read it sums them up in one row, and its stats are worked out from all ranks' rows.
    """

    period: Period = "run"

    def _new_node(self, spec: Spec, face: Face) -> Node:
        spec.feeding = Feeding.NOTHING
        methods = _Methods(self._row, self._summarize, self._dump_notes, self._stage_notes)
        return _RowNode(spec, face, self._new_parts(), self._new_timer(), methods)

    def _new_timer(self) -> StepTimer | None:
        return None

    def _new_parts(self) -> Mapping[str, Leaf[Any]]:
        """Give any nodes that are merged beside the rows."""
        return {}

    def _default_stat(self) -> Stat:
        return self.stats if len(self.stats) > 1 else self.stats[0]

    def _row(self) -> list[float] | None:
        raise NotImplementedError

    def _summarize(self, rows: ByRank, parts: Mapping[str, View]) -> Mapping[str, Any]:
        """Give the stats that are defined. At least one rank has a row."""
        raise NotImplementedError

    def _dump_notes(self) -> dict[str, Any]:
        return {}

    def _stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        return lambda: None

    def update(self, value: Any = None, weight: Any = 1) -> None:
        """Refuse a value: this meter measures its engine by itself."""
        if value is not None:
            raise TypeError(f"{self._node.label}: takes no values, but got {value!r}. Call attach(trainer) instead.")
