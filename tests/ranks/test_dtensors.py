"""A ``DTensor`` counts as its ``full_tensor()``."""

import functools

import pytest
import torch
from ignite.engine import Engine
from torch.distributed.device_mesh import DeviceMesh

from ignite_meters import Mean, Meters, Stopwatch, Sum, Window, monitor
from tests.support.catalogue import CATALOGUE, Step, random_steps
from tests.support.clock import FakeClock
from tests.support.ranks import run_ranks

if torch.__version__ < "2.5":
    pytest.skip("DTensor is public from PyTorch 2.5", allow_module_level=True)

from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

pytestmark = pytest.mark.usefixtures("shared_ranks")
STEPS = random_steps(seed=3, length=6)


@functools.cache
def mesh():
    return DeviceMesh("cpu", [0, 1])


def spread_out(number, rank, placement):
    """Make a DTensor of ``number``, of which a rank's own part is something else wherever it can be."""
    local = {"sum": number * (0.25, 0.75)[rank], "max": number - rank, "min": number + rank}.get(placement, number)
    tensor = torch.tensor(local, dtype=torch.float64, requires_grad=True)
    return DTensor.from_local(tensor, mesh(), [Replicate() if placement == "replicate" else Partial(placement)])


def compute_all(rank, placement):
    steps = [Step(spread_out(v, rank, placement), spread_out(w, rank, placement), seconds) for v, w, seconds in STEPS]
    values = {}
    for name, entry in CATALOGUE.items():
        meter = entry.make(clock := FakeClock())
        entry.feed(meter, clock, steps)
        values[name] = {stat: float(value) for stat, value in meter.compute().items()}
    return values


@pytest.mark.parametrize("placement", ["replicate", "sum", "max", "min"])
def test_values_and_weights_in_every_meter(placement):
    for values in run_ranks(compute_all, 2, placement):
        for name, entry in CATALOGUE.items():
            entry.check(values[name], [STEPS, STEPS])


def use_shards(rank):
    parameter = torch.nn.Parameter(distribute_tensor(torch.zeros(2), mesh(), [Shard(0)]))
    parameter.grad = distribute_tensor(torch.tensor([3.0, 4.0]), mesh(), [Shard(0)])
    meters = Meters({"pair": Mean(), "norm": Mean()}, default=Window)
    uneven = distribute_tensor(torch.tensor([1.0, 2.0, 3.0]), mesh(), [Shard(0)])
    pair = [spread_out(1, rank, "sum"), 2]
    meters.update({"norm": torch.nn.utils.clip_grad_norm_([parameter], 100), "uneven": uneven, "pair": pair})
    pending = spread_out(8, rank, "sum").redistribute(placements=[Replicate()], async_op=True)
    meters.update({"pending": pending.to_local()})
    watch = Stopwatch(stat="count", sync=False)
    watch.start()
    watch.stop(spread_out(4, rank, "sum"))
    return {key: torch.as_tensor(value).tolist() for key, value in meters.compute().items()}, watch.compute()


def test_shards_and_a_gradient_norm():
    assert run_ranks(use_shards, 2) == [({"pair": [1, 2], "norm": 5, "uneven": [1, 2, 3], "pending": 8}, 4)] * 2


def sum_on_part_of_the_ranks(rank):
    total = Sum(stat=("sum", "count"))
    total.update(distribute_tensor(torch.tensor(7.0), DeviceMesh("cpu", [1]), [Replicate()]))
    return total.compute()


def test_a_rank_outside_the_mesh_has_no_value():
    assert run_ranks(sum_on_part_of_the_ranks, 2) == [{"sum": 7, "count": 1}] * 2


def watch_partials(rank, is_bare):
    clock = FakeClock()

    def step(engine, batch):
        clock.advance(1)
        loss = spread_out(4, rank, "sum")
        return loss if is_bare else {"loss": loss, "tokens": spread_out(100, rank, "sum")}

    trainer = Engine(step)
    monitor(trainer, tokens=None if is_bare else "tokens", sync=[0], progress_bar=False, clock=clock)
    metrics = trainer.run([distribute_tensor(torch.ones(4), mesh(), [Shard(0)])] * 5).metrics
    return [metrics.get(key) for key in ("loss", "samples/s", "tokens/s")]


@pytest.mark.parametrize("is_bare", [False, True])
def test_monitor(is_bare):
    assert run_ranks(watch_partials, 2, is_bare) == [[pytest.approx(4), 4, None if is_bare else 100]] * 2
