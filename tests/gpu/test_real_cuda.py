"""What the stand-ins show, on a real GPU."""

import contextlib

import pytest
import torch

from ignite_meters import Mean, Stopwatch
from tests.support.catalogue import CATALOGUE, Step, random_steps
from tests.support.engines import echo_engine

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:Synchronization debug mode")]

# About a tenth of a second of work.
BUSY_CYCLES = 200_000_000


@contextlib.contextmanager
def waiting_is_an_error():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def on_gpu(number):
    return torch.tensor(number, dtype=torch.float64, device="cuda")


@pytest.mark.parametrize("entry", CATALOGUE.values(), ids=CATALOGUE)
@pytest.mark.parametrize("weights", [on_gpu, float], ids=["gpu weights", "host weights"])
def test_updates_never_wait_and_values_are_right(entry, clock, weights):
    steps = random_steps(seed=0, length=1030)
    gpu_steps = [Step(on_gpu(value), weights(weight), seconds) for value, weight, seconds in steps]
    meter = entry.make(clock) if entry.is_collection else entry.make(clock, nonfinite="skip")
    with waiting_is_an_error():
        entry.feed(meter, clock, gpu_steps)
    entry.check({stat: float(value) for stat, value in meter.compute().items()}, [steps])


def test_an_attached_meter_waits_only_when_it_reports():
    def batches():
        yield loss
        with waiting_is_an_error():
            yield from [loss] * 5

    engine, loss = echo_engine(), on_gpu([1.0, 2.0])
    Mean().attach(engine, "loss", every=100)
    result = engine.run(batches()).metrics["loss"]
    assert result.is_cpu
    assert result.tolist() == [1, 2]


def test_stopwatch_gives_the_device_time_without_waiting():
    watch = Stopwatch(device="cuda", unit="ms")
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(BUSY_CYCLES)
    with waiting_is_an_error():
        before.record()
        with watch:
            torch.cuda._sleep(BUSY_CYCLES)
        after.record()
    assert not after.query()
    measured = watch.compute()
    after.synchronize()
    assert measured == pytest.approx(before.elapsed_time(after), rel=0.05)
