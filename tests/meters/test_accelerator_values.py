"""Values on an accelerator stay there until a report, and give the same numbers as values on the host."""

import gc
import math
import weakref

import numpy as np
import pytest
import torch
from ignite.engine import Events

from ignite_meters import Mean, Meters, RunningAverage, Sum, Throughput, Window
from tests.support.catalogue import CATALOGUE, Step, random_steps
from tests.support.devices import Operations, RemoteTensor, remote
from tests.support.engines import echo_engine, record

# A meter that nobody reads folds its updates on the device after this many.
FOLD = 1024
every_meter = pytest.mark.parametrize("entry", CATALOGUE.values(), ids=CATALOGUE)
VALUE_METERS = ["mean", "sum", "running_average", "window", "quantiles", "custom"]


@pytest.fixture(autouse=True)
def _count_copies_from_zero(monkeypatch):
    monkeypatch.setattr(RemoteTensor, "copies_to_host", 0)


@pytest.fixture
def short_backlog(monkeypatch):
    monkeypatch.setattr("ignite_meters.states.backlog.MAX_PENDING", 4)


def on_device(steps):
    return [Step(remote(value), remote(weight), seconds) for value, weight, seconds in steps]


def floats(values):
    return {stat: float(value) for stat, value in values.items()}


@every_meter
@pytest.mark.parametrize("nonfinite", ["propagate", "skip", "raise"])
@pytest.mark.usefixtures("short_backlog")
def test_update_never_reads_and_launches_one_kernel_for_each_tensor(entry, clock, nonfinite):
    meter = entry.make(clock) if entry.is_collection else entry.make(clock, nonfinite=nonfinite)
    # Any read of a meta tensor raises.
    step = Step(torch.empty((), device="meta"), torch.empty((), dtype=torch.int64, device="meta"), 1.0)
    with Operations() as operations:
        entry.feed(meter, clock, [step] * 3)
    assert 3 <= len(operations.names) <= 3 * (3 if entry.is_collection else 2)
    entry.feed(meter, clock, [step] * 10)


@pytest.mark.parametrize("name", ["mean", "running_average", "window", "quantiles", "throughput"])
def test_folding_adds_few_kernels_to_an_update(name, clock):
    entry, value = CATALOGUE[name], torch.empty((), device="meta")
    meter = entry.make(clock)
    with Operations() as operations:
        entry.feed(meter, clock, [Step(value, value if name == "throughput" else 2, 1.0)] * FOLD)
    assert FOLD < len(operations.names) < 1.2 * FOLD


@every_meter
def test_values_are_right_past_a_full_backlog(entry, clock):
    meter, steps = entry.make(clock), random_steps(seed=7, length=FOLD + 3)
    entry.feed(meter, clock, on_device(steps))
    assert RemoteTensor.copies_to_host == 0
    entry.check(floats(meter.compute()), [steps])
    assert meter.compute() == meter.local()
    assert RemoteTensor.copies_to_host == 1


@every_meter
@pytest.mark.parametrize("read_every", [1, 3, 4, 9, 27])
@pytest.mark.usefixtures("short_backlog")
def test_host_and_device_values_mix_in_order(entry, clock, read_every):
    meter, steps, rng = entry.make(clock), random_steps(seed=8, length=27), np.random.default_rng(read_every)
    for length, (value, weight, seconds) in enumerate(steps, start=1):
        value, weight = (remote(number) if rng.random() < 0.5 else number for number in (value, weight))
        entry.feed(meter, clock, [Step(value, weight, seconds)])
        if length % read_every == 0:
            entry.check(floats(meter.compute()), [steps[:length]])


@pytest.mark.parametrize("name", VALUE_METERS)
@pytest.mark.parametrize("position", [0, 3, 6])
@pytest.mark.usefixtures("short_backlog")
def test_skipping_on_the_device(name, clock, position):
    entry, steps = CATALOGUE[name], random_steps(seed=9, length=6)
    meter = entry.make(clock, nonfinite="skip")
    bad = [Step(value, 1, 0) for value in (math.nan, math.inf, -math.inf, math.nan, math.nan)]
    entry.feed(meter, clock, on_device([*steps[:position], *bad, *steps[position:]]))
    entry.check(floats(meter.compute()), [steps])
    assert meter.compute("nonfinite") == 5


@pytest.mark.parametrize("name", ["mean", "running_average", "window", "custom"])
@pytest.mark.parametrize("position", [0, 3, 6])
@pytest.mark.usefixtures("short_backlog")
def test_masked_batches_on_the_device(name, clock, position):
    entry, steps = CATALOGUE[name], random_steps(seed=10, length=6)
    meter = entry.make(clock, nonfinite="raise")
    entry.feed(meter, clock, on_device([*steps[:position], *[Step(math.nan, 0, 0)] * 5, *steps[position:]]))
    entry.check(floats(meter.compute()), [steps])


