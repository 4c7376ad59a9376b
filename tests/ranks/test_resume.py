"""A state saved on some number of ranks, and loaded on the same or another."""

import warnings

import pytest
import torch
from ignite.engine import Events
from ignite.handlers import Checkpoint, DiskSaver

from ignite_meters import Mean, Meters, RunningAverage, Sum, Throughput, Window
from tests.ranks.jobs import deserialized, record_metrics, serialized, step_engine
from tests.support.catalogue import CATALOGUE, random_steps
from tests.support.clock import FakeClock
from tests.support.ranks import run_ranks

pytestmark = pytest.mark.usefixtures("shared_ranks")

BEFORE = [random_steps(seed, length) for seed, length in enumerate((9, 0, 3))]
AFTER = [random_steps(10 + seed, length) for seed, length in enumerate((2, 4, 1))]
AN_HOUR_LATER = 4600.0


def save_catalogue(rank, shards):
    states = {}
    for name, entry in CATALOGUE.items():
        clock = FakeClock()
        meter = entry.make(clock)
        entry.feed(meter, clock, shards[rank])
        states[name] = meter.state_dict()
    return serialized(states)


def resume_catalogue(rank, saved, shards):
    results = {}
    for name, entry in CATALOGUE.items():
        clock = FakeClock(AN_HOUR_LATER)
        meter = entry.make(clock)
        meter.load_state_dict(deserialized(saved)[name])
        entry.feed(meter, clock, shards[rank])
        results[name] = meter.compute()
    return results


@pytest.mark.parametrize("saver", [0, 2])
def test_on_the_same_number_of_ranks_each_continues_its_own_state(saver):
    saved = run_ranks(save_catalogue, 3, BEFORE)[saver]
    unbroken = [before + after for before, after in zip(BEFORE, AFTER, strict=True)]
    for results in run_ranks(resume_catalogue, 3, saved, AFTER):
        for name, entry in CATALOGUE.items():
            entry.check(results[name], unbroken)


@pytest.mark.parametrize(("saved_on", "loaded_on"), [(2, 1), (2, 3), (1, 2), (3, 2)])
def test_on_another_number_of_ranks_the_values_stay(saved_on, loaded_on):
    # Five values in all, so that they fit in one rank's window.
    shards = {1: [5], 2: [3, 2], 3: [4, 0, 1]}[saved_on]
    shards = [random_steps(seed, length) for seed, length in enumerate(shards)]
    saved = run_ranks(save_catalogue, saved_on, shards)[0]
    for results in run_ranks(resume_catalogue, loaded_on, saved, [[]] * loaded_on):
        for name, entry in CATALOGUE.items():
            expected = entry.expected(shards)
            if "per_worker" in expected:
                expected["per_worker"] = pytest.approx(results[name]["rate"] / loaded_on)
            assert results[name] == expected, name


def make_meters(clock):
    return Meters(
        {
            "sum": Sum("x"),
            "mean": Mean("x"),
            "smooth": RunningAverage("x", alpha=0.5),
            "window": Window("x", size=3, stat=("min", "count", "global_mean")),
            "items": Throughput("items", stat=("rate", "count"), clock=clock),
        },
        default=Mean,
    )


def continue_run(rank, saved, outputs):
    clock = FakeClock(1000 if saved is None else AN_HOUR_LATER)
    meters = make_meters(clock)
    if saved is not None:
        meters.load_state_dict(deserialized(saved))
    for output in outputs[rank]:
        clock.advance(10)
        meters.update(output)
    return meters.compute(), serialized(meters.state_dict())


@pytest.mark.parametrize("ranks", [1, 3])
def test_totals_are_kept_once_and_downtime_is_not_counted(ranks):
    _, saved = run_ranks(continue_run, 2, None, [[{"x": 8, "items": 500}]] * 2)[0]
    for values, _ in run_ranks(continue_run, ranks, saved, [[{"x": 0, "items": 120 / ranks}]] * ranks):
        assert values["sum"] == 16
        assert values["mean"] == values["window/global_mean"] == pytest.approx(16 / (2 + ranks))
        assert values["smooth"] == 4
        assert (values["items/count"], values["items/rate"]) == (1120, 56)


