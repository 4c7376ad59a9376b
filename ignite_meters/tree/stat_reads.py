"""The innermost part of a read, which runs for every meter on every step."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ignite_meters.distributed.reading import Views
from ignite_meters.states.values import to_result
from ignite_meters.tree.formatting import float_rounder, rounded

Read: TypeAlias = Callable[[Views], Any]
"""Gives a value, a dict of them, or None without data."""


class StatRead:
    """The ``Read`` of one stat of one view."""

    def __init__(self, index: int, stat: str, ndigits: int | None) -> None:
        self.index, self.stat, self.ndigits = index, stat, ndigits

    def __call__(self, views: Views) -> Any:
        value = views[self.index].stat(self.stat)
        return None if value is None else rounded(to_result(value), self.ndigits)


class NamedReads:
    """Some reads whose results go into a dict: those of an engine's meters, or of a collection's members."""

    def __init__(self, reads: Sequence[tuple[str, Read]]) -> None:
        self._rows: list[tuple[str, int, str | None, Callable[[float], float] | None, Read, int]] = []
        for position, (name, read) in enumerate(reads):
            if isinstance(read, StatRead) and read.stat != "nonfinite":
                self._rows.append((name, read.index, read.stat, float_rounder(read.ndigits), read, position))
            else:
                self._rows.append((name, 0, None, None, read, position))

    def read_into(self, values: dict[str, Any], views: Views, take_other: Callable[[int, Any], object]) -> None:
        """Store each plain number under its name. Any other result goes to ``take_other``, with its read's position."""
        for name, index, stat, round_it, read, position in self._rows:
            # What a StatRead does for a float, without the calls, which would double the cost of a report.
            if stat is not None and type(value := views[index].stat_of_state(stat)) is float:
                values[name] = value if round_it is None else round_it(value)
            else:
                take_other(position, read(views))
