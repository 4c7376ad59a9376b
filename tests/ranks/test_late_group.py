"""A process group that is only made once the run has begun."""

import pytest
import torch.distributed as dist
from ignite.engine import Events

from ignite_meters import Sum
from tests.ranks.jobs import echo_engine, record_metrics
from tests.support.ranks import run_ranks


def make_the_group_late(rank, event, path):
    dist.destroy_process_group()
    engine = echo_engine()
    Sum().attach(engine, "all")
    Sum(sync=[1]).attach(engine, "second", usage="epoch_wise")

    @engine.on(Events[event])
    def join():
        if not dist.is_initialized():
            dist.init_process_group("gloo", init_method=path.as_uri(), rank=rank, world_size=2)

    history = record_metrics(engine)
    return engine.run([rank + 1] * 4).metrics, history[0]


@pytest.mark.parametrize("event", ["STARTED", "EPOCH_STARTED", "ITERATION_STARTED"])
def test_all_reports_are_merged(event, tmp_path):
    results = run_ranks(make_the_group_late, 2, event, tmp_path / "store", sync_ignite=False)
    assert results == [({"all": 12, "second": 8}, {"all": 3})] * 2