def test_a_state_survives_a_chain_of_world_sizes():
    first, saved = run_ranks(continue_run, 2, None, [[{"x": 8, "items": 500}], [{"x": 2, "items": 100}]])[0]
    for ranks in (4, 1, 3):
        values, saved = run_ranks(continue_run, ranks, saved, [[]] * ranks)[0]
        assert values == pytest.approx(first)


def test_a_smaller_world_keeps_the_newest_values_that_fit():
    outputs = [[{"x": x} for x in xs] for xs in ((1, 5, 7), (2, 5, 8))]
    _, saved = run_ranks(continue_run, 2, None, outputs)[0]
    values, _ = continue_run(0, saved, [[]])
    assert (values["window/min"], values["window/count"]) == (5, 3)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_a_key_that_only_another_rank_saw_is_saved(ranks):
    _, saved = run_ranks(continue_run, 2, None, [[{"x": 1}], [{"x": 1, "aux": {"kl": 3}}]])[0]
    assert [values["aux/kl"] for values, _ in run_ranks(continue_run, ranks, saved, [[]] * ranks)] == [3] * ranks


def save_unsynced(rank):
    meter = Sum(sync=False)
    meter.update(10**rank)
    return serialized(meter.state_dict())


def load_unsynced(rank, saved):
    meter = Sum(sync=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        meter.load_state_dict(deserialized(saved[rank]))
    return meter.compute(), [str(warning.message) for warning in caught]


def test_each_rank_loads_its_own_unsynced_state():
    assert run_ranks(load_unsynced, 2, run_ranks(save_unsynced, 2)) == [(1, []), (10, [])]


def test_loading_another_ranks_unsynced_state_warns():
    of_rank_0 = run_ranks(save_unsynced, 2)[0]
    (_, at_home), (_, [abroad]) = run_ranks(load_unsynced, 2, [of_rank_0] * 2)
    assert at_home == []
    assert "sync=False" in abroad
    assert "rank 0" in abroad


def train_with_checkpoints(rank, directory, event, resume_from):
    clock = FakeClock(AN_HOUR_LATER if resume_from else 1000)
    trainer = step_engine(clock)
    data = random_steps(rank, 8)
    # Ignite restarts the data when it resumes in mid-epoch, so the step is chosen by the iteration.
    trainer.add_event_handler(
        Events.ITERATION_STARTED, lambda: setattr(trainer.state, "batch", data[trainer.state.iteration - 1])
    )
    to_save = {"trainer": trainer, **{name: entry.make(clock) for name, entry in CATALOGUE.items()}}
    if resume_from is None:
        saver = DiskSaver(directory, require_empty=False)
        step = lambda *_: trainer.state.iteration  # noqa: E731
        trainer.add_event_handler(event, Checkpoint(to_save, saver, n_saved=None, global_step_transform=step))
    for name in CATALOGUE:
        to_save[name].attach(trainer, name)
    history = record_metrics(trainer)
    if resume_from is not None:
        Checkpoint.load_objects(to_save, torch.load(directory / f"checkpoint_{resume_from}.pt", weights_only=True))
    trainer.run(range(4), max_epochs=2)
    return history


@pytest.mark.parametrize(
    ("event", "iterations"), [("ITERATION_COMPLETED", (1, 4, 6)), ("EPOCH_COMPLETED", (4,))], ids=["mid-epoch", "epoch"]
)
def test_a_resumed_run_publishes_what_the_unbroken_run_does(tmp_path, event, iterations):
    unbroken = run_ranks(train_with_checkpoints, 2, tmp_path, Events[event], None)[0]
    assert len(unbroken) == 8
    for iteration in iterations:
        assert run_ranks(train_with_checkpoints, 2, tmp_path, None, iteration) == [unbroken[iteration:]] * 2


def test_a_mid_epoch_checkpoint_continues_its_epoch_on_more_ranks(tmp_path):
    run_ranks(train_with_checkpoints, 2, tmp_path, Events.ITERATION_COMPLETED, None)
    steps = [random_steps(0, 8)[4:], random_steps(1, 8)[4:], random_steps(2, 8)[6:]]
    for history in run_ranks(train_with_checkpoints, 3, tmp_path, None, 6):
        assert history[-1]["throughput/count"] == sum(step.weight for shard in steps for step in shard)
        assert history[-1]["sum/sum"] == pytest.approx(sum(step.value for shard in steps for step in shard))
