"""``every="auto"`` in one process. It reads the clock of the engine's time meters."""

import itertools
import time

import pytest
from ignite.engine import Engine

from ignite_meters import Meters, Stopwatch, Sum, Throughput
from tests.support.engines import record

FAST = 1 / 256


def intervals(clock, step_seconds, report_seconds=0):
    """Give the numbers of iterations from each report to the next, the first of which is on iteration 1."""
    engine = Engine(lambda engine, seconds: clock.advance(seconds))
    meters = Meters({"steps": Throughput(lambda output: 1, stat="count", clock=clock)})
    meters.derive("slow", lambda values: clock.advance(report_seconds) or 0)
    meters.attach(engine, every="auto")
    history = record(engine, "steps")
    assert engine.run(step_seconds).metrics["steps"] == len(step_seconds)
    reports = sorted(set(history))
    assert reports[0] == 1
    return [later - earlier for earlier, later in itertools.pairwise(reports)]


def test_values_stay_a_quarter_of_a_second_fresh(clock):
    assert intervals(clock, [FAST] * 300) == [64] * 4


@pytest.mark.parametrize("report_seconds", [0, 0.1])
def test_slow_steps_are_each_reported(clock, report_seconds):
    assert intervals(clock, [0.5] * 6, report_seconds) == [1] * 5


def test_it_follows_steps_that_get_slower(clock):
    assert intervals(clock, [FAST] * 70 + [1] * 3) == [64, 6, 1, 1]


def test_it_follows_steps_that_get_faster(clock):
    assert intervals(clock, [1] * 3 + [FAST] * 130) == [1, 1, 64, 64]


def test_costly_reports_take_under_one_percent_of_the_time(clock):
    steps = intervals(clock, [FAST] * 1500, report_seconds=FAST)
    assert len(steps) >= 3
    # A report costs as much as a step here, so one every quarter of a second would take 1.6% of the time.
    # The first report alone proves nothing, since it also sets things up.
    assert steps[0] <= 64
    assert all(100 < count < 1000 for count in steps[1:])


def test_a_fixed_interval_beside_it_is_kept(clock):
    engine = Engine(lambda engine, batch: clock.advance(1 / 16) or 1)
    Throughput(float, stat="count", clock=clock).attach(engine, "auto", every="auto")
    Sum().attach(engine, "fixed", every=3)
    auto, fixed = record(engine, "auto"), record(engine, "fixed")
    engine.run([0] * 9)
    assert (sorted(set(auto)), sorted(set(fixed))) == ([1, 5, 9], [1, 3, 6, 9])


@pytest.mark.parametrize("every", [1, "auto"])
@pytest.mark.parametrize(
    "make",
    [lambda: Stopwatch(clock=lambda: 0.0), lambda: Throughput(float, clock=time.process_time)],
    ids=["stopwatch", "rate"],
)
def test_a_clock_that_is_not_the_walls_does_not_hold_reports_back(clock, monkeypatch, make, every):
    monkeypatch.setattr(time, "perf_counter", clock)
    engine = Engine(lambda engine, batch: clock.advance(1 / 16) or 1)
    make().attach(engine, "other", every=every)
    Sum().attach(engine, every="auto")
    history = record(engine, "sum")
    engine.run([0] * 48)
    assert len(set(history)) == 12
