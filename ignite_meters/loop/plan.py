"""Works out, once, what the attached trees need at each moment."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeAlias

from ignite_meters.loop.announcer import Announcer
from ignite_meters.loop.schedule import WITH_PARENT, Attachment, Schedule, scheduled
from ignite_meters.loop.trainer import Trainer
from ignite_meters.timing import sections
from ignite_meters.timing.position import Position
from ignite_meters.tree.feeds import Feeds
from ignite_meters.tree.node import Node, restart, selectors_of, timers_of
from ignite_meters.tree.selectors import Feed
from ignite_meters.tree.triggers import Moment, Trigger

Action: TypeAlias = Callable[[], object]


class Plan:
    """The attachments flattened, so that each node is driven once however many of them hold it.

    Attributes:
        schedules: The nodes whose periods the loop keeps, each with its schedule.
        feed: Updates all nodes with a step.
        before_handlers: By moment, the resets, laps and updates that must come before all of the user's handlers.
        before_readers: By moment, the updates that must come before loggers and checkpoints.
        section_timelines: Those that must be told of each section of a step.
    """

    def __init__(self, attachments: Sequence[Attachment], trainer: Trainer, position: Callable[[], Position]) -> None:
        self._trainer = trainer
        self._step_feeds: list[Feed] = []
        self.before_handlers: defaultdict[Hashable, list[Action]] = defaultdict(list)
        self.before_readers: defaultdict[Hashable, list[Action]] = defaultdict(list)
        schedules: dict[Node, Schedule] = {}
        feeds: dict[Node, Feed] = {}
        for attachment in sorted(attachments, key=lambda attachment: not attachment.owns_usage):
            for node, schedule in scheduled(attachment.node, attachment.schedule):
                schedules.setdefault(node, schedule)
            for node, feed in attachment.node.feeds():
                feeds.setdefault(node, feed)
        self.schedules = {node: schedule for node, schedule in schedules.items() if schedule is not WITH_PARENT}
        for node in schedules:
            self._add_triggers(node)
        for node, feed in feeds.items():
            self._add_feed(feed, schedules[node].update)

        selectors, timers = selectors_of(*schedules), timers_of(*schedules)
        self.reads_batch = any(selector.reads_batch for selector in selectors)
        step_feeds, runs_user_code = Feeds(self._step_feeds), any(selector.runs_user_code for selector in selectors)
        self.feed = step_feeds.run_without_grad if runs_user_code else step_feeds.run
        self.section_timelines = list(dict.fromkeys(timer.timeline for timer in timers if timer.reads_sections))
        self.step_ended = Announcer(schedules, "step_ended", position, sections.AFTER_STEP)
        self.reports_late = any(node.is_timed_by_user for node in schedules)
        self.report_moments = {each.schedule.publish.moment for each in attachments if each.name is not None}

    def _add_triggers(self, node: Node) -> None:
        if node in self.schedules:
            reset = self.schedules[node].reset_of(node)
            # The loop itself begins each run and each epoch, since it must spare what a checkpoint has restored.
            if not (reset.is_every(Moment.RUN_START) or reset.is_every(Moment.EPOCH_START)):
                self.before_handlers[reset.moment].append(self._filtered(reset, partial(restart, node)))
        for trigger, action in node.triggers:
            self.before_handlers[trigger.moment].append(self._filtered(trigger, action))

    def _add_feed(self, feed: Feed, update: Trigger) -> None:
        trainer = self._trainer
        if update.is_every(Moment.STEP_END):
            self._step_feeds.append(feed)
        elif update.moment is Moment.STEP_END:
            self._step_feeds.append(lambda step: trainer.passes(update) and feed(step))
        else:
            # An epoch's last report comes before all of its handlers, so an update for it must too.
            is_closing = update.moment in (Moment.EPOCH_END, Moment.RUN_END)
            actions = self.before_handlers if is_closing else self.before_readers
            run = Feeds([feed]).run_without_grad
            actions[update.moment].append(self._filtered(update, lambda: run(None, trainer.step)))

    def _filtered(self, trigger: Trigger, action: Action) -> Action:
        return action if trigger.filter is None else lambda: self._trainer.passes(trigger) and action()
