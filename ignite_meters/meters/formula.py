"""Arithmetic on meters."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from ignite.engine import Engine
from ignite.metrics import Metric, MetricsLambda

from ignite_meters.adapter import attaching
from ignite_meters.adapter.events import Usage
from ignite_meters.loop.schedule import Every
from ignite_meters.states.saved import Commit, together
from ignite_meters.tree import checkpoint
from ignite_meters.tree.formula import FormulaNode
from ignite_meters.tree.node import Node, has_node, node_of

_Class = TypeVar("_Class", bound=type)


def with_operators(cls: _Class) -> _Class:
    """Give a class of metrics operators that make a ``Formula``. Ignite's own would reset their operands."""
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "getitem", "neg", "abs"):
        function = getattr(operator, name)
        setattr(cls, f"__{name}__", lambda self, *other, function=function: Formula(function, self, *other))
        if name not in ("getitem", "neg", "abs"):
            setattr(cls, f"__r{name}__", lambda self, other, function=function: Formula(function, other, self))
    cls.__iter__ = _refuse_iteration  # type: ignore[attr-defined]
    return cls


def _refuse_iteration(metric: Metric) -> Iterator[Any]:
    # Without this, Python would iterate by indexing, for ever.
    raise TypeError(f"{type(metric).__name__} is not iterable. Call compute() for its value.")


def method_of_result(meter: Metric, name: str) -> Callable[..., "Formula"]:
    """Give Ignite's ``metric.mean()``: a metric that calls that method on the result."""
    if name.startswith("_"):
        raise AttributeError(f"{type(meter).__name__!r} object has no attribute {name!r}")
    return lambda *args, **kwargs: Formula(operator.methodcaller(name, *args, **kwargs), meter)


def _unchanged(output: Any) -> Any:
    return output


@with_operators
class Formula(MetricsLambda):
    """A ``MetricsLambda`` that leaves its operands as they are, and publishes with their engine's report.

    With one of Ignite's metrics among its operands it has no node, and attaches and saves as Ignite does.
    """

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        # Ignite's constructor resets the operands that it is given, and its default transform cannot be pickled.
        super().__init__(function)
        self.args, self._output_transform = list(operands), _unchanged
        self._metrics = [each for each in operands if isinstance(each, Metric)]
        self._node = None
        if all(map(has_node, self._metrics)):
            self._node = FormulaNode(function, [node_of(each) if has_node(each) else each for each in operands])

    def __getattr__(self, attr: str) -> Callable[..., "Formula"]:
        return method_of_result(self, attr)

    def attach(self, engine: Engine, name: str, usage: Usage = None, *, every: Every = 1) -> None:
        """Publish live, as a meter does. With one of Ignite's metrics among the operands, publish as Ignite does."""
        if self._node is not None:
            attaching.attach(self._node, engine, name, usage, every, owns_usage=False)
        elif every != 1:
            names = " and ".join(type(metric).__name__ for metric in self._metrics)
            raise ValueError(
                f"A formula of {names}: every={every!r} needs all operands to be meters. Use a usage instead."
            )
        else:
            super().attach(engine, name, _or_epoch_wise(usage))

    def detach(self, engine: Engine, usage: Usage = None) -> None:
        if self._node is not None:
            attaching.detach(self._node, engine, usage)
        else:
            super().detach(engine, _or_epoch_wise(usage))

    def is_attached(self, engine: Engine, usage: Usage = None) -> bool:
        if self._node is not None:
            return attaching.is_attached(self._node, engine, usage)
        return super().is_attached(engine, _or_epoch_wise(usage))

    def state_dict(self) -> Any:
        """Save the operands, so that they load on any number of ranks."""
        if self._node is None:
            return super().state_dict()
        return {"operands": [meter.state_dict() for meter in self._metrics]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if self._node is None:
            super().load_state_dict(state_dict)
        else:
            _stage_load(self._node, state_dict)()


def _stage_load(node: Node, state: object) -> Commit:
    if not isinstance(node, FormulaNode):
        return checkpoint.stage_load(node, state)
    states = state.get("operands") if isinstance(state, Mapping) else None
    if not isinstance(states, list) or len(states) != len(node.children):
        raise ValueError(f"{node.label}: this is not the state of a formula with {len(node.children)} meter(s).")
    return together([_stage_load(edge.child, each) for edge, each in zip(node.children.values(), states, strict=True)])


def _or_epoch_wise(usage: Any) -> Any:
    return "epoch_wise" if usage is None else usage
