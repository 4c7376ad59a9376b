"""A meter without its public face, and the edges that join nodes into a tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakSet

from ignite_meters.distributed.origin import Birthplace, Origin
from ignite_meters.distributed.reading import Sync
from ignite_meters.distributed.world import has_peers
from ignite_meters.states.saved import Commit, Saved
from ignite_meters.timing.position import Listener
from ignite_meters.timing.timer import Timer
from ignite_meters.tree.feeds import ValueFeed
from ignite_meters.tree.keys import join
from ignite_meters.tree.options import Feeding, Period, Policy, Spec, Stat, check_stat
from ignite_meters.tree.selectors import WHOLE_OUTPUT, Feed, Selector, Step
from ignite_meters.tree.triggers import Trigger

if TYPE_CHECKING:
    from ignite_meters.tree.reading import Request
    from ignite_meters.tree.stat_reads import Read


class Face(Protocol):
    """The way from a node to its public meter, whose methods a user may have overridden."""

    meter: Any

    @property
    def period(self) -> Period: ...

    def overrides(self, method: str) -> bool: ...

    def updater(self) -> Callable[..., object]:
        """Give the meter's ``update``, in a form that takes None for no value."""

    def compute_afresh(self, keep_cache: bool) -> Any:
        """Call the meter's ``compute`` past whatever it has cached."""

    def cache(self, result: object) -> None:
        """Leave something with the meter until its next update or reset."""

    def translate(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Give a saved state in this package's format, if it is in another that the meter takes."""


class Watcher(Protocol):
    """A loop that drives a node."""

    @property
    def is_running(self) -> bool: ...

    def edge_added(self, edge: Edge) -> None: ...

    def edge_removed(self, edge: Edge) -> None: ...

    def invalidate(self) -> None: ...


class Role(Enum):
    """What a child is to its parent. Members and parts inherit its options, and are saved with it."""

    MEMBER = auto()
    """Of a collection. It keeps its own period."""
    PART = auto()
    """Holds some of the parent's numbers, and resets with it."""
    OPERAND = auto()
    """Of a formula. It keeps its own period, and may be anybody else's child too."""
    SOURCE = auto()
    """Of a running average, which reads and resets it."""


@dataclass(eq=False)
class Edge:
    """All that a child gets from its parent, so that nothing of it is left when the edge goes."""

    parent: Node
    name: str
    child: Node
    role: Role
    selector: Selector | None = None
    """Takes the place of the child's own."""
    priority: float = 0
    from_default: bool = False

    @property
    def meter(self) -> Any:
        """The child's public meter, which every member has."""
        return self.child.face and self.child.face.meter

    @property
    def keeps_period(self) -> bool:
        return self.role in (Role.MEMBER, Role.OPERAND)


@dataclass
class Progress:
    """Which epoch a node's state belongs to."""

    epoch: int | None = None
    ended: bool = False
    loaded: bool = False

    def continues_into(self, epoch: int) -> bool:
        return self.loaded if self.epoch is None else self.epoch == epoch and not self.ended


class Node:
    """What all nodes have. A ``Leaf`` adds numbers of its own, and the other kinds say how children make a value.

    Attributes:
        edge: To the parent that owns this node, if any.
        listeners: What follows the run for this node: timers, sinks and others.
        triggers: What to call at events of the user's choice.
        watchers: The loops that drive it.
        is_restarting: Whether a reset that is going on begins a period of a run, and was not asked for by hand.
    """

    step_cost = 0.0
    """Seconds per step that ``every="auto"`` is to take off its budget for reports."""
    is_timed_by_user = False
    """Whether an epoch's last handlers may still add to it."""

    def __init__(self, spec: Spec, face: Face | None = None) -> None:
        self.spec, self.face = spec, face
        self.edge: Edge | None = None
        self.children: dict[str, Edge] = {}
        self.listeners: list[Listener] = []
        self.triggers: list[tuple[Trigger, Callable[[], object]]] = []
        self.watchers: WeakSet[Watcher] = WeakSet()
        self.progress = Progress()
        self.is_restarting = False
        self.excluded_engines = 0
        # Nodes that never communicate are numbered apart, since only some ranks may have them.
        self._birthplace = Birthplace(f"{spec.class_name} {spec.sync is not False}")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "watchers": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, watchers=WeakSet())

    # The node's own choice, or else what its edge brings

    @property
    def label(self) -> str:
        if self.edge is None:
            return self.spec.label
        return self.edge.parent.label if self.edge.role is Role.PART else f"{self.spec.class_name}({self.edge.name!r})"

    @property
    def origin(self) -> Origin:
        return self._birthplace.origin if self.edge is None else self.edge.parent.origin.child(self.edge.name)

    @property
    def selector(self) -> Selector | None:
        return (self.edge and self.edge.selector) or self.spec.selector

    @property
    def nonfinite(self) -> Policy:
        return self.spec.nonfinite or ("propagate" if self.edge is None else self.edge.parent.nonfinite)

    @property
    def ndigits(self) -> int | None:
        return self.edge.parent.ndigits if self.spec.ndigits is None and self.edge else self.spec.ndigits

    @property
    def sync(self) -> Sync:
        inherited = True if self.edge is None else self.edge.parent.sync
        # A parent that never communicates decides, since it may exist on one rank only.
        return inherited if self.spec.sync is None or inherited is False else self.spec.sync

    @property
    def communicates(self) -> bool:
        return self.sync is not False

    def is_alone(self) -> bool:
        return not (self.communicates and has_peers())

    # Feeding

    def select(self, update: Callable[..., object]) -> Feed:
        """Give a function that passes a step's value to ``update``, with its weight if one is selected."""
        selector, weight_selector = self.selector or WHOLE_OUTPUT, self.spec.weight
        if weight_selector is None:
            return ValueFeed(selector, self, update)
        select, select_weight = selector.bind(self), weight_selector.bind(self)

        def feed(step: Step) -> None:
            value = select(step)
            if value is None or (weight := select_weight(step)) is None:
                update(None)
            else:
                update(value, weight)

        return feed

    def selected(self, step: Step) -> tuple[Any, ...]:
        """Give the arguments that ``update`` would get."""
        calls: list[tuple[Any, ...]] = []
        self.select(lambda *arguments: calls.append(arguments))(step)
        return calls[0]

    def feeds(self) -> Iterator[tuple[Node, Feed]]:
        """Give what a run calls with each step, for this node and those below it."""
        for edge in self.children.values():
            yield from edge.child.feeds()
        if self.face is not None and self.spec.feeding is Feeding.STEPS:
            yield self, self.select(self.face.updater())

    def stage(self, step: Step) -> list[Commit]:
        """Select and check a collection's update by hand, and give what would apply it."""
        face = self.face
        if face is None or self.spec.feeding is Feeding.NOTHING:
            return []
        arguments = self.selected(step)
        if len(arguments) == 1 and step.weight is not None and self.spec.is_weighted:
            arguments = (*arguments, step.weight)
        checked = arguments if face.overrides("update") else (self.check(*arguments),)
        return [lambda: face.updater()(*checked)]

    def check(self, value: object, weight: object = 1.0) -> object:
        """Raise for a bad update, and give a good one in a form that ``update`` takes as its only argument."""
        return value

    # Reading

    def check_stat(self, stat: object) -> Stat:
        return check_stat(self.label, self.spec.stats, stat)

    def keys(self, name: str) -> list[str]:
        """List the keys that it may publish under ``name``."""
        stat = self.spec.stat
        return [name] if isinstance(stat, str) else [name, *(join(name, each) for each in stat)]

    def flush(self) -> None:
        """Bring the state up to date for a read. The timelines have been flushed."""

    def reader(self, request: Request) -> Read:
        """Ask for the views that this node needs, and give a function from them to its result, or to None."""
        raise NotImplementedError

    def adopt(self, path: tuple[str, ...]) -> None:
        """Make room for a member that only other ranks have, which only a collection can."""
        if path and path[0] in self.children:
            self.children[path[0]].child.adopt(path[1:])

    # Resetting and saving

    def reset(self) -> None:
        for timer in timers_of(self):
            timer.reset()
        for edge in self.children.values():
            if edge.role is Role.PART:
                edge.child.reset()

    def dump_notes(self) -> dict[str, Any]:
        """Give what this rank keeps beside the state, such as the time since the last update."""
        return {}

    def stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        return lambda: None


