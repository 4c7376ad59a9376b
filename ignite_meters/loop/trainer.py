"""What a loop needs from whatever runs the steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from ignite_meters.timing.position import Position
from ignite_meters.tree.selectors import Step
from ignite_meters.tree.triggers import Trigger

if TYPE_CHECKING:
    from ignite_meters.loop.plan import Plan


class Trainer(Protocol):
    """It calls the loop at each turn of a run, and answers these questions."""

    @property
    def is_running(self) -> bool: ...

    def position(self, epoch_start: int, in_epoch: bool) -> Position:
        """Add the run's counters to what the loop knows."""

    def first_epoch_start(self) -> int:
        """Give the iteration before the first of the epoch that a starting run begins or continues."""

    def step(self) -> Step:
        """Give what the latest step took and returned."""

    def metrics(self) -> dict[str, Any]:
        """Give the dict to publish in."""

    def passes(self, trigger: Trigger) -> bool:
        """Say whether this occurrence of the trigger's moment counts."""

    def make_room(self, plan: Plan) -> None:
        """Be ready to call at the moments that a plan of some newcomers needs."""

    def follow(self, plan: Plan | None) -> None:
        """Call what the plan needs from now on. With None, ask for the loop's plan before the next call."""
