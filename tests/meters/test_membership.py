"""What a member gets from its collection, and that it keeps none of it."""

import enum
import math
import pickle

import pytest
import torch
from ignite.engine import Events
from ignite.metrics import Average

from ignite_meters import Mean, Meters, RunningAverage, Stopwatch, Stragglers, Sum, Throughput, Window
from ignite_meters.loop import loop
from tests.support.engines import after_iteration, echo_engine


def test_a_member_that_is_renamed_reads_its_new_name():
    meters = Meters({"a": Mean()})
    meters.add("b", meters.pop("a"))
    meters.update({"a": 1, "b": 100})
    assert meters.compute() == {"b": 100}


def test_a_popped_member_is_as_it_was_made():
    member = Meters({"a": Mean()}, nonfinite="raise", ndigits=0, sync=False).pop("a")
    engine = echo_engine()
    member.attach(engine)
    assert engine.run([1.25]).metrics == {"mean": 1.25}
    assert "ranks" in member.state_dict()
    member.update(math.nan)
    with pytest.raises(TypeError, match=r"^Mean: "):
        member.update("text")


def test_a_member_that_default_made_gets_its_own_selector_back():
    meters = Meters(default=lambda: Sum("n"))
    meters.update({"a": 1})
    meters.add("b", meters.pop("a"))
    meters.update({"b": 10, "n": 100})
    assert meters.compute() == {"b": 101}


def test_options_reach_the_members_of_a_collection_that_is_nested_later():
    inner = Meters({"x": Mean()})
    outer = Meters({"inner": inner}, ndigits=0)
    outer.update({"inner": {"x": 1.25}})
    assert inner["x"].compute() == 1
    outer.pop("inner")
    assert inner["x"].compute() == 1.25


def test_a_members_explicit_choice_of_the_usual_option_holds():
    meters = Meters({"own": Mean("x", nonfinite="propagate"), "inherits": Mean("x")}, nonfinite="skip")
    for value in (1, math.nan):
        meters.update({"x": value})
    assert meters.compute() == pytest.approx({"own": math.nan, "inherits": 1}, nan_ok=True)


class Key(str, enum.Enum):
    LOSS = "loss"
    AUX = "aux"


@pytest.mark.parametrize("attached", [False, True])
def test_default_takes_keys_of_any_kind(attached):
    meters, engine = Meters(default=Mean), echo_engine()
    outputs = [{Key.LOSS: 2 * n, 0.5: 0.75 * n, ("iou", 1): 0.25 * n, 7: n, Key.AUX: {None: n}} for n in (1, 3)]
    if attached:
        meters.attach(engine)
        engine.run(outputs)
    else:
        for output in outputs:
            meters.update(output)
    assert meters.compute() == {"loss": 4, "0.5": 1.5, "iou/1": 0.5, "7": 2, "aux/None": 2}


def test_default_leaves_an_enum_key_that_a_member_reads():
    meters = Meters({"total": Sum(Key.LOSS)}, default=Mean)
    meters.update({Key.LOSS: 2, "other": 1})
    assert meters.compute() == {"total": 2, "other": 1}


@pytest.mark.parametrize("change", ["add", "clear"])
def test_changes_from_a_handler_cost_work_in_proportion_to_their_number(change, monkeypatch):
    def planned_nodes(count):
        engine, meters, planned = echo_engine(), Meters(), []

        class Counting(loop.Plan):
            def __init__(self, *args):
                super().__init__(*args)
                planned.append(len(self.schedules))

        def add_all():
            for index in range(count):
                meters.add(f"m{index}", Sum("n"))

        with monkeypatch.context() as patch:
            patch.setattr(loop, "Plan", Counting)
            meters.attach(engine)
            after_iteration(engine, 1, add_all)
            if change == "clear":
                after_iteration(engine, 2, meters.clear)
            metrics = engine.run([{"n": 1}] * 3).metrics
        assert metrics == ({f"m{index}": 2 for index in range(count)} if change == "add" else {})
        return sum(planned)

    assert planned_nodes(1000) < 11 * planned_nodes(100)


