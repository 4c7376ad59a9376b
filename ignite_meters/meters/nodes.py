"""The one way from a public meter to its node."""

from typing import Any

from ignite_meters.tree.node import Node


def has_node(thing: object) -> bool:
    """Say whether something is a meter, or a formula of meters alone."""
    return isinstance(getattr(thing, "__dict__", {}).get("_node"), Node)


def node_of(meter: Any) -> Node:
    node: Node = meter._node  # noqa: SLF001
    return node
