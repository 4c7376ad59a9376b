"""Percentiles and windows over ranks that hold very different parts of the data."""

import numpy as np
import pytest

from ignite_meters import Quantiles, Window
from tests.ranks.jobs import watch_collectives
from tests.support.ranks import run_ranks

pytestmark = pytest.mark.usefixtures("shared_ranks")

# With 4,001 values each of these percentiles is one of the values, so the bound needs no allowance for interpolation.
SIZE = 4001
PERCENTS = (1, 10, 25, 50, 75, 90, 99)
DISTRIBUTIONS = {
    "heavy tail": lambda rng: rng.pareto(0.7, SIZE),
    "constant": lambda rng: np.full(SIZE, 3.7),
    "sorted": lambda rng: np.sort(rng.lognormal(0, 3, SIZE)),
    "two modes": lambda rng: np.concatenate([rng.normal(1, 0.01, 3000), rng.normal(1e4, 10, SIZE - 3000)]),
    "signs and zeros": lambda rng: rng.normal(0, 100, SIZE) * rng.integers(0, 2, SIZE),
    "1e-9 to 1e9": lambda rng: np.sort(10 ** rng.uniform(-9, 9, SIZE)),
}


def merge_sketches(rank, shards):
    meter = Quantiles(stat=tuple(f"p{percent}" for percent in PERCENTS))
    for chunk in np.array_split(shards[rank], 3):
        for value in chunk:
            meter.update(value)
        values = meter.compute()  # The sketches grow between the merges.
    return list(values.values())


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_percentiles_are_within_one_percent_after_uneven_merges(distribution):
    data = DISTRIBUTIONS[distribution](np.random.default_rng(0))
    expected = pytest.approx(np.percentile(data, PERCENTS).tolist(), rel=0.01, abs=0)
    assert run_ranks(merge_sketches, 3, np.split(data, [2, 3500])) == [expected] * 3


def read_last(rank, shards):
    window = Window(size=10, stat=("median", "mean", "min", "std", "count"))
    for value in shards[rank]:
        window.update(value)
    return window.compute(last=3), window.compute()


def test_last_takes_the_newest_values_of_each_rank():
    rng = np.random.default_rng(1)
    shards = [rng.normal(size=length) for length in (25, 2, 6)]
    for results in run_ranks(read_last, 3, shards):
        for values, last in zip(results, (3, 10), strict=True):
            pool = np.concatenate([shard[-last:] for shard in shards])
            expected = [np.median(pool), pool.mean(), pool.min(), pool.std(), len(pool)]
            assert list(values.values()) == pytest.approx(expected)


def read_spread_far_from_zero(rank):
    meters = [Window(size=4, stat="std"), Quantiles(stat="std")]
    for meter in meters:
        for offset in ((0, 1, 2), (3,))[rank]:
            meter.update(1e9 + offset)
    return [meter.compute() for meter in meters]


def test_merged_std_keeps_its_digits_under_a_large_mean():
    assert run_ranks(read_spread_far_from_zero, 2) == [[pytest.approx(np.std([0, 1, 2, 3]))] * 2] * 2


def largest_message(rank, stat):
    window = Window(size=5000, stat=stat)
    for value in range(5000):
        window.update(value)
    with watch_collectives() as calls:
        window.compute()
    return max(size for _, size in calls)


def test_stats_that_merge_from_partial_sums_do_not_ship_the_window():
    stats = ("mean", "unweighted_mean", "min", "max", "sum", "std", "count", "latest", "global_mean")
    assert max(run_ranks(largest_message, 2, stats)) < 200


def test_an_exact_median_ships_the_window():
    assert min(run_ranks(largest_message, 2, "median")) >= 2 * 5000
