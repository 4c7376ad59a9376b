"""A state that cannot be trusted is refused, and the meter keeps what it had."""

from collections.abc import Mapping

import ignite.metrics
import pytest
import torch

from ignite_meters import Sum
from tests.support.catalogue import CATALOGUE, random_steps

STEPS, OTHER_STEPS = random_steps(seed=12, length=7), random_steps(seed=13, length=4)
every_meter = pytest.mark.parametrize("entry", CATALOGUE.values(), ids=CATALOGUE)


def state_of(entry, clock):
    meter = entry.make(clock)
    entry.feed(meter, clock, OTHER_STEPS)
    return meter.state_dict()


def assert_refused(entry, clock, states, complaint="", error_type=ValueError):
    meter = entry.make(clock)
    entry.feed(meter, clock, STEPS[:-1])
    for label, state in states:
        try:
            meter.load_state_dict(state)
        except error_type as error:
            assert str(error).startswith(type(meter).__name__), label
            assert complaint in str(error), label
        else:
            pytest.fail(f"{label} was accepted")
    entry.feed(meter, clock, STEPS[-1:])
    entry.check(meter.compute(), [STEPS])


def places(node, path=()):
    """Give the path and the value of everything in a state."""
    children = node.items() if isinstance(node, Mapping) else enumerate(node) if isinstance(node, list | tuple) else ()
    for key, child in children:
        yield (*path, key), child
        yield from places(child, (*path, key))


def with_lists(node):
    """Copy a state into a form that can be changed."""
    if isinstance(node, Mapping):
        return {key: with_lists(child) for key, child in node.items()}
    return list(map(with_lists, node)) if isinstance(node, list | tuple) else node


def changed(state, path, change):
    state = parent = with_lists(state)
    for key in path[:-1]:
        parent = parent[key]
    change(parent, path[-1])
    return path, state


def replaced(state, path, value):
    return changed(state, path, lambda parent, key: parent.__setitem__(key, value))


@every_meter
def test_what_is_not_a_state(entry, clock):
    assert_refused(entry, clock, enumerate([None, [], "meter.pt"]), error_type=TypeError)
    states = [{}, torch.nn.Linear(1, 1).state_dict(), ignite.metrics.Accuracy().state_dict()]
    assert_refused(entry, clock, enumerate(states))


@every_meter
def test_another_meters_state(entry, clock):
    interchangeable = {"throughput", "frequency"}
    others = [name for name in CATALOGUE if name != entry.name and {name, entry.name} != interchangeable]
    assert_refused(entry, clock, [(name, state_of(CATALOGUE[name], clock)) for name in others])


@every_meter
def test_a_newer_version(entry, clock):
    state = state_of(entry, clock)
    assert_refused(entry, clock, [("the next", {**state, "version": state["version"] + 1})], complaint="version")


@every_meter
def test_any_entry_of_a_wrong_type(entry, clock):
    state = state_of(entry, clock)
    assert_refused(entry, clock, [replaced(state, path, b"noise") for path, _ in places(state)])


@every_meter
def test_any_missing_entry(entry, clock):
    state = state_of(entry, clock)
    # A whole member of a collection may be missing.
    paths = [path for path, _ in places(state) if isinstance(path[-1], str) and path[-2:-1] != ("parts",)]
    assert_refused(entry, clock, [changed(state, path, lambda parent, key: parent.pop(key)) for path in paths])


@every_meter
def test_a_negative_count(entry, clock):
    state = state_of(entry, clock)
    paths = [path for path, _ in places(state) if path[-1] in ("count", "nonfinite")]
    assert paths
    assert_refused(entry, clock, [replaced(state, path, -1.0) for path in paths])


@pytest.mark.parametrize("name", ["window", "quantiles", "stopwatch"])
def test_a_truncated_tensor(name, clock):
    state = state_of(CATALOGUE[name], clock)
    damaged = [replaced(state, path, value[1:]) for path, value in places(state) if isinstance(value, torch.Tensor)]
    assert damaged
    assert_refused(CATALOGUE[name], clock, damaged)


@every_meter
def test_a_state_holds_only_plain_values_and_tensors(entry, clock):
    plain = {dict, list, tuple, str, int, float, bool, type(None), torch.Tensor}
    assert {type(value) for _, value in places(state_of(entry, clock))} <= plain


def test_a_formula_with_one_damaged_operand():
    right, seen = Sum(), Sum()
    formula = right / seen
    state = formula.state_dict()
    right.update(1)
    seen.update(4)
    path = [path for path, _ in places(state) if path[-1] == "count"][-1]
    with pytest.raises(ValueError, match="damaged"):
        formula.load_state_dict(replaced(state, path, -1.0)[1])
    assert formula.compute() == 0.25
