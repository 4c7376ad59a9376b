"""Attaches nodes to engines, and detaches them."""

from collections.abc import Callable, Iterable
from typing import Any

from ignite.engine import Engine
from ignite.metrics import Metric

from ignite_meters.adapter.engine_adapter import EngineAdapter
from ignite_meters.adapter.events import event_of, schedules_for
from ignite_meters.adapter.ignite_internals import is_running, knows_event, require_engine, watch_runs
from ignite_meters.adapter.metric_node import MetricNode
from ignite_meters.loop.conflicts import require_distinct_keys, require_one_usage
from ignite_meters.loop.schedule import WITH_PARENT, Attachment, Schedule, scheduled
from ignite_meters.states.values import describe
from ignite_meters.tree.feeds import Feeds
from ignite_meters.tree.node import Node, Role, pause, restart, walk
from ignite_meters.tree.selectors import Step

_ADAPTER = "_ignite_meters_adapter"


def _adapter_of(engine: Engine) -> EngineAdapter | None:
    return getattr(engine, _ADAPTER, None)


def _ensure_adapter(engine: Engine) -> EngineAdapter:
    adapter = _adapter_of(engine) or EngineAdapter(engine, _require_unshared_sources)
    setattr(engine, _ADAPTER, adapter)
    return adapter


def _attachments_of(engine: Engine) -> list[Attachment]:
    adapter = _adapter_of(engine)
    return adapter.loop.attachments if adapter else []


def _is_driven(node: Node, engine: Engine) -> bool:
    """Say whether the engine updates the node, be it as part of a collection or a formula."""
    adapter = _adapter_of(engine)
    return adapter is not None and node in adapter.loop.nodes


def attach(node: Node, engine: Engine, name: str, usage: object, every: object, owns_usage: bool = True) -> None:
    """Attach a node, unless that cannot work: then raise before anything has changed."""
    require_engine(engine, node.label)
    if not isinstance(name, str):
        raise TypeError(f"{node.label}: the name must be a string, but got {describe(name)}.")
    new = [Attachment(node, name, each, owns_usage=owns_usage) for each in schedules_for(usage, every, node.label)]
    for attachment in new:
        require_distinct_keys([*_attachments_of(engine), attachment])
        _require_events(engine, attachment)
        require_one_usage(_attachments_of(engine), attachment)
    _require_unshared_sources(engine, new)
    for attachment in new:
        _ensure_adapter(engine).loop.attach(attachment)


def _require_events(engine: Engine, attachment: Attachment) -> None:
    node, schedule = attachment.node, attachment.schedule
    laps = [trigger for each in walk(node) for trigger, _ in each.triggers]
    for trigger in (schedule.reset_of(node), schedule.update, schedule.publish, *laps):
        if not knows_event(engine, event := event_of(trigger.moment)):
            raise ValueError(f"{node.label}: this engine has no event {event!r}. Call engine.register_events() first.")


def _require_unshared_sources(engine: Engine, new: Iterable[Attachment] = ()) -> None:
    roots = {attachment.node for attachment in (*_attachments_of(engine), *new)}
    edges = (edge for root in roots for node in walk(root) for edge in node.children.values())
    for source in (edge.child for edge in edges if edge.role is Role.SOURCE):
        metric = source.metric if isinstance(source, MetricNode) else source.face and source.face.meter
        handlers: Any = (metric.iteration_completed, metric.completed) if isinstance(metric, Metric) else ()
        if source in roots or any(map(engine.has_event_handler, handlers)):
            name = source.spec.class_name
            raise ValueError(
                f"RunningAverage: its source, {name}, is also attached to this engine. The average resets its source "
                f"on every iteration, so give it a {name} of its own."
            )


def _matching(node: Node, engine: Engine, usage: object) -> list[Attachment]:
    require_engine(engine, node.label)
    moments = None if usage is None else [each.publish.moment for each in schedules_for(usage, 1, node.label)]
    own = [attachment for attachment in _attachments_of(engine) if attachment.node is node]
    return [attachment for attachment in own if moments is None or attachment.schedule.publish.moment in moments]


def is_attached(node: Node, engine: Engine, usage: object = None) -> bool:
    return any(attachment.name is not None for attachment in _matching(node, engine, usage))


def detach(node: Node, engine: Engine, usage: object = None) -> None:
    leaving, adapter = _matching(node, engine, usage), _adapter_of(engine)
    if adapter is None or not leaving:
        return
    for attachment in leaving:
        adapter.loop.detach(attachment)
    if not adapter.loop.attachments:
        adapter.release()
        delattr(engine, _ADAPTER)


class _Exclusion:
    """Pauses a tree during each run of an engine."""

    def __init__(self, node: Node, cause: int) -> None:
        self._node, self._cause = node, cause
        self._resumes: list[Callable[[], None]] = []

    def require_other(self, engine: Engine) -> None:
        if _is_driven(self._node, engine):
            raise ValueError(
                f"{self._node.label}: cannot exclude the engine that it is attached to. Pass the evaluator."
            )

    def run_entered(self, engine: Engine) -> None:
        self.require_other(engine)
        self._resumes.append(pause(self._node, self._cause))

    def run_left(self, engine: Engine, failed: bool) -> None:
        self._resumes.pop()()


def exclude(node: Node, engine: Engine) -> None:
    require_engine(engine, node.label)
    exclusion = _Exclusion(node, node.excluded_engines + 1)
    exclusion.require_other(engine)
    node.excluded_engines += 1
    watch_runs(engine, exclusion)


# Ignite's wrappers, such as MetricsLambda, do not attach a meter: they call its handlers. During a run the loop takes
# over, so that the meter updates once per iteration and keeps its own period.


def _periodic(node: Node) -> list[Node]:
    return [each for each, schedule in scheduled(node, Schedule()) if schedule is not WITH_PARENT]


def _drive_unnamed(node: Node, engine: Engine) -> None:
    _ensure_adapter(engine).loop.attach(Attachment(node, None, Schedule(), owns_usage=False))


def started_by_ignite(node: Node, engine: Engine) -> None:
    if not is_running(engine):
        for each in _periodic(node):
            restart(each)
    elif not _matching(node, engine, None):
        _drive_unnamed(node, engine)


def updated_by_ignite(node: Node, engine: Engine) -> None:
    is_driven = is_running(engine) and _is_driven(node, engine)
    if is_running(engine):
        _ensure_adapter(engine).loop.feed(engine.state.iteration, engine.state.output)
    if is_driven:
        return
    step = Step(engine.state.output, engine.state.batch, engine)
    Feeds(feed for _, feed in node.feeds()).run_without_grad(step.output, lambda: step)
    if is_running(engine):
        for each in _periodic(node):
            each.progress.epoch, each.progress.ended = engine.state.epoch, False
        _drive_unnamed(node, engine)
