"""Caches, copies and users' own ``compute`` on real ranks. One launch serves all the cases that succeed."""

import copy
import pickle

import numpy as np
import pytest
from ignite.engine import Engine, Events

from ignite_meters import Mean, Meters, RunningAverage, Sum, Window, monitor
from tests.ranks.jobs import echo_engine, record_metrics, watch_collectives
from tests.support.ranks import run_failing_ranks, run_ranks


def monitors_loss_between_reports(rank):
    trainer, seen = Engine(lambda engine, batch: {"loss": float(engine.state.iteration - 1)}), []
    run = monitor(trainer, every=100, progress_bar=False)

    @trainer.on(Events.ITERATION_COMPLETED(once=20))
    def read():
        if rank == 0:
            str(run["loss"])
        seen.append(run["loss"].compute())

    trainer.run([[0]] * 30)
    return seen


class Clipped(RunningAverage):
    def update(self, value):
        super().update(min(value, 100))


def averages_after_a_step_that_one_rank_lacks(rank):
    engine, averages, seen = echo_engine(), [RunningAverage("x", 0.5), Clipped("x", 0.5)], []
    for index, average in enumerate(averages):
        average.attach(engine, str(index), every=100)
    engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: seen.append([each.compute() for each in averages]))
    engine.run([{"x": 4}, {"x": 12} if rank else {}])
    return seen


class Spread(Window):
    def compute(self):
        return super().compute("max") / super().compute("p0")


class Ratio(Meters):
    def compute(self):
        return {"ratio": self["a"].compute("sum") / self["b"].compute("count")}


class CachedMean(Mean):
    def compute(self):
        if self._result is None:
            self._result = super().compute()
        return self._result


def own_computes_on_uneven_ranks(rank):
    engine = echo_engine()
    Spread("a", stat="mean").attach(engine, "spread")
    Ratio({"a": Mean(), "b": Mean()}).attach(engine)
    CachedMean("a").attach(engine, "cached")
    history = record_metrics(engine)
    final = engine.run([{"a": a, "b": 0} for a in ([2, 4, 16], [8])[rank]]).metrics
    return history, final


class Doubled(RunningAverage):
    def compute(self):
        return 2 * super().compute()


def a_subclass_of_the_average_on_rank_0_alone(rank):
    engine, average = echo_engine(), Doubled(float)
    meters = Meters({"average": average})
    meters.attach(engine)
    engine.run([1 + 2 * rank])
    with watch_collectives() as calls:
        return (meters.local(), average.compute(), calls) if rank == 0 else None


class CachedAverage(RunningAverage):
    def compute(self):
        if self._result is None:
            self._result = 2 * super().compute()
        return self._result


def a_caching_average_with_a_format(rank):
    engine, average = echo_engine(), CachedAverage(float, fmt="{mean}")
    Meters({"average": average}).attach(engine)
    engine.run([1 + 2 * rank])
    return average.compute()


def members_sync(rank):
    meters = Meters({"all": Sum("x", sync=True), "listed": Sum("x")}, sync=[0])
    unsynced = Meters({"x": Sum()}, sync=False)
    for each in (meters, unsynced):
        each.update({"x": 1 + rank})
    return meters.compute(), unsynced["x"].compute(), unsynced.pop("x").compute()


def copies_on_every_rank(rank):
    original = Mean()
    original.update(rank)
    original.compute()
    twins = [copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
    for twin in twins:
        twin.update(10)
    return [each.compute() for each in (original, *twins)]


CASES = [
    monitors_loss_between_reports,
    averages_after_a_step_that_one_rank_lacks,
    own_computes_on_uneven_ranks,
    a_subclass_of_the_average_on_rank_0_alone,
    a_caching_average_with_a_format,
    members_sync,
    copies_on_every_rank,
]


def all_cases(rank):
    return [case(rank) for case in CASES]


@pytest.fixture(scope="module")
def results():
    return dict(zip(CASES, zip(*run_ranks(all_cases, 2, group_timeout=20), strict=True), strict=True))


def test_monitors_loss_is_fresh_between_reports(results):
    expected = np.average(range(20), weights=0.98 ** np.arange(20)[::-1])
    assert results[monitors_loss_between_reports] == ([pytest.approx(expected)],) * 2


def test_a_step_without_a_value_also_ends_the_published_one(results):
    assert results[averages_after_a_step_that_one_rank_lacks] == ([[4, 4], [6, 6]],) * 2


def test_a_subclasss_compute_gets_any_stat_from_the_report(results):
    rows = [(4, 5, 5), (4, 14 / 3, 14 / 3), (8, 7.5, 7.5)]
    expected = [dict(zip(("spread", "ratio", "cached"), row, strict=True)) for row in rows]
    assert results[own_computes_on_uneven_ranks] == ((expected, expected[2]), (expected[:1], expected[2]))


def test_a_subclass_of_the_average_keeps_its_published_value(results):
    assert results[a_subclass_of_the_average_on_rank_0_alone][0] == ({"average": 2}, 4, [])


def test_the_stats_of_a_format_do_not_replace_a_subclasss_cache(results):
    assert results[a_caching_average_with_a_format] == (4, 4)


def test_sync_is_inherited_only_without_a_choice_and_only_while_a_member(results):
    merged = {"all": 3, "listed": 1}
    assert results[members_sync] == ((merged, 1, 3), (merged, 2, 3))


def test_copies_merge_with_their_counterparts(results):
    assert results[copies_on_every_rank] == ([0.5, 5.25, 5.25],) * 2


def original_meets_copy(rank, how):
    original = Mean()
    twin = copy.deepcopy(original) if how == "deepcopy" else pickle.loads(pickle.dumps(original))
    original.update(1)
    twin.update(100)
    return (original, twin)[rank].compute()


@pytest.mark.parametrize("how", ["deepcopy", "pickle"])
def test_a_meter_is_never_merged_with_its_copy(how):
    for outcome in run_failing_ranks(original_meets_copy, 2, how):
        assert (outcome.error, "out of step" in outcome.message) == (RuntimeError, True)
