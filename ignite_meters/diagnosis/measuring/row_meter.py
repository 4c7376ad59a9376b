"""The base of meters whose stats come from comparing the ranks."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from typing_extensions import Unpack

from ignite_meters.meters.time_meter import TimeMeter
from ignite_meters.states.saved import Commit, Saved
from ignite_meters.timing.step_timer import StepTimer
from ignite_meters.tree.formatting import join
from ignite_meters.tree.leaf import Composite
from ignite_meters.tree.node import Face, Node
from ignite_meters.tree.options import Period, Spec, Stat, TimeOptions, check_whole


class RowMeter(TimeMeter):
    """A ``TimeMeter`` that keeps plain Python numbers in place of ``fields``.

    Before each read it sums them up in one ``_row``, and ``_summarize`` works its stats out from all ranks' rows.
    """

    period: Period = "run"
    _row: Callable[..., list[float] | None]
    _summarize: Callable[..., Mapping[str, Any]]
    _prefix: ClassVar[str] = ""
    _timer_class: ClassVar[type[Any]] = StepTimer

    def __init__(self, warmup: int, **options: Unpack[TimeOptions]) -> None:
        self._warmup = check_whole(type(self).__name__, "warmup", warmup, least=0)
        super().__init__(None, **options)

    def _new_node(self, spec: Spec, face: Face, **parts: Any) -> Node:
        node, spec.fed_by = Composite(spec, face, parts, "ranks", self._row, self._summarize), None
        self._step_timer: StepTimer = self._timer_class(self, self._clock, self._warmup)
        vars(node).update(listeners=[self._step_timer], dump_notes=self._dump_notes, stage_notes=self._stage_notes)
        return node

    def _default_stat(self) -> Stat:
        return self.stats if len(self.stats) > 1 else self.stats[0]

    def _default_name(self) -> str:
        if len(self.stats) == 1:
            return super()._default_name()
        return join(self._prefix, stat) if isinstance(stat := self._node.spec.stat, str) else self._prefix

    def _dump_notes(self) -> dict[str, Any]:
        return {}

    def _stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        return lambda: None

    def update(self, value: Any = None, weight: Any = 1) -> None:
        """Refuse a value: this meter measures its engine by itself."""
        if value is not None:
            raise TypeError(f"{self._node.label}: takes no values, but got {value!r}. Call attach(trainer) instead.")
