"""Eight live meters in each library: two rates, three running averages and three means.

Each puts Python numbers, merged over the ranks, into ``engine.state.metrics`` on every iteration. torcheval and
torchmetrics have no exponential average, so they get off with a plain mean in its place.
"""

import time
from functools import partial
from importlib.util import find_spec

import ignite.distributed as idist
import ignite.metrics
import torch
from ignite.engine import Events

from ignite_meters import Mean, Meter, Meters, RunningAverage, Throughput, Window

COUNTS = ("samples", "tokens")
SMOOTHED = ("loss", "aux_loss", "grad_norm")
AVERAGED = ("accuracy", "top5", "entropy")


def make_output(value, count=32):
    return {**dict.fromkeys(COUNTS, count), **dict.fromkeys(SMOOTHED + AVERAGED, value)}


def make_meters(**options):
    kinds = {Throughput: COUNTS, RunningAverage: SMOOTHED, Mean: AVERAGED}
    return {key: kind(output_transform=key, **options) for kind, keys in kinds.items() for key in keys}


class RootMeanSquare(Meter):
    """A meter as a user would write it."""

    stats = ("rms",)
    fields = {"squares": "sum", "weight": "sum"}  # noqa: RUF012 (as users write it)

    def measure(self, value, weight):
        return {"squares": weight * value**2, "weight": weight}

    def summarize(self, stat, fields):
        return (fields["squares"] / fields["weight"]) ** 0.5


def attach_ours(engine, every=1, **options):
    for key, meter in make_meters(**options).items():
        meter.attach(engine, key, every=every)


def attach_collection(engine):
    Meters(make_meters()).attach(engine)


def attach_eight(kind, engine):
    for key in COUNTS + SMOOTHED + AVERAGED:
        kind(key).attach(engine, key)


WAYS = {
    "Stand-alone": attach_ours,
    "Inside one `Meters`": attach_collection,
    "With `ndigits`": partial(attach_ours, ndigits=2),
    "`Window` medians": partial(attach_eight, Window),
    "Made by `Meters(default=Mean)`": lambda engine: Meters(default=Mean).attach(engine),
    "A user's own `Meter`": partial(attach_eight, RootMeanSquare),
}


def attach_ignite(engine, device="cpu"):
    for key in COUNTS:
        ignite.metrics.Frequency(lambda output, key=key: output[key], device=device).attach(engine, key)
    for key in SMOOTHED:
        average = ignite.metrics.RunningAverage(output_transform=lambda output, key=key: output[key], device=device)
        average.attach(engine, key)
    for key in AVERAGED:
        attach_ignite_mean(engine, key, key, device)


def attach_ignite_mean(engine, key, name, device="cpu"):
    mean = ignite.metrics.Average(lambda output: output[key], device=device)
    mean.attach(engine, name, usage=ignite.metrics.metric.RunningBatchWise())


def attach_torcheval(engine, device="cpu"):
    import torcheval.metrics
    from torcheval.metrics.toolkit import sync_and_compute_collection

    rates = {key: torcheval.metrics.Throughput(device=device) for key in COUNTS}
    means = {key: torcheval.metrics.Mean(device=device) for key in SMOOTHED + AVERAGED}
    metrics, distributed, before = {**rates, **means}, idist.get_world_size() > 1, time.perf_counter()

    @engine.on(Events.ITERATION_COMPLETED)
    def publish():
        nonlocal before
        output, now = engine.state.output, time.perf_counter()
        for key, rate in rates.items():
            rate.update(output[key], now - before)
        for key, mean in means.items():
            mean.update(torch.as_tensor(output[key]))
        before = now
        if distributed:
            values = sync_and_compute_collection(metrics)
        else:
            values = {key: metric.compute() for key, metric in metrics.items()}
        engine.state.metrics.update({key: float(value) for key, value in values.items()})


def attach_torchmetrics(engine, device="cpu"):
    import torchmetrics

    metrics = {key: torchmetrics.SumMetric().to(device) for key in COUNTS}
    metrics.update({key: torchmetrics.MeanMetric().to(device) for key in SMOOTHED + AVERAGED})
    start = time.perf_counter()

    @engine.on(Events.ITERATION_COMPLETED)
    def publish():
        elapsed = time.perf_counter() - start
        for key, metric in metrics.items():
            metric.update(engine.state.output[key])
            engine.state.metrics[key] = float(metric.compute()) / (elapsed if key in COUNTS else 1)


# A machine with a GPU may have no network, and so only some of them.
_LIBRARIES = {"Ignite": attach_ignite, "torcheval": attach_torcheval, "torchmetrics": attach_torchmetrics}
PEERS = {name: attach for name, attach in _LIBRARIES.items() if find_spec(name.lower())}
