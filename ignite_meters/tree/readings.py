"""The values of a collection at one read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ignite_meters.distributed.reading import Views
from ignite_meters.tree import formatting
from ignite_meters.tree.keys import by_key
from ignite_meters.tree.node import Edge, Node
from ignite_meters.tree.options import Stat, has_stat, names_in
from ignite_meters.tree.reading import Request, read_of
from ignite_meters.tree.stat_reads import NamedReads, Read

Derive: TypeAlias = Callable[[Mapping[str, Any]], Any]


class Derived(NamedTuple):
    """A function of a collection's other values."""

    name: str
    function: Derive
    priority: float


def stat_for_member(member: Node, stat: Stat | None) -> Stat | None:
    """Give the part of a collection's ``stat`` that a member has, which is empty if it has none of it."""
    if stat is None or not member.spec.stats:
        return stat
    known = tuple(name for name in names_in(stat) if has_stat(member.spec.stats, name))
    return stat if known == names_in(stat) else known


class _Display(NamedTuple):
    """How to show a collection's values."""

    label: str
    ndigits: int | None
    shown: list[str]
    derived: set[str]
    is_as_read: bool
    """Whether nothing is hidden or derived."""
    rounded: set[str]
    formats: dict[str, tuple[str, tuple[str, ...]]]
    """Each member's ``fmt``, and the stats in it."""


class MembersReader:
    """Reads a collection's entries, which it is given in their order."""

    def __init__(self, collection: Node, entries: Sequence[Edge | Derived], request: Request) -> None:
        self._derived = {entry.name: entry.function for entry in entries if isinstance(entry, Derived)}
        shown = [entry.name for entry in entries if not entry.name.startswith("_")]
        is_as_read = len(shown) == len(entries) and not self._derived
        self._display = _Display(collection.label, collection.ndigits, shown, set(self._derived), is_as_read, set(), {})
        self._reads: list[tuple[str, Read]] = []
        self._field_reads: list[tuple[str, Read]] = []
        for edge in entries:
            if isinstance(edge, Edge) and (stat := stat_for_member(edge.child, request.stat)) != ():
                self._add(edge.name, edge.child, request.below(edge.name)._replace(stat=stat, is_keyed=True))
        self._named_reads = NamedReads(self._reads)

    def _add(self, name: str, member: Node, request: Request) -> None:
        self._reads.append((name, read_of(member, request)))
        if member.ndigits is not None:
            self._display.rounded.add(name)
        spec = member.spec
        if spec.fmt is not None and spec.stats and request.stat is None:
            self._display.formats[name] = spec.fmt, spec.fmt_stats
            self._field_reads.append((name, member.reader(request._replace(stat=spec.fmt_stats or None))))

    def read(self, views: Views) -> "Readings":
        values: dict[str, Any] = {}
        others: dict[int, Any] = {}
        self._named_reads.read_into(values, views, others.__setitem__)
        readings = Readings(self._display, values)
        if others or self._field_reads or self._derived:
            for position, result in others.items():
                readings.keep(self._reads[position][0], result)
            readings.fields = {name: read(views) for name, read in self._field_reads}
            readings.derive_all(self._derived)
        return readings


class _Needed(dict[str, Any]):
    """Values for a derived function, which tell a missing value from a KeyError of the function's own."""

    def __missing__(self, key: str) -> Any:
        raise _AbsentError(key)


class _AbsentError(KeyError):
    pass


class Readings:
    """Every value by its key, hidden ones included. They stay as they are when the members change."""

    __slots__ = ("_by_entry", "_display", "fields", "values")
    fields: dict[str, Any]
    """For each member with a ``fmt``, the stats that it shows."""

    def __init__(self, display: _Display, values: dict[str, Any]) -> None:
        self._display, self.values = display, values
        # An entry that is not here is one number under its own name.
        self._by_entry: dict[str, dict[str, Any]] = {}

    def keep(self, name: str, result: Any) -> None:
        own = self._by_entry[name] = by_key(name, result)
        if clashes := own.keys() & self.values.keys():
            raise ValueError(f"{self._display.label}: two entries both give the key {min(clashes)!r}. Rename {name!r}.")
        self.values.update(own)

    def derive_all(self, waiting: Mapping[str, Derive]) -> None:
        self.values = _Needed(self.values)
        # One derived value may need another, whatever their order.
        while done := [name for name, function in waiting.items() if self._derive(name, function)]:
            waiting = {name: function for name, function in waiting.items() if name not in done}

    def _derive(self, name: str, function: Derive) -> bool:
        """Add a derived value, and say whether there is one."""
        try:
            result = function(self.values)
        except _AbsentError:
            result = None
        except Exception as error:
            raise ValueError(
                f"{self._display.label}: the function for {name!r} raised {type(error).__name__}: {error}. It was "
                f"given {list(self.values)}. Fix it, or return None from it while there is no value."
            ) from error
        self.keep(name, result)
        return result is not None

    def forget(self, name: str) -> None:
        self._by_entry[name] = {}

    def _shown(self) -> list[tuple[str, dict[str, Any]]]:
        by_entry, values = self._by_entry, self.values
        names = [name for name in self._display.shown if name in by_entry or name in values]
        return [(name, by_entry[name] if name in by_entry else {name: values[name]}) for name in names]

    def visible(self) -> dict[str, Any]:
        display = self._display
        if display.is_as_read and not self._by_entry:
            return self.values.copy()
        return self._visible_in_order(display.derived, display.ndigits)

    def _visible_in_order(self, derived: set[str], ndigits: int | None) -> dict[str, Any]:
        return {
            key: formatting.rounded(value, ndigits) if name in derived and isinstance(value, float) else value
            for name, values in self._shown()
            for key, value in values.items()
        }

    def format(self, extras: Mapping[str, Any], delimiter: str) -> str:
        display = self._display
        texts = [(key, formatting.render(value)) for key, value in extras.items()]
        for name, values in self._shown():
            if values and name in display.formats:
                (fmt, stats), fields = display.formats[name], self.fields[name]
                texts.append((name, formatting.fill(fmt, {stat: fields and fields.get(stat) for stat in stats})))
            else:
                texts += [(key, formatting.show(value, name in display.rounded)) for key, value in values.items()]
        return delimiter.join(f"{key}: {text}" for key, text in texts)
