"""When an attached node resets, updates and publishes."""

from typing import Literal, NamedTuple, TypeAlias

from ignite_meters.tree.node import Edge, Node
from ignite_meters.tree.triggers import Moment, Trigger

Every: TypeAlias = int | Literal["auto"]

EACH_STEP = Trigger(Moment.STEP_END, "ITERATION_COMPLETED")
_PERIODS = {"run": Trigger(Moment.RUN_START, "STARTED"), "epoch": Trigger(Moment.EPOCH_START, "EPOCH_STARTED")}


class Schedule(NamedTuple):
    """Three triggers. Without one for the reset, each node keeps its own period."""

    reset: Trigger | None = None
    update: Trigger = EACH_STEP
    publish: Trigger = EACH_STEP
    every: Every = 1

    def reset_of(self, node: Node) -> Trigger:
        return self.reset or _PERIODS["run" if node.face is None else node.face.period]

    def of_child(self, edge: Edge) -> "Schedule":
        return self if edge.keeps_period else WITH_PARENT

    def __str__(self) -> str:
        reset = "" if self.reset is None else f"reset at {self.reset}, "
        return f"{reset}published at {self.publish} with every={self.every!r}"


WITH_PARENT = Schedule(reset=Trigger(None, "its parent's reset"))
"""For parts and sources, which are fed on every step whatever their parent's usage, and reset only by the parent."""


class Attachment:
    """One call of ``attach``. Without a name, the node is only kept up to date for another metric that reads it.

    Attributes:
        owns_usage: False for a formula, whose usage gives way to that of an operand which is attached itself.
        published: The keys of its latest result, if that was not one number.
    """

    def __init__(self, node: Node, name: str | None, schedule: Schedule, *, owns_usage: bool = True) -> None:
        self.node, self.name, self.schedule, self.owns_usage = node, name, schedule, owns_usage
        self.published: list[str] = []


def scheduled(node: Node, schedule: Schedule) -> list[tuple[Node, Schedule]]:
    """List a tree's nodes, each with the schedule that falls to it."""
    below = (scheduled(edge.child, schedule.of_child(edge)) for edge in node.children.values())
    return [(node, schedule), *(pair for pairs in below for pair in pairs)]
