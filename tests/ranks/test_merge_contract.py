"""Every meter in the catalogue, merged over real ranks, against its single-process oracle."""

import pytest
from ignite.engine import Events
from ignite.exceptions import NotComputableError

from tests.ranks.jobs import record_metrics, step_engine, watch_collectives
from tests.support.catalogue import CATALOGUE, random_steps
from tests.support.clock import FakeClock
from tests.support.ranks import run_ranks

pytestmark = [pytest.mark.parametrize("name", CATALOGUE), pytest.mark.usefixtures("shared_ranks")]

UNEVEN = [random_steps(seed, length) for seed, length in enumerate((23, 2, 9))]


def fed(name, steps, **options):
    entry, clock = CATALOGUE[name], FakeClock()
    meter = entry.make(clock, **options)
    entry.feed(meter, clock, steps)
    return meter, clock


def compute(rank, name, shards, options):
    return fed(name, shards[rank], **options)[0].compute()


def test_every_stat_is_right_on_three_uneven_ranks(name):
    results = run_ranks(compute, 3, name, UNEVEN, {})
    CATALOGUE[name].check(results[0], UNEVEN)
    assert results == [results[0]] * 3


def test_ranks_without_data_get_the_value_too(name):
    shards = [[], UNEVEN[0], []]
    for values in run_ranks(compute, 3, name, shards, {}):
        CATALOGUE[name].check(values, shards)


def test_a_list_of_ranks_merges_only_those(name):
    for values in run_ranks(compute, 3, name, UNEVEN, {"sync": [1, 2]}):
        CATALOGUE[name].check(values, UNEVEN[1:])


def compute_one_stat_at_a_time(rank, name):
    meter, _ = fed(name, UNEVEN[rank])
    if CATALOGUE[name].is_collection:
        return {key: meter[key].compute() for key in ("loss", "rate", "seconds")}
    return {stat: meter.compute(stat) for stat in CATALOGUE[name].stats}


def test_a_stat_is_the_same_when_asked_for_alone(name):
    expected = CATALOGUE[name].expected(UNEVEN)
    expected.pop("double", None)
    assert run_ranks(compute_one_stat_at_a_time, 3, name) == [expected] * 3


def read_between_updates(rank, name):
    meter, clock = fed(name, UNEVEN[rank][:1])
    first, second, own = meter.compute(), meter.compute(), meter.local()
    CATALOGUE[name].feed(meter, clock, UNEVEN[rank][1:])
    return first, second, own, meter.compute()


def test_merging_leaves_each_ranks_state_as_it_was(name):
    entry = CATALOGUE[name]
    for rank, (first, second, own, final) in enumerate(run_ranks(read_between_updates, 3, name)):
        entry.check(first, [steps[:1] for steps in UNEVEN])
        assert second == first
        entry.check(own, [UNEVEN[rank][:1]])
        entry.check(final, UNEVEN)


def compute_after_reset(rank, name):
    meter, clock = fed(name, UNEVEN[0])
    meter.compute()
    meter.reset()
    try:
        empty = meter.compute()
    except NotComputableError:
        empty = "not computable"
    CATALOGUE[name].feed(meter, clock, UNEVEN[1 + rank])
    return empty, meter.compute()


def test_a_reset_meter_is_empty_on_all_ranks_and_then_merges_afresh(name):
    entry = CATALOGUE[name]
    for empty, refilled in run_ranks(compute_after_reset, 2, name):
        if entry.is_collection:
            assert empty == {}
        elif name == "sum":
            assert empty == {"sum": 0, "count": 0}
        else:
            assert empty == "not computable"
        entry.check(refilled, UNEVEN[1:])


def update_and_look(rank, name):
    with watch_collectives() as calls:
        meter, _ = fed(name, UNEVEN[rank])
        str(meter), repr(meter), meter.local()
        values = meter.compute(sync=False)
        meter.reset()
    return calls, values


def test_updating_and_local_reads_never_communicate(name):
    for rank, (calls, values) in enumerate(run_ranks(update_and_look, 2, name, sync_ignite=False)):
        assert calls == []
        CATALOGUE[name].check(values, [UNEVEN[rank]])


def run_attached(rank, name):
    clock = FakeClock()
    engine = step_engine(clock)
    CATALOGUE[name].make(clock).attach(engine, "m")
    live, final = record_metrics(engine), record_metrics(engine, Events.COMPLETED)
    engine.run(UNEVEN[rank])
    return [{key.removeprefix("m/"): value for key, value in metrics.items()} for metrics in live + final]


def test_attached_on_uneven_ranks_each_report_covers_all_data_so_far(name):
    for *live, final in run_ranks(run_attached, 3, name):
        for seen, values in enumerate(live, start=1):
            CATALOGUE[name].check(values, [steps[:seen] for steps in UNEVEN], attached=True)
        CATALOGUE[name].check(final, UNEVEN, attached=True)
