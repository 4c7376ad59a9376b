"""Takes the attached trees through one trainer's runs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any

from ignite_meters.loop.announcer import Announcer
from ignite_meters.loop.conflicts import require_distinct_keys, require_sole_driver
from ignite_meters.loop.plan import Plan
from ignite_meters.loop.reporter import Reporter
from ignite_meters.loop.schedule import WITH_PARENT, Attachment, Schedule
from ignite_meters.loop.trainer import Trainer
from ignite_meters.timing import sections
from ignite_meters.timing.position import Position
from ignite_meters.timing.timeline import Timeline
from ignite_meters.timing.timer import Timer
from ignite_meters.tree.node import Edge, Node, restart, selectors_of, timers_of
from ignite_meters.tree.triggers import Moment


class Stage(Enum):
    NO_RUN = auto()
    BETWEEN_EPOCHS = auto()
    """Also before a run's first epoch."""
    IN_EPOCH = auto()


class Loop:
    """Owns the run's position and its timeline. The trainer calls it at each turn.

    There is one timeline, unless meters have different clocks or devices: then there is one for each.

    Attributes:
        nodes: All that it drives, each with the schedule of what brought it in.
    """

    def __init__(self, trainer: Trainer, stage: Stage) -> None:
        self.attachments: list[Attachment] = []
        self.nodes: dict[Node, Schedule] = {}
        self.stage = stage
        self.reporter = Reporter(trainer, self.position, self._clear_epoch)
        self._trainer = trainer
        self._holders: Counter[Node] = Counter()
        self._timelines: list[Timeline] = []
        self._plan: Plan | None = None
        self._epoch_start, self._is_first_epoch = trainer.first_epoch_start(), stage is not Stage.IN_EPOCH
        self._fed_iteration = -1

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_plan": None}

    @property
    def is_running(self) -> bool:
        return self.stage is not Stage.NO_RUN and self._trainer.is_running

    def position(self) -> Position:
        return self._trainer.position(self._epoch_start, self.stage is Stage.IN_EPOCH)

    # What is attached. A change costs time by its own size, and the whole plan is only made again when it is needed.

    def attach(self, attachment: Attachment) -> None:
        self.attachments.append(attachment)
        if attachment.name is not None and attachment.node.communicates:
            self.reporter.register()
        self._admit(attachment)

    def detach(self, attachment: Attachment) -> None:
        self.attachments.remove(attachment)
        self._dismiss(attachment.node)

    def edge_added(self, edge: Edge) -> None:
        self._admit(Attachment(edge.child, None, self.nodes[edge.parent].of_child(edge)))

    def edge_removed(self, edge: Edge) -> None:
        self._dismiss(edge.child)

    def _admit(self, attachment: Attachment) -> None:
        newcomers = self._hold(attachment.node, attachment.schedule)
        self._trainer.make_room(Plan([attachment], self._trainer, self.position))
        self.invalidate()
        if self.stage is not Stage.NO_RUN:
            self._bind(newcomers)
            self._announce("run_started", newcomers)
        if self.stage is Stage.IN_EPOCH:
            self._enter_epoch({node: each for node, each in newcomers.items() if each is not WITH_PARENT})
            self._announce("epoch_started", newcomers)

    def _dismiss(self, node: Node) -> None:
        leavers = self._release(node)
        self.invalidate()
        if self.stage is not Stage.NO_RUN:
            self._announce("run_left", leavers)
            self._announce("suspended", leavers)

    def _hold(self, node: Node, schedule: Schedule) -> dict[Node, Schedule]:
        """Count one more attachment or parent of a node, and give the nodes that were not driven before."""
        self._holders[node] += 1
        if node in self.nodes:
            return {}
        self.nodes[node] = schedule
        node.watchers.add(self)
        newcomers = {node: schedule}
        for edge in node.children.values():
            newcomers.update(self._hold(edge.child, schedule.of_child(edge)))
        return newcomers

    def _release(self, node: Node) -> list[Node]:
        self._holders[node] -= 1
        if self._holders[node]:
            return []
        del self._holders[node], self.nodes[node]
        node.watchers.discard(self)
        return [node, *(leaver for edge in node.children.values() for leaver in self._release(edge.child))]

    def invalidate(self) -> None:
        self._plan = None
        self._trainer.follow(None)

    def plan(self) -> Plan:
        if self._plan is None:
            require_distinct_keys(self.attachments)
            self._bind(self.nodes)
            plan = Plan(self.attachments, self._trainer, self.position)
            self.reporter.follow(self.attachments)
            self._plan = plan
            self._trainer.follow(plan)
        return self._plan

    def _bind(self, nodes: Iterable[Node]) -> None:
        for timer in timers_of(*nodes):
            timer.move_to(self._timeline_for(timer))

    def _timeline_for(self, timer: Timer) -> Timeline:
        clock, device = timer.timeline.clock, timer.wanted_device()
        for timeline in self._timelines:
            if timeline.clock is clock and timeline.device == device:
                return timeline
        self._timelines.append(Timeline(clock, device))
        return self._timelines[-1]

    def _announce(self, turn: str, nodes: Iterable[Node] | None = None, section: str | None = None) -> None:
        Announcer(self.nodes if nodes is None else nodes, turn, self.position, section).announce()

    # The turns of a run

    def enter(self, is_resuming: bool) -> None:
        """The trainer is about to start a run, or to go on with an interrupted one."""
        if not is_resuming:
            self.stage = Stage.NO_RUN
        require_sole_driver(self, self.nodes)
        for node in self.nodes:
            node.watchers.add(self)  # The copy of a loop watches nothing yet.
        # Planning anew lets the run see the process group, and events, that came after the meters were attached.
        self.invalidate()
        self.plan()
        if self.stage is not Stage.NO_RUN:
            self._announce("resumed")

    def start_run(self) -> None:
        plan = self.plan()
        self.reporter.begin_run()
        self.stage, self._is_first_epoch, self._fed_iteration = Stage.BETWEEN_EPOCHS, True, -1
        self._epoch_start = self._trainer.first_epoch_start()
        for node in plan.schedules if self.position().iteration == 0 else ():
            if not node.progress.loaded:
                restart(node)
                node.progress.epoch = None
        self._announce("run_started", section=sections.OUTSIDE)

    def start_epoch(self) -> None:
        if self.stage is Stage.IN_EPOCH:  # An epoch can be ended in a way that skips its end.
            self.end_epoch()
            self.report_late()
        if any(timer.timeline.device != timer.wanted_device() for timer in timers_of(*self.nodes)):
            self.invalidate()
        plan = self.plan()
        # A handler of the run's start may have loaded a checkpoint.
        self._epoch_start = self._trainer.first_epoch_start() if self._is_first_epoch else self.position().iteration
        self.stage, self._is_first_epoch = Stage.IN_EPOCH, False
        self._enter_epoch(plan.schedules)
        self._announce("epoch_started", section=sections.BETWEEN_EPOCHS)
        self.reporter.begin_epoch()

    def _enter_epoch(self, schedules: Mapping[Node, Schedule]) -> None:
        epoch = self.position().epoch
        for node, schedule in list(schedules.items()):
            if schedule.reset_of(node).is_every(Moment.EPOCH_START) and not node.progress.continues_into(epoch):
                restart(node)
            node.progress.epoch, node.progress.ended, node.progress.loaded = epoch, False, False

    def _clear_epoch(self) -> None:
        for node, schedule in self.plan().schedules.items():
            if schedule.reset_of(node).is_every(Moment.EPOCH_START):
                restart(node)

    def feed(self, iteration: int, output: object) -> None:
        """Update all nodes, unless that has been done for this iteration."""
        if iteration != self._fed_iteration:
            self._fed_iteration = iteration
            (self._plan or self.plan()).feed(output, self._trainer.step)
            if self._plan is None:  # A collection has made members for new keys, which this step's report must have.
                self.plan()

    def _close_epoch(self) -> None:
        self.stage = Stage.BETWEEN_EPOCHS
        self._announce("epoch_ended", section=sections.BETWEEN_EPOCHS)
        for node in list(self.nodes):
            for selector in selectors_of(node):
                selector.end_epoch(node)

    def end_epoch(self) -> None:
        self._close_epoch()
        for node in self.plan().schedules:
            node.progress.ended = True
        self.reporter.close_epoch()

    def report_late(self) -> None:
        """Publish what the user may have timed in an epoch's last handlers."""
        self.plan()
        self.reporter.report_late()

    def end_run(self) -> None:
        in_epoch = self.stage is Stage.IN_EPOCH
        if in_epoch:
            self._close_epoch()
        self._announce("run_ended", section=sections.OUTSIDE)
        for node in self.plan().schedules:
            node.progress.loaded = False
        self.stage = Stage.NO_RUN
        self.reporter.close_run(in_epoch)

    def suspend(self) -> None:
        """The run has been interrupted."""
        self._announce("suspended")

    def leave(self, failed: bool) -> None:
        """The run is returning or raising for good."""
        self.stage = Stage.NO_RUN
        if failed:
            self._announce("run_failed")
        self._announce("run_left")
        self._announce("suspended", section=sections.OUTSIDE)
