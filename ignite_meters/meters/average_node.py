"""The node of a running average, whose source may be one of Ignite's own metrics."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from ignite.metrics import Metric

from ignite_meters.adapter.ignite_internals import load_local_state, local_state_of
from ignite_meters.distributed.reading import Views
from ignite_meters.states.decay import Decay
from ignite_meters.states.saved import Commit, DamagedStateError, Saved
from ignite_meters.tree.hot_loops import Read
from ignite_meters.tree.leaf import Leaf
from ignite_meters.tree.node import Edge, Face, Node, has_node, node_of
from ignite_meters.tree.options import Spec
from ignite_meters.tree.reading import Request
from ignite_meters.tree.selectors import Feed, Step


class _MetricNode(Node):
    """One of Ignite's own metrics, which is fed in Ignite's way. Its parent reads, resets and saves it."""

    meter: Any = None

    def feeds(self) -> Iterator[tuple[Node, Feed]]:
        yield self, lambda step: self.meter.iteration_completed(step.engine)


class AverageLeaf(Leaf[Decay]):
    """With a source, the source is fed and the meter's ``update`` takes its value."""

    face: Face
    publishes_nonfinite = False  # Whether the count of non-finite values goes beside the average, as `name/nonfinite`.

    def __init__(self, spec: Spec, face: Face, state: Decay, source: Metric | None) -> None:
        super().__init__(spec, face, state)
        self._source = source
        if source is not None:
            child = node_of(source) if has_node(source) else _MetricNode(Spec.of_part(type(source).__name__, "value"))
            if isinstance(child, _MetricNode):
                child.meter = source
            self.children["source"] = Edge(self, "source", child, keeps_period=False)

    def feeds(self) -> Iterator[tuple[Node, Feed]]:
        if self._source is None:
            yield from super().feeds()
        else:
            weight_of = self.spec.weight.bind(self) if self.spec.weight else lambda _: 1.0
            yield from self.children["source"].child.feeds()
            yield self, lambda step: self.meter.update(None, 0 if (weight := weight_of(step)) is None else weight)

    def stage(self, step: Step) -> list[Commit]:
        if (source := self._source) is None:
            return super().stage(step)
        if step.engine is not None:
            return [partial(feed, step) for _, feed in self.feeds()]
        output = step.output if self.selector is None else self.selector.bind(self)(step)
        return [] if output is None else [lambda: source.update(output), lambda: self.meter.update(None)]

    def reader(self, request: Request) -> Read:
        read_number, index = super().reader(request), request.ask(self, ())
        # As in Ignite, callers and formulas get a tensor if it was fed tensors.
        keeps_tensors = not request.is_keyed and (request.stat or self.spec.stat) == "mean"
        adds_count = self.publishes_nonfinite and request.is_keyed and request.stat is None
        # A subclass's compute() is only called for the meter's own stat, and may take any cache for its own.
        is_cached = request.occasion == "merged report" and not (request.stat and self.face.overrides("compute"))

        def read(views: Views) -> Any:
            if is_cached:  # So that rank 0 alone may call compute() until the next update, as it may in Ignite.
                self.face.cache(views[index])
            result = read_number(views)
            if keeps_tensors and type(result) is float and views[index].from_tensors:
                return torch.tensor(result, dtype=torch.float64, device="cpu")
            if adds_count and not views[index].is_empty:
                return {**({} if result is None else {"": result}), "nonfinite": views[index].nonfinite}
            return result

        return read if keeps_tensors or adds_count or is_cached else read_number

    def dump_notes(self) -> dict[str, Any]:
        return {"source": None if self._source is None else deepcopy(local_state_of(self._source))}

    def stage_notes(self, notes: Saved, same_ranks: bool) -> Commit:
        source, saved = self._source, notes.take("source", Mapping, type(None))
        if source is None or saved is None or not same_ranks:
            return lambda: None
        before = deepcopy(local_state_of(source))
        try:
            load_local_state(source, deepcopy(saved))
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedStateError(f"its source metric refused its part ({error})") from None
        finally:
            load_local_state(source, before)
        return lambda: load_local_state(source, deepcopy(saved))