def link(parent: Node, name: str, child: Node, role: Role) -> None:
    """Give a node one of the children that it is made with."""
    edge = parent.children[name] = Edge(parent, name, child, role)
    if role is Role.PART:
        child.edge = edge


def walk(node: Node) -> Iterator[Node]:
    yield node
    for edge in list(node.children.values()):  # A copy, since another thread may be adding members.
        yield from walk(edge.child)


def timers_of(*nodes: Node) -> list[Timer]:
    return [listener for node in nodes for listener in node.listeners if isinstance(listener, Timer)]


def selectors_of(*nodes: Node) -> list[Selector]:
    return [selector for node in nodes for selector in (node.selector, node.spec.weight) if selector is not None]


def flush_timelines(root: Node) -> None:
    for timer in timers_of(*walk(root)):
        timer.timeline.flush()


def restart(node: Node) -> None:
    """Begin a new period, through the meter's own ``reset``."""
    node.is_restarting = True
    try:
        (node if node.face is None else node.face.meter).reset()
    finally:
        node.is_restarting = False


def pause(node: Node, cause: int) -> Callable[[], None]:
    """Stop all time in a tree, and give what starts it again. ``cause`` numbers the excluded engine, or is 0."""
    timers = timers_of(*walk(node))
    for timer in timers:
        timer.pause(cause)

    def resume() -> None:
        for timer in timers:
            timer.resume(cause)

    return resume


@contextmanager
def paused(node: Node) -> Iterator[None]:
    resume = pause(node, 0)
    try:
        yield
    finally:
        resume()
