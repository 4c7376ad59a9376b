"""Reports across ranks that may run different numbers of iterations or epochs.

Each message says how far its rank has come. A rank whose epoch or run is over keeps answering the others' reports
until they are done too, so nobody waits for a collective that will not come. A rank's status changes like this:

| Status      | When                                     | Then                                                       |
|-------------|------------------------------------------|------------------------------------------------------------|
| RUNNING     | its epoch ends                           | EPOCH_OVER                                                 |
| RUNNING     | its run ends in mid-epoch                | RUN_OVER                                                   |
| EPOCH_OVER  | no rank is RUNNING                       | all publish; RUNNING in the next epoch, or else LEFT_BEHIND |
| RUN_OVER    | no rank is RUNNING, some are EPOCH_OVER  | all publish; LEFT_BEHIND, since those may go on            |
| RUN_OVER    | no rank is RUNNING or EPOCH_OVER         | all publish, and leave                                     |
| LEFT_BEHIND | some rank is not LEFT_BEHIND             | it clears its epoch; RUN_OVER; all repeat that report      |
| LEFT_BEHIND | all ranks are LEFT_BEHIND                | all publish, and leave                                     |
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple

from ignite_meters.distributed.channel import Channel, require_same
from ignite_meters.distributed.origin import Birthplace
from ignite_meters.distributed.reading import Views, read_merged
from ignite_meters.distributed.transport import Operation, current_transport
from ignite_meters.loop.publishing import ReportGroup
from ignite_meters.loop.schedule import Attachment
from ignite_meters.states.state import Pool, Share, Slot
from ignite_meters.states.values import Value

_NAMES_SHOWN = 4


class Status(str, Enum):
    """How far a rank has come."""

    RUNNING = "running"
    EPOCH_OVER = "epoch over"
    RUN_OVER = "run over"
    LEFT_BEHIND = "left behind"  # Its run is over, and it still holds an epoch that all ranks have finished.


_FLAGS: dict[Status, dict[str, Value]] = {own: {each.value: float(each is own) for each in Status} for own in Status}


class Outcome(NamedTuple):
    """What one exchange gave."""

    views: Views
    signals: Pool

    def ranks_that_are(self, status: Status) -> float:
        return float(self.signals.totals[status.value])


class Peers:
    """One loop's exchanges with its counterparts on the other ranks."""

    def __init__(self, clear_epoch: Callable[[], None]) -> None:
        self._birthplace = Birthplace("engine")
        self._channels: defaultdict[str, Channel] = defaultdict(Channel)
        self._clear_epoch = clear_epoch
        self._attachments: Sequence[Attachment] = ()
        self._label = ""

    def follow(self, attachments: Sequence[Attachment]) -> None:
        """Take note of the attachments that communicate."""
        names = [repr(each.name) if each.name else each.node.label for each in attachments[:_NAMES_SHOWN]]
        self._label = f"The engine with {', '.join(names)}{' and more' if len(attachments) > _NAMES_SHOWN else ''}"
        self._attachments = attachments

    def _operation(self, action: str) -> Operation:
        return Operation(self._label, action, self._birthplace.origin)

    def greet(self) -> None:
        """Check at a run's start that all ranks are there, with the same meters."""
        mine = [f"{each.name!r}, a {each.node.spec.class_name} {each.schedule}" for each in self._attachments]
        require_same(current_transport().meet(self._operation("the start of a run"), mine), self._label)

    def exchange(self, group: ReportGroup, signals: Share | None = None) -> Outcome:
        """Make a report that all ranks come to at the same point."""
        group.reader.flush()
        return Outcome(*read_merged(group, self._channels[group.title], self._operation(group.title), signals))

    def exchange_live(self, group: ReportGroup, status: Status, pace: Slot = ()) -> Outcome:
        """Make one report if this rank is running, and else answer reports until no rank is."""
        while True:
            outcome = self.exchange(group, Share(_FLAGS[status], pace))
            if 0 < outcome.ranks_that_are(Status.LEFT_BEHIND) < outcome.signals.workers:
                if status is Status.LEFT_BEHIND:
                    self._clear_epoch()
                    status = Status.RUN_OVER
            elif status is Status.RUNNING or not outcome.ranks_that_are(Status.RUNNING):
                return outcome
