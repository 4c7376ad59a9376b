"""Small cases on two ranks whose answers can be worked out by hand."""

import math

import numpy as np
import pytest
import torch

from ignite_meters import Frequency, Mean, Meters, RunningAverage, Stopwatch, Sum, Throughput, Window
from tests.ranks.jobs import echo_engine
from tests.support.clock import FakeClock
from tests.support.ranks import run_failing_ranks, run_ranks

pytestmark = pytest.mark.usefixtures("shared_ranks")


def compute(rank, meter_class, options, updates):
    meter = meter_class(**options)
    for arguments in updates[rank]:
        meter.update(*arguments)
    return meter.compute()


def on_both(meter_class, rank_0, rank_1, **options):
    return run_ranks(compute, 2, meter_class, options, (rank_0, rank_1))


def rate_of_100_items(rank, meter_class):
    clock = FakeClock(now=1e6 * rank)
    meter = meter_class(clock=clock)
    clock.advance((1, 3)[rank])
    meter.update(100)
    return meter.compute()


@pytest.mark.parametrize("meter_class", [Throughput, Frequency])
def test_a_rate_is_all_items_over_the_longest_time(meter_class):
    assert run_ranks(rate_of_100_items, 2, meter_class) == [pytest.approx(200 / 3)] * 2


def rate_after_slow_start(rank, options):
    clock = FakeClock()
    meter = Throughput(clock=clock, **options)
    for seconds in ((91, 1, 1), (50, 2, 2))[rank]:
        clock.advance(seconds)
        meter.update(100)
    return meter.compute()


@pytest.mark.parametrize("options", [{"warmup": 1}, {"window": 2}], ids=str)
def test_a_slow_start_is_left_out_on_every_rank(options):
    assert run_ranks(rate_after_slow_start, 2, options) == [100, 100]


def test_a_mean_is_weighted_across_ranks():
    assert on_both(Mean, [(1, 3)], [(5, 1)]) == [2, 2]


def test_a_running_average_is_weighted_across_ranks():
    assert on_both(RunningAverage, [(1, 3)], [(5, 1)]) == [2, 2]


@pytest.mark.parametrize(
    "zero", [0, False, np.int8(0), torch.tensor(0), torch.tensor(0, dtype=torch.bfloat16)], ids=repr
)
def test_number_types_may_differ_between_ranks(zero):
    assert on_both(Mean, [(1.5,)], [(zero,)]) == [0.75, 0.75]


def test_large_counts_stay_exact():
    assert on_both(Sum, [(2**50,)], [(1,)]) == [2**50 + 1] * 2


@pytest.mark.parametrize("meter_class", [Mean, Sum, RunningAverage])
def test_a_rank_without_updates_learns_the_shape(meter_class):
    assert [value.tolist() for value in on_both(meter_class, [((1, 2, 3),)], [])] == [[1, 2, 3]] * 2


def test_windows_are_pooled():
    assert on_both(Window, [(1,), (2,)], [(3,), (100,)]) == [2.5, 2.5]


def test_a_stopwatch_totals_the_longest_rank_and_averages_all_items():
    expected = {"mean": 1.0, "total": 5.0, "count": 8.0}
    assert on_both(Stopwatch, [(1, 2), (2, 2)], [(5, 4)], stat=tuple(expected)) == [expected] * 2


def test_a_fully_masked_rank_does_not_spoil_the_mean():
    assert on_both(Mean, [(2, 5)], [(math.nan, 0)]) == [2, 2]


def test_a_nan_on_one_rank_reaches_all():
    assert [math.isnan(value) for value in on_both(Mean, [(2,)], [(math.nan,)])] == [True, True]


def test_skipped_values_are_counted_over_ranks():
    values = on_both(Mean, [(1,), (math.inf,)], [(math.nan,), (3,)], nonfinite="skip", stat=("mean", "nonfinite"))
    assert values == [{"mean": 2, "nonfinite": 2}] * 2


def test_a_refused_nan_on_one_rank_raises_on_all():
    outcomes = run_failing_ranks(compute, 2, Mean, {"nonfinite": "raise"}, ([(1,)], [(math.nan,)]))
    assert [outcome.error for outcome in outcomes] == [ValueError] * 2
    assert all(outcome.message.startswith("Mean") and "nonfinite" in outcome.message for outcome in outcomes)


def publish_beside_a_nan(rank):
    engine = echo_engine()
    Mean("bad").attach(engine)
    Mean("good").attach(engine)
    return engine.run([{"bad": (math.nan, math.inf)[rank], "good": rank}]).metrics["good"]


def test_a_nan_does_not_leak_into_the_meters_that_share_its_message():
    assert run_ranks(publish_beside_a_nan, 2) == [0.5, 0.5]


def collect_keys(rank, outputs):
    meters = Meters(default=Mean)
    for output in outputs[rank]:
        meters.update(output)
    return meters.compute()


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        (([{"loss": 1, "acc": 0.5}], [{"loss": 3}]), {"loss": 2, "acc": 0.5}),
        (([{"a": 1, "b": 10}], [{"b": 30, "a": 3}]), {"a": 2, "b": 20}),
        (([{"a": 1}], [{"aux": {"kl": 2}}]), {"a": 1, "aux/kl": 2}),
        (([], [{"a": 1}]), {"a": 1}),
    ],
    ids=["missing", "reordered", "disjoint", "none"],
)
def test_ranks_may_see_different_keys(outputs, expected):
    assert run_ranks(collect_keys, 2, outputs) == [expected] * 2


def derive_from_hidden(rank):
    meters = Meters({"_right": Sum("right"), "_seen": Sum("seen")})
    meters.derive("accuracy", lambda values: values["_right"] / values["_seen"])
    meters.update(({"right": 1, "seen": 1}, {"right": 0, "seen": 3})[rank])
    return meters.compute(), meters.format()


def test_derived_and_formatted_values_are_the_merged_ones():
    assert run_ranks(derive_from_hidden, 2) == [({"accuracy": 0.25}, "accuracy: 0.25")] * 2
