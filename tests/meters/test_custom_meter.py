"""Meters that users define by their fields."""

import pytest
import torch

from ignite_meters import Meter
from tests.support.engines import echo_engine


def define(kinds, measure=None, summarize=None, **attributes):
    """Make a meter whose fields all take the value, and whose stats are its fields."""
    namespace = {
        "stats": tuple(kinds),
        "fields": kinds,
        "measure": measure or (lambda self, value, weight: dict.fromkeys(kinds, value)),
        "summarize": summarize or (lambda self, stat, fields: fields[stat]),
    }
    return type("Custom", (Meter,), namespace | attributes)


def test_each_kind_of_field():
    meter = define({"total": "sum", "low": "min", "high": "max", "latest": "each"})()
    for value in (3, -1, 5, 2):
        meter.update(value)
    assert meter.compute() == 9
    assert meter.compute(("low", "high")) == {"low": -1, "high": 5}
    assert meter.compute("latest").tolist() == [2]


def test_shaped_fields():
    meter = define({"total": "sum", "low": "min"})()
    meter.update([1, 5])
    meter.update([3, 2])
    assert (meter.compute("total").tolist(), meter.compute("low").tolist()) == ([4, 7], [1, 2])


def test_measure_gets_float64_tensors():
    seen = []

    def measure(self, value, weight):
        seen.extend([value, weight])
        return {"total": value}

    define({"total": "sum"}, measure)().update(torch.tensor(2, dtype=torch.int8), 3)
    assert [(tensor.dtype, tensor.item()) for tensor in seen] == [(torch.float64, 2), (torch.float64, 3)]


@pytest.mark.parametrize(("attributes", "expected"), [({}, 3), ({"period": "run"}, 6)])
def test_period_and_default_name(attributes, expected):
    engine = echo_engine()
    define({"total": "sum"}, **attributes)().attach(engine)
    assert engine.run([1, 2], max_epochs=2).metrics == {"custom": expected}


@pytest.mark.parametrize(
    ("kinds", "attributes", "complaint"),
    [
        ({"total": "mean"}, {}, "mean"),
        ({"total": "sum"}, {"period": "week"}, "week"),
        ({"total": "sum"}, {"stats": ()}, "stats"),
        ({"total": "sum"}, {"measure": lambda self, value, weight: {"other": value}}, "measure.*total"),
        ({"total": "sum"}, {"measure": lambda self, value, weight: {"total": "text"}}, "total"),
    ],
    ids=["kind", "period", "stats", "measured names", "measured type"],
)
def test_a_wrong_definition_is_named(kinds, attributes, complaint):
    with pytest.raises((TypeError, ValueError), match=f"^Custom.*{complaint}"):
        define(kinds, **attributes)().update(1)


def test_a_field_that_changes_shape_is_refused():
    meter = define({"total": "sum"}, lambda self, value, weight: {"total": torch.ones(int(value))})()
    meter.update(1)
    with pytest.raises(ValueError, match=r"^Custom.*shape"):
        meter.update(3)
    assert meter.compute().tolist() == [1]


def test_measure_may_keep_or_change_its_arguments():
    kept = []

    def measure(self, value, weight):
        if value > 1:
            kept.append(value)
        return {"total": value.mul_(2), "rows": weight.add_(1).unsqueeze_(0).clone()}

    meter = define({"total": "sum", "rows": "sum"}, measure)()
    for value in (1, 2, 1, 3, 1):
        meter.update(value)
    assert (meter.compute("total"), meter.compute("rows").tolist()) == (16, [10])
    assert [tensor.item() for tensor in kept] == [4, 6]
