"""When an attached node resets, updates and publishes."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from ignite_meters.timing.position import Moment, Trigger
from ignite_meters.tree.node import Node

Every: TypeAlias = int | Literal["auto"]

_EACH_STEP = Trigger(Moment.STEP_END, "ITERATION_COMPLETED")
_PERIODS = {"run": Trigger(Moment.RUN_START, "STARTED"), "epoch": Trigger(Moment.EPOCH_START, "EPOCH_STARTED")}


class Schedule(NamedTuple):
    """Three triggers. Without one for the reset, each node keeps its own period."""

    reset: Trigger | None = None
    update: Trigger = _EACH_STEP
    publish: Trigger = _EACH_STEP
    every: Every = 1

    def reset_of(self, node: Node) -> Trigger:
        return self.reset or _PERIODS["run" if node.face is None else node.meter.period]

    def __str__(self) -> str:
        reset = "" if self.reset is None else f"reset at {self.reset}, "
        return f"{reset}published at {self.publish} with every={self.every!r}"


# For parts and sources, which are fed on every step whatever their parent's usage, and reset only by the parent.
WITH_PARENT = Schedule(reset=Trigger(None, "its parent's reset"))


def scheduled(node: Node, schedule: Schedule) -> Iterator[tuple[Node, Schedule]]:
    """Give a tree's nodes, each with the schedule that falls to it."""
    yield node, schedule
    for edge in node.children.values():
        yield from scheduled(edge.child, schedule if edge.keeps_period else WITH_PARENT)


class Attachment:
    """One call of ``attach``. Without a name, the node is only kept up to date for another metric that reads it."""

    def __init__(self, node: Node, name: str | None, schedule: Schedule, *, owns_usage: bool = True) -> None:
        self.node, self.name, self.schedule = node, name, schedule
        self.owns_usage = owns_usage  # A formula's usage gives way to that of an operand which is attached itself.
        self.published: list[str] = []  # The keys of its latest result, if that was not one number.


def require_distinct_keys(attachments: Iterable[Attachment]) -> None:
    owners: dict[str, Node] = {}
    for node, name in ((each.node, each.name) for each in attachments):
        for key in () if name is None else node.keys(name):
            if (owner := owners.setdefault(key, node)) is not node:
                raise ValueError(
                    f"{node.label}: the name {key!r} is already taken on this engine, by {owner.label}. "
                    "Pass another name to attach()."
                )
