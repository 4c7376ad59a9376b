"""Reads attachments together, and writes their values into the trainer's metrics."""

from collections.abc import Iterable, Sequence
from typing import Any

from ignite_meters.distributed.reading import Views, require_known_ranks
from ignite_meters.loop.schedule import Attachment
from ignite_meters.loop.sinks import Sink
from ignite_meters.tree.collection import CollectionNode
from ignite_meters.tree.keys import by_key
from ignite_meters.tree.node import walk
from ignite_meters.tree.reading import Occasion, Read, Reader, Request

Outlet = tuple[str, Read, Attachment]


def _reader_of(attachments: Sequence[Attachment], occasion: Occasion) -> Reader:
    return Reader([((each.name or "",), each.node) for each in attachments], Request(occasion, is_keyed=True))


def publish(outlets: Iterable[Outlet], views: Views, metrics: dict[str, Any]) -> None:
    for name, read, attachment in outlets:
        result = read(views)
        if type(result) is float:
            metrics[name] = result
            continue
        values = by_key(name, result)
        if values.keys() != attachment.published or not values:
            for key in (attachment.published | {name}) - values.keys():
                metrics.pop(key, None)
            attachment.published = set(values)
        metrics.update(values)


class Publisher:
    """Attachments that are due together.

    Attributes:
        reader: Reads this rank's values, when there is nobody to merge them with.
    """

    def __init__(self, attachments: Sequence[Attachment]) -> None:
        self.attachments = attachments
        self.trigger, self.every = attachments[0].schedule.publish, attachments[0].schedule.every
        self.communicates = any(each.node.communicates for each in attachments)
        self.reader = _reader_of(attachments, Occasion.LOCAL_REPORT)
        self.outlets = [
            (each.name or "", read, each) for each, read in zip(attachments, self.reader.reads, strict=True)
        ]
        nodes = dict.fromkeys(node for each in attachments for node in walk(each.node))
        collections = [node for node in nodes if isinstance(node, CollectionNode)]
        self.sinks = [(node, each) for node in collections for each in node.listeners if isinstance(each, Sink)]


class ReportGroup:
    """Publishers that share one message, so that a rank with nothing left to do can answer for whichever are due."""

    def __init__(self, title: str, attachments: Sequence[Attachment]) -> None:
        self.title = title
        by_rule: dict[object, list[Attachment]] = {}
        for each in attachments:
            by_rule.setdefault((each.schedule.publish, each.schedule.every), []).append(each)
        self.publishers = [Publisher(members) for members in by_rule.values()]
        self.communicates = any(publisher.communicates for publisher in self.publishers)
        self.reader = _reader_of(attachments, Occasion.MERGED_REPORT)
        self._index = {each: index for index, each in enumerate(attachments)}
        require_known_ranks(self.reader.queries)

    def merged_outlets(self, publisher: Publisher) -> list[Outlet]:
        reads = self.reader.reads  # They change when the ranks find out about each other's keys.
        return [(each.name or "", reads[self._index[each]], each) for each in publisher.attachments]
