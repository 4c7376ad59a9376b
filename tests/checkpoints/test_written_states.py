"""What is saved today is format version 3, entry for entry, and what earlier versions saved loads whole.

Each sample holds ``{1: [write(0)], 2: [write(0), write(1)]}`` from a release of its version. It is never made again.
"""

import gzip
import io
from collections.abc import Mapping
from pathlib import Path

import pytest
import torch
from ignite.engine import Engine, Events
from ignite.metrics import Average

from ignite_meters import (
    ETA,
    MFU,
    Mean,
    Memory,
    Meters,
    RunningAverage,
    StepTime,
    Stopwatch,
    Stragglers,
    Sum,
    Throughput,
    Window,
    monitor,
)
from tests.support.catalogue import CATALOGUE, random_steps
from tests.support.clock import FakeClock
from tests.support.engines import echo_engine
from tests.support.ranks import run_ranks


def make_meters(clock):
    return {
        **{name: entry.make(clock) for name, entry in CATALOGUE.items()},
        "unsynced": Sum("value", sync=False),
        "first rank": Mean("value", sync=[0]),
        "vector": Window(lambda output: [output["value"], output["weight"]], size=3),
        "recent rate": Throughput("weight", window=3, warmup=2, clock=clock),
        "of a meter": RunningAverage(Mean("value")),
        "of a metric": RunningAverage(Average(lambda output: output["value"])),
        "formula": Sum("value") / Window("weight", size=4),
        "nested": Meters({"inner": Meters({"value": Sum()}, output_transform=dict)}),
        "epoch time": Stopwatch(between=(Events.EPOCH_STARTED, Events.EPOCH_COMPLETED), clock=clock),
        "step time": StepTime(warmup=1, clock=clock),
        "time left": ETA(clock=clock),
        "stragglers": Stragglers(clock=clock),
        "utilisation": MFU(1e9, 4e9, clock=clock),
        "peak": Memory(),
    }


def write(rank):
    """Save every meter before a run, inside its second epoch and at the end of that epoch."""
    clock, states = FakeClock(), []
    trainer = Engine(lambda engine, batch: clock.advance(batch[0]["seconds"]) or batch[0])
    evaluator = echo_engine(clock, seconds=4)
    trainer.add_event_handler(Events.GET_BATCH_COMPLETED | Events.ITERATION_COMPLETED, lambda: clock.advance(0.25))
    trainer.add_event_handler(Events.ITERATION_COMPLETED(every=3), lambda: evaluator.run([0]))
    meters = make_meters(clock)
    for name, meter in meters.items():
        meter.attach(trainer, name)
    for name in ("throughput", "recent rate", "epoch time", "step time", "time left", "stragglers", "utilisation"):
        meters[name].exclude(evaluator)
    options = {"loss": "value", "tokens": "weight", "flops_per_step": 1e9, "peak_flops": 4e9, "every": 1}
    meters["monitor"] = monitor(trainer, evaluators=evaluator, progress_bar=False, clock=clock, **options)

    def save():
        states.append({name: meter.state_dict() for name, meter in meters.items()})

    save()
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=7) | Events.EPOCH_COMPLETED(once=2), save)
    trainer.run([[step.output()] * 2 for step in random_steps(seed=rank, length=5)], max_epochs=3)
    return states


def entries(thing, path=()):
    """Give every leaf of a state by its path, which ends in the leaf's type."""
    if isinstance(thing, torch.Tensor):
        return entries(thing.flatten().tolist(), (*path, thing.dtype, thing.shape))
    if not isinstance(thing, Mapping | list | tuple) or not thing:
        return {(*path, type(thing)): repr(thing) if isinstance(thing, Mapping | list) else thing}
    children = thing.items() if isinstance(thing, Mapping) else enumerate(thing)
    return {found: leaf for key, child in children for found, leaf in entries(child, (*path, key)).items()}


def read_sample(version):
    packed = Path(__file__).with_name(f"written_version_{version}.pt.gz").read_bytes()
    return torch.load(io.BytesIO(gzip.decompress(packed)), weights_only=True)


@pytest.mark.parametrize("ranks", [1, 2])
def test_what_is_written_equals_the_sample(ranks):
    written, expected = entries(run_ranks(write, 2) if ranks == 2 else [write(0)]), entries(read_sample(3)[ranks])
    assert written.keys() == expected.keys()
    differing = {path: (leaf, expected[path]) for path, leaf in written.items() if leaf != expected[path]}
    assert {path: pair for path, pair in differing.items() if pair[0] != pytest.approx(pair[1], nan_ok=True)} == {}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_numbers_in_the_sample_load_whole(version, clock):
    def named(path):
        return tuple("ranks" if key == "rank 0" else key for key in path)  # As version 1 has a rank's own snapshot.

    def numbers(state):
        return {named(path): leaf for path, leaf in entries(state).items() if "state" in path}

    for states in read_sample(version)[1][0]:
        for name, meter in make_meters(clock).items():
            meter.load_state_dict(states[name])
            loaded, saved = numbers(meter.state_dict()), numbers(states[name])
            is_new = {path: version < 3 and not {"_all_samples", "_all_tokens"}.isdisjoint(path) for path in loaded}
            assert {path: leaf for path, leaf in loaded.items() if not is_new[path]} == saved, name
