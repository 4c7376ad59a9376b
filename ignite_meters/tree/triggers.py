"""The points of a run at which something can be due."""

from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import Any, NamedTuple


class Moment(Enum):
    """The points that every run has."""

    RUN_START = auto()
    EPOCH_START = auto()
    STEP_END = auto()
    EPOCH_END = auto()
    RUN_END = auto()


class Trigger(NamedTuple):
    """A moment, or only some of its occurrences."""

    moment: Hashable
    """A ``Moment``, or an event that only the adapter understands."""
    name: str
    filter: Callable[[Any], bool] | None = None
    """The adapter applies it."""

    def is_every(self, moment: Moment) -> bool:
        return self.moment is moment and self.filter is None

    def __str__(self) -> str:
        return self.name + ("" if self.filter is None else "(filtered)")
