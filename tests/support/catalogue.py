"""Every meter, with how to make it, how to feed it and what it must say. The contract suites run over this list.

    entry, clock = CATALOGUE["mean"], FakeClock()
    meter = entry.make(clock)
    steps = random_steps(seed=0, length=9)
    entry.feed(meter, clock, steps)
    entry.check(meter.compute(), [steps])  # one list of steps for each rank

A meter is made with all its stats, so it computes a dict. Its selectors read ``Step.output()``, so it also attaches to
an engine whose step advances the clock by ``Step.seconds`` and returns that output.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from ignite_meters import Frequency, Mean, Meter, Meters, Quantiles, RunningAverage, Stopwatch, Sum, Throughput, Window
from tests.support import oracles
from tests.support.oracles import ALPHA, WINDOW

SKETCHED = ("median", "p10", "p99")


class Step(NamedTuple):
    value: float
    weight: int
    """Also the number of items, for the time meters."""
    seconds: float

    def output(self):
        return self._asdict()


def random_steps(seed, length):
    """Make steps whose seconds are multiples of 1/64, so that a fake clock adds them without rounding."""
    rng = np.random.default_rng(seed)
    return [
        Step(float(rng.uniform(0.5, 10)), int(rng.integers(1, 9)), int(rng.integers(1, 200)) / 64)
        for _ in range(length)
    ]


class RootMeanSquare(Meter):
    """A meter as a user would write it."""

    stats = ("rms", "peak")
    fields = {"squares": "sum", "weight": "sum", "peak": "max"}  # noqa: RUF012 (as users write it)

    def measure(self, value, weight):
        return {"squares": weight * value**2, "weight": weight, "peak": value.abs()}

    def summarize(self, stat, fields):
        return fields["peak"] if stat == "peak" else (fields["squares"] / fields["weight"]) ** 0.5


def _small_window():
    return Window(size=WINDOW)


def _double_loss(values):
    return 2 * values["loss"]


def _collection(clock, **options):
    members = {"loss": Mean("value", weight="weight"), "rate": Throughput("weight", clock=clock)}
    meters = Meters(members, default=_small_window, **options)
    meters.derive("double", _double_loss)
    return meters


def _plain(meter_class, *args, **settings):
    return lambda clock, **options: meter_class(*args, **{**settings, **options})


def _timed(meter_class, *args):
    return lambda clock, **options: meter_class(*args, clock=clock, **options)


def _weighted(step):
    return step.value, step.weight


def _value(step):
    return (step.value,)


def _items(step):
    return (step.weight,)


def _lap(step):
    return step.seconds, step.weight


def _output(step):
    return (step.output(),)


@dataclass(frozen=True)
class Entry:
    name: str
    build: Callable
    arguments: Callable
    """Turns a step into the arguments of ``update``."""
    oracle: Callable
    period: str = "epoch"
    """When an attached meter resets: "epoch", "run", or "mixed" for a collection."""
    sketched: tuple = ()
    """The stats that are right within 1% rather than exactly."""
    attached_oracle: Callable | None = None

    @property
    def is_collection(self):
        return self.period == "mixed"

    @property
    def stats(self):
        return tuple(self.oracle([random_steps(0, 1)]))

    def make(self, clock, **options):
        return self.build(clock, **(options if self.is_collection else {"stat": self.stats, **options}))

    def feed(self, meter, clock, steps):
        for step in steps:
            clock.advance(step.seconds)
            meter.update(*self.arguments(step))

    def expected(self, ranks, attached=False):
        oracle = self.attached_oracle if attached and self.attached_oracle else self.oracle
        return {
            stat: pytest.approx(float(value), rel=0.01 if stat in self.sketched else 1e-9, abs=1e-12)
            for stat, value in oracle(ranks).items()
        }

    def check(self, values, ranks, attached=False):
        expected = self.expected(ranks, attached)
        assert values == expected, f"{self.name}: got {values}, expected {expected}"


_ENTRIES = [
    Entry("mean", _plain(Mean, "value", weight="weight"), _weighted, oracles.mean),
    Entry("sum", _plain(Sum, "value"), _value, oracles.total),
    Entry(
        "running_average",
        _plain(RunningAverage, "value", ALPHA, weight="weight"),
        _weighted,
        oracles.running_average,
        "run",
    ),
    Entry("window", _plain(Window, "value", size=WINDOW, weight="weight"), _weighted, oracles.window, "run"),
    Entry("quantiles", _plain(Quantiles, "value"), _value, oracles.quantiles, sketched=SKETCHED),
    Entry("throughput", _timed(Throughput, "weight"), _items, oracles.throughput),
    Entry("frequency", _timed(Frequency, "weight"), _items, oracles.throughput),
    Entry("stopwatch", _timed(Stopwatch), _lap, oracles.stopwatch, "epoch", SKETCHED, oracles.attached_stopwatch),
    Entry("custom", _plain(RootMeanSquare, "value", weight="weight"), _weighted, oracles.root_mean_square),
    Entry("meters", _collection, _output, oracles.collection, "mixed"),
]
CATALOGUE = {entry.name: entry for entry in _ENTRIES}
