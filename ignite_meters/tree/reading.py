"""Reading trees: all decisions are taken once, and what is left for each read is a function of some views."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ignite_meters.distributed.layout import Address
from ignite_meters.distributed.reading import Query, Sync, Views
from ignite_meters.states.accumulator import Accumulator, settle
from ignite_meters.states.view import View
from ignite_meters.timing.timeline import Timeline
from ignite_meters.tree.node import Node, timers_of, walk
from ignite_meters.tree.options import PERCENTILES, Stat
from ignite_meters.tree.stat_reads import Read

if TYPE_CHECKING:
    from ignite_meters.tree.leaf import Leaf

Path: TypeAlias = tuple[str, ...]

lent_views: ContextVar[Mapping[Accumulator[Any], View] | None] = ContextVar("lent_views", default=None)


@contextmanager
def lending(views: Mapping[Accumulator[Any], View]) -> Iterator[None]:
    """Let the ``compute`` calls of this thread use views that are merged already, instead of communicating."""
    token = lent_views.set(views)
    try:
        yield
    finally:
        lent_views.reset(token)


class Occasion(Enum):
    """Why something is read, which says what the read may leave behind."""

    PEEK = auto()
    """``local``, ``str`` and the like, which leave nothing."""
    COMPUTE = auto()
    LOCAL_REPORT = auto()
    MERGED_REPORT = auto()


class Request(NamedTuple):
    """What is wanted of a node. ``stat``, ``last`` and ``sync`` override the node's own."""

    occasion: Occasion
    stat: Stat | None = None
    last: int | None = None
    sync: Sync | None = None
    is_keyed: bool = False
    """Whether the result goes under keys, as in ``state.metrics``, and not to a caller or a formula."""
    path: Path = ()
    asked: Any = None
    """The reader's: for each path and leaf, the index of its view and the stats that it must have."""
    lent: dict[Accumulator[Any], int] | None = None
    """Set below a subclass's ``compute``, which may ask for any stat: collects the views to lend it."""

    def below(self, name: str) -> Request:
        return self._replace(path=(*self.path, name))

    def ask(self, leaf: Leaf[Any], stats: Sequence[str]) -> int:
        """Ask for a view of a leaf that has these stats, and give its index."""
        index, wanted = self.asked.setdefault((self.path, leaf), (len(self.asked), {}))
        wanted.update(dict.fromkeys(stats))
        if self.lent is not None:
            wanted.update(dict.fromkeys("median" if name == PERCENTILES else name for name in leaf.spec.stats))
            self.lent[leaf.accumulator] = index
        return int(index)


def read_of(node: Node, request: Request) -> Read:
    """Give the node's reader or, if a user's subclass overrides ``compute``, one that calls that."""
    face = node.face
    if face is None or request.stat is not None or not face.overrides("compute"):
        return node.reader(request)
    lent: dict[Accumulator[Any], int] = {}
    read_plainly = node.reader(request._replace(lent=lent))
    if request.lent is not None:
        request.lent.update(lent)
    is_report = request.occasion in (Occasion.LOCAL_REPORT, Occasion.MERGED_REPORT)

    def read(views: Views) -> Any:
        if read_plainly(views) is None:
            if is_report:
                face.cache(None)
            return None
        with lending({accumulator: views[index] for accumulator, index in lent.items()}):
            return face.compute_afresh(keep_cache=is_report)

    return read


class Reader:
    """Reads some trees together: with one copy from the device and, through ``read_merged``, one all-reduce.

    Attributes:
        reads: A function for each root.
        queries: What they need, in the order of the views that they take.
    """

    def __init__(
        self,
        roots: Sequence[tuple[Path, Node]],
        request: Request,
        build: Callable[[Node, Request], Read] = read_of,
    ) -> None:
        self._roots, self._request, self._build = roots, request, build
        self._prepare()

    def _prepare(self) -> None:
        request = self._request._replace(asked={})
        self.reads = [self._build(node, request._replace(path=path)) for path, node in self._roots]
        self.queries = [_query(path, leaf, tuple(stats), request) for (path, leaf), (_, stats) in request.asked.items()]
        self._accumulators = [query.accumulator for query in self.queries]
        nodes = list(dict.fromkeys(node for _, root in self._roots for node in walk(root)))
        self._timelines = list(dict.fromkeys(timer.timeline for timer in timers_of(*nodes) if timer.timeline.defers))
        self._to_flush: list[Timeline | Node] = [
            *self._timelines,
            *(node for node in nodes if type(node).flush is not Node.flush),
        ]

    def wait_for_devices(self) -> None:
        for timeline in self._timelines:
            timeline.flush()
        settle(self._accumulators)

    def flush(self) -> None:
        """Bring the states up to date, but for what they hold on devices."""
        for each in self._to_flush:
            each.flush()

    def local_views(self, refuses_bad_input: bool = True) -> Views:
        """Flush, and give this rank's views."""
        for each in self._to_flush:
            each.flush()
        accumulators = self._accumulators
        for accumulator in accumulators:
            if not accumulator.is_clean:
                settle(accumulators)
                for flagged in accumulators if refuses_bad_input else ():
                    flagged.raise_deferred(flagged)
                break
        last = self._request.last
        return accumulators if last is None else [accumulator.view(last) for accumulator in accumulators]

    def adopt(self, path: Path) -> None:
        for root_path, node in self._roots:
            if path[: len(root_path)] == root_path:
                node.adopt(path[len(root_path) :])
        self._prepare()


def _query(path: Path, leaf: Leaf[Any], stats: tuple[str, ...], request: Request) -> Query:
    sync = leaf.sync if request.sync is None else request.sync
    # The description holds all that must be the same on the ranks, for their states to be merged.
    options = {
        "stat": "+".join(stats),
        "last": request.last,
        "sync": None if isinstance(sync, bool) else list(sync),
        "nonfinite": None if leaf.nonfinite == "propagate" else leaf.nonfinite,
    }
    chosen = ", ".join(f"{name}={value}" for name, value in options.items() if value is not None)
    address = Address(path, f"{leaf.spec.kind}{leaf.accumulator.state.settings()} ({chosen})")
    return Query(address, leaf.accumulator, stats, request.last, sync)
