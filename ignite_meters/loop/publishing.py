"""Reads attachments together, and writes their values into the trainer's metrics."""

from collections.abc import Sequence
from typing import Any

from ignite_meters.distributed.reading import Views, require_known_ranks
from ignite_meters.loop.schedule import Attachment
from ignite_meters.loop.sinks import Sink
from ignite_meters.tree.collection import CollectionNode
from ignite_meters.tree.keys import by_key
from ignite_meters.tree.node import walk
from ignite_meters.tree.reading import Occasion, Reader, Request
from ignite_meters.tree.stat_reads import NamedReads, Read


def _reader_of(attachments: Sequence[Attachment], occasion: Occasion) -> Reader:
    return Reader([((each.name or "",), each.node) for each in attachments], Request(occasion, is_keyed=True))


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
        self.local_reads = self.named(self.reader.reads)
        self._metrics: dict[str, Any] = {}
        nodes = dict.fromkeys(node for each in attachments for node in walk(each.node))
        collections = [node for node in nodes if isinstance(node, CollectionNode)]
        self.sinks = [(node, each) for node in collections for each in node.listeners if isinstance(each, Sink)]

    def named(self, reads: Sequence[Read]) -> NamedReads:
        return NamedReads([(each.name or "", read) for each, read in zip(self.attachments, reads, strict=True)])

    def publish(self, reads: NamedReads, views: Views, metrics: dict[str, Any]) -> None:
        self._metrics = metrics
        reads.read_into(metrics, views, self._publish_keys)

    def _publish_keys(self, position: int, result: Any) -> None:
        """Publish any result, and take out the keys that it no longer has."""
        attachment = self.attachments[position]
        values = by_key(name := attachment.name or "", result)
        if (keys := [*values]) != attachment.published or not keys:
            for key in {*attachment.published, name} - values.keys():
                self._metrics.pop(key, None)
            attachment.published = keys
        self._metrics.update(values)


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
        self._reads_by_publisher: dict[Publisher, NamedReads] = {}
        self._reads: Sequence[Read] = ()
        require_known_ranks(self.reader.queries)

    def merged_reads(self, publisher: Publisher) -> NamedReads:
        if self._reads is not self.reader.reads:  # They are made anew when the ranks learn of each other's keys.
            reads = self._reads = self.reader.reads
            self._reads_by_publisher = {
                each: each.named([reads[self._index[member]] for member in each.attachments])
                for each in self.publishers
            }
        return self._reads_by_publisher[publisher]
