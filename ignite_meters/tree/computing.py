"""One read of one tree, outside any report."""

from collections.abc import Callable
from typing import Any

from ignite_meters.distributed.channel import Channel
from ignite_meters.distributed.reading import Views, read_merged, require_known_ranks
from ignite_meters.distributed.transport import Operation
from ignite_meters.distributed.world import has_peers
from ignite_meters.states.view import ZERO_WITHOUT_DATA
from ignite_meters.tree import formatting
from ignite_meters.tree.node import Node
from ignite_meters.tree.options import Stat, names_in
from ignite_meters.tree.reading import Occasion, Reader, Request, lent_views
from ignite_meters.tree.stat_reads import Read


def _own_reader(node: Node, request: Request) -> Read:
    return node.reader(request)  # An overriding compute() is the caller here, so it is not called.


def compute(node: Node, request: Request, channel: Callable[[], Channel]) -> Any:
    """Give the result, or None where there is none. It merges the ranks unless a report has just done so."""
    reader = Reader([((), node)], request, _own_reader)
    require_known_ranks(reader.queries)
    lent = lent_views.get() if request.sync is None and request.last is None else None
    if lent is not None and all(query.accumulator in lent for query in reader.queries):
        views: Views = [lent[query.accumulator] for query in reader.queries]
    elif (node.communicates if request.sync is None else request.sync) and has_peers():
        reader.flush()
        views, _ = read_merged(reader, channel(), Operation(node.label, "compute()", node.origin))
    else:
        views = reader.local_views()
    return _result(node, reader, views, request.stat or node.spec.stat)


def _result(node: Node, reader: Reader, views: Views, stat: Stat) -> Any:
    result = reader.reads[0](views)
    if result is not None or not all(view.is_empty for view in views):
        return result
    if not set(names_in(stat)) <= set(ZERO_WITHOUT_DATA):
        return None
    zero = formatting.rounded(0.0, node.ndigits)
    return zero if isinstance(stat, str) else dict.fromkeys(stat, zero)


def render(node: Node) -> str:
    """Give this rank's value as text. Bad input that waits for a read does not stop it."""
    spec = node.spec
    stats = names_in(spec.stat) if spec.fmt is None else spec.fmt_stats
    reader = Reader([((), node)], Request(Occasion.PEEK, stats or None, sync=False), _own_reader)
    zeros = dict.fromkeys(ZERO_WITHOUT_DATA, 0.0)
    values = reader.reads[0](reader.local_views(refuses_bad_input=False)) or zeros
    if spec.fmt is not None:
        return formatting.fill(spec.fmt, {stat: values.get(stat) for stat in stats})
    texts = {stat: formatting.show(values[stat], node.ndigits is not None) for stat in stats if stat in values}
    if isinstance(spec.stat, str) or not texts:
        return next(iter(texts.values()), formatting.NO_DATA)
    return ", ".join(f"{stat}: {text}" for stat, text in texts.items())