def test_members_added_between_two_events_of_a_step_are_in_time_for_the_next(clock):
    engine, meters = echo_engine(clock), Meters()
    meters.attach(engine)

    @engine.on(Events.GET_BATCH_COMPLETED(once=1))
    def add():
        meters.add("laps", Stopwatch(stat="count", clock=clock))
        meters.add("rate", Throughput(clock=clock))

    assert engine.run([[0] * 4] * 3).metrics == {"laps": 2, "rate": 4}


@pytest.mark.parametrize("alpha", [5, 0, -1, math.nan, "high"])
def test_alpha_cannot_be_set_to_what_the_constructor_refuses(alpha):
    average = RunningAverage(alpha=0.5)
    with pytest.raises((TypeError, ValueError), match=r"^RunningAverage: alpha"):
        average.alpha = alpha
    average.alpha = 0.75
    for value in (8, 0):
        average.update(value)
    assert average.compute() == 6


def test_rounding_keeps_what_no_int64_holds():
    scalar, vector, huge = Sum(ndigits=0), Sum(ndigits=0), Window(ndigits=10)
    scalar.update(1e19)
    vector.update([1e19, 1.25])
    huge.update([1e305, 0.5])
    assert (scalar.compute(), vector.compute().tolist()) == (10**19, [10**19, 1])
    assert huge.compute().tolist() == [1e305, 0.5]


@pytest.mark.parametrize("ndigits", [-1, 0, 1, 2, 5, 15, 16])
def test_published_values_are_rounded_as_python_rounds(ndigits):
    generator = torch.Generator().manual_seed(ndigits + 1)
    values = (torch.randn(300, generator=generator, dtype=torch.float64) * torch.logspace(-8, 18, 300)).tolist()
    values += [2.675, 0.125, -0.375, 1.005, 0.5, 1e300, *(index / 2000 for index in range(200))]
    engine, seen = echo_engine(), []
    Mean(stat="latest", ndigits=ndigits).attach(engine, "m")
    engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: seen.append(engine.state.metrics["m"]))
    engine.run(values)
    assert seen == [round(value, ndigits) for value in values]


def test_a_member_pickles_with_what_it_inherits_and_without_its_collection():
    meters = Meters({"a": Mean(), "b": Mean(lambda output: 0)}, default=lambda: Sum(), ndigits=1)
    meters.update({"a": 1.26})
    assert pickle.loads(pickle.dumps(meters["a"])).compute() == 1.3


@pytest.mark.parametrize("nested", [False, True])
def test_a_member_whose_key_another_attachment_has_is_refused_and_the_run_goes_on(nested):
    engine, meters, late = echo_engine(), Meters(), Mean()
    (Meters({"in": meters}) if nested else meters).attach(engine)
    Sum(lambda output: 1).attach(engine, key := "in/x" if nested else "x")

    @engine.on(Events.ITERATION_COMPLETED(once=1))
    def add():
        with pytest.raises(ValueError, match=f"'{key}' is already taken"):
            meters.add("x", late)
        meters.add("y", late)

    metrics = engine.run([{"y": 5, "in": {"y": 5}}] * 3).metrics
    assert metrics == {key: 3, key.replace("x", "y"): 5}


@pytest.mark.parametrize("source", [lambda: Mean("x"), lambda: Average(lambda output: output["x"])])
def test_a_collection_with_its_own_update_feeds_an_averages_source(source):
    class Passing(Meters):
        def update(self, output):
            super().update(output)

    engine = echo_engine()
    Passing({"smooth": RunningAverage(source(), alpha=0.5)}).attach(engine)
    assert engine.run([{"x": 2}, {"x": 4}]).metrics == {"smooth": 3}


def test_detaching_as_the_run_completes_leaves_no_hooks():
    engine, model = echo_engine(), torch.nn.Linear(1, 1)
    meters = Meters({"slow": Stragglers(model)})
    meters.attach(engine)
    engine.add_event_handler(Events.COMPLETED, lambda: meters.detach(engine))
    engine.run([{}])
    assert not model._forward_hooks and not model._forward_pre_hooks
