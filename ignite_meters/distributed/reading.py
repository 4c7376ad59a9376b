"""Reads many meters at once: one copy from the device, and one all-reduce."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from ignite_meters.distributed.channel import Channel
from ignite_meters.distributed.layout import Address
from ignite_meters.distributed.transport import Operation, current_transport
from ignite_meters.distributed.world import rank_and_size
from ignite_meters.states.accumulator import Accumulator, View, settle
from ignite_meters.states.state import Pool, Share

Sync: TypeAlias = bool | tuple[int, ...]
Views: TypeAlias = Sequence[View]  # One for each query, in their order.

_SIGNALS = Address((), "signals")


class Query(NamedTuple):
    address: Address
    accumulator: Accumulator[Any]
    stats: tuple[str, ...]
    last: int | None
    sync: Sync


class Source(Protocol):
    """Meters that are read together. ``adopt`` may add an empty stand-in for one that only other ranks have."""

    queries: list[Query]

    def adopt(self, path: tuple[str, ...]) -> None: ...


def read_merged(
    source: Source, channel: Channel, operation: Operation, signals: Share | None = None
) -> tuple[Views, Pool]:
    """Merge the source's meters over the ranks. The ``signals`` ride in the same message, and come back pooled."""
    transport = current_transport()

    def shares() -> dict[Address, Share]:
        settle(query.accumulator for query in source.queries)
        mine = {_SIGNALS: signals or Share({})}
        for address, accumulator, stats, last, sync in source.queries:
            if sync is not False:
                mine[address] = accumulator.share(stats, last) if sync is True or transport.rank in sync else Share({})
        return mine

    layout, total = channel.exchange(transport, operation, shares, source.adopt)
    views, unpack = [], layout.unpacker(total)
    for address, accumulator, _, last, sync in source.queries:
        if sync is False:
            view = accumulator.view(last)
        else:
            view = accumulator.merged(unpack(address, transport.size if sync is True else len(sync)))
        if view.negative or view.nonfinite:
            accumulator.raise_deferred(view)
        views.append(view)
    return views, unpack(_SIGNALS, transport.size)


def require_known_ranks(queries: Iterable[Query]) -> None:
    size = rank_and_size()[1]
    for query in queries:
        if not isinstance(query.sync, bool) and query.sync[-1] >= size:
            raise ValueError(
                f"{query.accumulator.owner.label}: sync={list(query.sync)} names rank {query.sync[-1]}, but the "
                f"world size is {size}. List only ranks that exist."
            )
