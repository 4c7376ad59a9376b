"""However the data is dealt to the ranks, the merged value is that of the whole."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from ignite_meters import Mean, Quantiles, Sum, Window
from tests.support.catalogue import CATALOGUE, Step
from tests.support.clock import FakeClock
from tests.support.ranks import run_ranks

pytestmark = pytest.mark.usefixtures("shared_ranks")

# Each example starts real processes, which is too slow for shrinking.
few_examples = settings(max_examples=6, derandomize=True, deadline=None, database=None, phases=[Phase.generate])

steps = st.builds(
    Step, st.integers(-8000, 8000).map(lambda n: n / 8), st.integers(1, 50), st.integers(1, 200).map(lambda n: n / 64)
)


@st.composite
def dealt(draw, items):
    """Draw some items, and deal them to two to four ranks, of which some may get none."""
    shards = [[] for _ in range(draw(st.integers(2, 4)))]
    for item in draw(st.lists(items, min_size=1, max_size=30)):
        shards[draw(st.integers(0, len(shards) - 1))].append(item)
    return shards


def compute_whole_catalogue(rank, shards):
    results = {}
    for name, entry in CATALOGUE.items():
        clock = FakeClock()
        meter = entry.make(clock)
        entry.feed(meter, clock, shards[rank])
        results[name] = meter.compute()
    return results


@few_examples
@given(dealt(steps))
def test_every_meter_matches_its_oracle_on_any_split(shards):
    results = run_ranks(compute_whole_catalogue, len(shards), shards)
    assert results == [results[0]] * len(shards)
    for name, entry in CATALOGUE.items():
        entry.check(results[0][name], shards)


def compute_order_free_stats(rank, shards):
    weighted = [
        Mean(stat=("mean", "sum", "weight", "count")),
        Window(size=30, stat=("mean", "median", "p90", "min", "max", "std", "global_mean")),
    ]
    plain = [Sum(stat=("sum", "count")), Quantiles(stat=("median", "p1", "p90", "mean", "min", "max", "std"))]
    for step in shards[rank]:
        for meter in weighted:
            meter.update(step.value, step.weight)
        for meter in plain:
            meter.update(step.value)
    return [meter.compute() for meter in weighted + plain]


@few_examples
@given(dealt(steps))
def test_any_split_gives_what_one_process_gives(shards):
    alone = compute_order_free_stats(0, [[step for shard in shards for step in shard]])
    for merged in run_ranks(compute_order_free_stats, len(shards), shards):
        assert merged == [pytest.approx(values, rel=1e-9, abs=1e-9) for values in alone]


def compute_vector_means(rank, shards):
    meters = [Mean(), Window(size=30, stat="mean")]
    for meter in meters:
        for step in shards[rank]:
            meter.update((step.value, step.seconds), step.weight)
    return [meter.compute().tolist() for meter in meters]


@few_examples
@given(dealt(steps))
def test_vectors_merge_element_by_element(shards):
    table = np.array([step for shard in shards for step in shard])
    expected = pytest.approx(np.average(table[:, [0, 2]], axis=0, weights=table[:, 1]).tolist())
    assert run_ranks(compute_vector_means, len(shards), shards) == [[expected] * 2] * len(shards)