@pytest.mark.parametrize(
    "make",
    [
        Mean,
        Sum,
        lambda: Window(size=6, stat="mean"),
        lambda: RunningAverage("x", alpha=0.5),
        lambda: RunningAverage("x", alpha=0.5, debias=True),
        lambda: RunningAverage("x", alpha=1.0),
    ],
    ids=["mean", "sum", "window", "running", "debiased", "frozen"],
)
@pytest.mark.usefixtures("short_backlog")
def test_shaped_values_give_what_the_host_gives(make):
    host, device = make(), make()
    for row in np.random.default_rng(0).normal(size=(14, 2, 3)):
        host.update(row)
        device.update(remote(row))
    assert type(device.compute()) is torch.Tensor
    torch.testing.assert_close(device.compute(), host.compute())


@pytest.mark.usefixtures("short_backlog")
def test_a_windowed_rate_with_warmup(clock):
    meter = Throughput(window=3, warmup=2, clock=clock)
    for step in range(1, 13):
        clock.advance(step)
        meter.update(remote(step**2))
    assert meter.compute() == (100 + 121 + 144) / (10 + 11 + 12)


@pytest.mark.parametrize("later_updates", [0, 8])
@pytest.mark.parametrize(
    ("update", "complaint"), [((1.0, -1.0), "negative weight"), ((math.nan, 1.0), "nonfinite='raise'")]
)
@pytest.mark.usefixtures("short_backlog")
def test_bad_values_raise_on_every_read_until_reset(update, complaint, later_updates):
    meter = Mean(nonfinite="raise")
    meter.update(*map(remote, update))
    for _ in range(later_updates):
        meter.update(remote(1.0))
    for read in (meter.compute, meter.local, meter.compute):
        with pytest.raises(ValueError, match=f"^Mean.*{complaint}"):
            read()
    meter.reset()
    meter.update(remote(2.0))
    assert meter.compute() == 2


def test_a_negative_count_raises_when_read(clock):
    meter = Throughput(clock=clock)
    clock.advance(1)
    meter.update(remote(-1))
    with pytest.raises(ValueError, match=r"^Throughput.*negative count"):
        meter.compute()


def test_a_tensor_that_is_updated_in_place():
    meter, buffer = Mean(), remote(1.0)
    meter.update(buffer)
    meter.update(buffer.fill_(3))
    buffer.fill_(100)
    assert meter.compute() == 2


@pytest.mark.usefixtures("short_backlog")
def test_low_precision_values_are_added_in_float64():
    meter = Sum()
    for value in [256, *[1] * 10]:
        meter.update(remote(value, torch.bfloat16))
    assert meter.compute() == 266


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_neither_the_tensor_nor_its_graph_is_kept(device, shape):
    leaf = torch.ones(shape, device=device, dtype=torch.float64, requires_grad=True)
    loss, meters = leaf * 2, [Mean(), Window(), RunningAverage("loss")]
    for meter in meters * 2:
        meter.update(loss, loss.sum())
    alive = [weakref.ref(leaf), weakref.ref(loss)]
    del leaf, loss
    assert [reference() for reference in alive] == [None, None]


@pytest.mark.usefixtures("short_backlog")
def test_unread_values_take_bounded_memory(clock):
    def tensors_held_after(length):
        for entry, meter in meters:
            entry.feed(meter, clock, on_device(random_steps(seed=0, length=length)))
        return sum(thing.numel() for thing in gc.get_objects() if type(thing) is RemoteTensor)

    gc.collect()
    meters = [(entry, entry.make(clock)) for entry in CATALOGUE.values()]
    assert tensors_held_after(8) >= tensors_held_after(40) > 0


def test_a_checkpoint_holds_values_that_are_still_on_the_device():
    source, target = Mean(), Mean()
    source.update(remote(2.0))
    target.update(remote(100.0))
    target.load_state_dict(source.state_dict())
    assert target.compute() == 2


def test_a_report_makes_one_copy_for_all_meters(clock):
    engine = echo_engine(clock)
    for meter in (Mean("a", weight="n"), RunningAverage("b"), Throughput("n", clock=clock), Meters(default=Window)):
        meter.attach(engine, "all" if isinstance(meter, Meters) else None, every=5)
    history = record(engine)
    copies = []
    engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: copies.append(RemoteTensor.copies_to_host))
    engine.run([{"a": remote(1.0), "b": remote(2.0, torch.float16), "n": remote(4, torch.int64)}] * 10)
    assert copies == [1, 1, 1, 1, 2, 2, 2, 2, 2, 3]
    assert RemoteTensor.copies_to_host == 3
    assert history[-1] == pytest.approx({"a": 1, "b": 2, "n/s": 4, "all/a": 1, "all/b": 2, "all/n": 4})
