"""Attached meters on ranks that do not run the same iterations."""

import random

import pytest
from ignite.engine import Engine, Events
from ignite.metrics import Average

from ignite_meters import Mean, Meters, RunningAverage, Sum, Throughput
from tests.ranks.jobs import echo_engine, record_metrics
from tests.support.clock import FakeClock
from tests.support.ranks import run_ranks

pytestmark = pytest.mark.usefixtures("shared_ranks")


def live_mean(rank, shards, options):
    engine = echo_engine()
    Mean().attach(engine, "mean", **options)
    return engine.run(shards[rank]).metrics


@pytest.mark.parametrize("options", [{}, {"every": 2}, {"every": "auto"}, {"usage": "epoch_wise"}], ids=str)
def test_both_ranks_finish_with_the_mean_of_all_values(options):
    assert run_ranks(live_mean, 2, ([1, 2, 3], [10]), options) == [{"mean": 4}] * 2


def test_a_rank_whose_steps_give_nothing_gets_the_others_value():
    assert run_ranks(live_mean, 2, ([None] * 3, [1, 3]), {}) == [{"mean": 2}] * 2


def test_no_data_on_any_rank_publishes_nothing():
    assert run_ranks(live_mean, 2, ([None] * 3, [None]), {}) == [{}, {}]


def run_over_iterator(rank, shards):
    engine = echo_engine()
    Mean().attach(engine, "mean")
    return engine.run(iter(shards[rank])).metrics


@pytest.mark.parametrize("shards", [([1, 2, 3], [10]), ([], [3, 5]), ([3, 5], [])], ids=str)
def test_data_of_unknown_length_may_be_uneven_or_empty(shards):
    assert run_ranks(run_over_iterator, 2, shards) == [{"mean": 4}] * 2


def sum_each_epoch(rank, lengths, every):
    engine = echo_engine()
    Sum(lambda value: value * engine.state.epoch).attach(engine, "epoch", every=every)
    Sum().attach(engine, "run", "running_batch_wise", every=every)
    history = record_metrics(engine, Events.EPOCH_COMPLETED)
    engine.run([10**rank] * lengths[rank], max_epochs=3)
    return history


@pytest.mark.parametrize("every", [1, 2, 3, "auto"])
def test_epochs_of_different_lengths_never_mix(every):
    expected = [{"epoch": 417 * epoch, "run": 417 * epoch} for epoch in (1, 2, 3)]
    assert run_ranks(sum_each_epoch, 3, (7, 1, 4), every) == [expected] * 3


def sum_at_two_intervals(rank):
    engine = echo_engine()
    Sum().attach(engine, "often", every=2)
    Sum().attach(engine, "seldom", every=5)
    history = record_metrics(engine, Events.EPOCH_COMPLETED)
    engine.run([10**rank] * (7, 4)[rank], max_epochs=3)
    return history


def test_meters_with_different_intervals_survive_uneven_epochs():
    assert run_ranks(sum_at_two_intervals, 2) == [[{"often": 47, "seldom": 47}] * 3] * 2


def stop_rank_1_early(rank, how, max_epochs):
    engine = echo_engine()
    Sum().attach(engine, "run", "running_batch_wise")
    if rank == 1:
        engine.add_event_handler(Events.ITERATION_COMPLETED(once=2), getattr(engine, how))
    return engine.run([10**rank] * 4, max_epochs=max_epochs).metrics["run"]


@pytest.mark.parametrize(
    ("how", "max_epochs", "total"), [("terminate", 1, 24), ("terminate", 3, 32), ("terminate_epoch", 2, 68)]
)
def test_a_rank_that_stops_early_waits_for_the_others_total(how, max_epochs, total):
    assert run_ranks(stop_rank_1_early, 2, how, max_epochs) == [total] * 2


def terminate_everywhere(rank, ends):
    engine = echo_engine()
    Sum().attach(engine, "sum", every=100)
    engine.add_event_handler(Events.ITERATION_COMPLETED(once=ends[rank]), engine.terminate)
    return engine.run([10**rank] * 9, max_epochs=3).metrics


def test_terminating_at_different_iterations_publishes_the_partial_epoch():
    assert run_ranks(terminate_everywhere, 2, (5, 2)) == [{"sum": 25}] * 2


def test_an_epoch_that_a_rank_left_behind_is_not_added_to_a_later_one():
    assert run_ranks(terminate_everywhere, 2, (9 + 3, 2)) == [{"sum": 3}] * 2


def interrupt_rank_1(rank):
    engine = echo_engine()
    Sum().attach(engine, "sum")
    if rank == 0:
        return engine.run([1] * 4).metrics
    engine.add_event_handler(Events.ITERATION_COMPLETED(once=2), engine.interrupt)
    engine.run([10] * 4)
    return engine.run([10] * 4).metrics


def test_a_rank_may_be_interrupted_alone():
    assert run_ranks(interrupt_rank_1, 2) == [{"sum": 44}] * 2


def validate_on_uneven_shards(rank, every):
    trainer, evaluator = echo_engine(), echo_engine()
    RunningAverage(output_transform=float).attach(trainer, "loss")
    Mean().attach(evaluator, "loss", every=every)
    scores = []

    @trainer.on(Events.ITERATION_COMPLETED(every=2))
    def validate():
        shard = ([1, 2, 3], [10])[rank]
        scores.append(evaluator.run([value * trainer.state.iteration for value in shard]).metrics["loss"])

    history = record_metrics(trainer)
    trainer.run([100] * 3, max_epochs=2)
    return [metrics["loss"] for metrics in history], scores


@pytest.mark.parametrize("every", [1, "auto"])
def test_a_nested_evaluator_on_uneven_shards_never_merges_with_the_trainer(every):
    assert run_ranks(validate_on_uneven_shards, 2, every) == [(pytest.approx([100] * 6), [8, 16, 24])] * 2


def meet_keys_late(rank):
    engine = echo_engine()
    Meters(default=Mean).attach(engine, "train")
    history = record_metrics(engine)
    outputs = (
        [{"loss": 1}, {"loss": 1, "acc": 0.5}, {"loss": 1}, {"aux": {"kl": 7}}],
        [{"loss": 3}, {"loss": 3}, {"acc": 1, "loss": 3}],
    )
    return engine.run(outputs[rank]).metrics, history[:3]


def test_a_key_may_first_appear_on_one_rank_in_mid_run():
    live = [{"train/loss": 2}, {"train/loss": 2, "train/acc": 0.5}, {"train/loss": 2, "train/acc": 0.75}]
    assert run_ranks(meet_keys_late, 2) == [({**live[-1], "train/aux/kl": 7}, live)] * 2


def attach_in_either_order(rank):
    engine = echo_engine()
    for key in ("ab", "ba")[rank]:
        Mean(key).attach(engine)
    return engine.run([{"a": 1 + rank, "b": 10 + rank}]).metrics


def test_the_order_of_attaching_may_differ():
    assert run_ranks(attach_in_either_order, 2) == [{"a": 1.5, "b": 10.5}] * 2


def publish_arithmetic(rank):
    engine = echo_engine()
    (Sum("right") / Sum("seen")).attach(engine, "accuracy")
    return engine.run(([{"right": 1, "seen": 1}], [{"right": 0, "seen": 1}] * 3)[rank]).metrics


def test_arithmetic_on_meters_works_on_uneven_ranks():
    assert run_ranks(publish_arithmetic, 2) == [{"accuracy": 0.25}] * 2


def random_run(seed):
    """Choose how to attach two meters, and for each of three ranks an epoch length and an iteration to end at."""
    rng = random.Random(seed)
    choices = [{"every": 1}, {"every": 2}, {"every": 3}, {"every": "auto"}, {"usage": "epoch_wise"}]
    lengths = [rng.randint(1, 5) for _ in range(3)]
    return rng.choices(choices, k=2), lengths, [rng.choice([rng.randint(1, 3 * n), 99]) for n in lengths]


def sum_in_random_runs(rank, seeds):
    results = []
    for options, lengths, ends in map(random_run, seeds):
        engine = echo_engine()
        for name, chosen in zip("ab", options, strict=True):
            Sum().attach(engine, name, **chosen)
        engine.add_event_handler(Events.ITERATION_COMPLETED(once=ends[rank]), engine.terminate)
        history = record_metrics(engine, Events.EPOCH_COMPLETED)
        results.append((history, engine.run([10**rank] * lengths[rank], max_epochs=3).metrics))
    return results


def test_any_mix_of_lengths_intervals_and_early_ends_sums_each_epoch():
    seeds = range(16)
    by_rank = run_ranks(sum_in_random_runs, 3, seeds)
    for seed in seeds:
        _, lengths, ends = random_run(seed)
        totals = [
            sum(10**rank * min(max(ends[rank] - epoch * lengths[rank], 0), lengths[rank]) for rank in range(3))
            for epoch in range(3)
        ]
        expected = [{"a": total, "b": total} for total in totals if total]
        for history, final in (results[seed] for results in by_rank):
            assert history == expected[: len(history)], seed
            assert final == expected[-1], seed


def run_again_after_a_failure(rank):
    engine = echo_engine()
    Sum(lambda value: 1 / value).attach(engine, "sum")
    with pytest.raises(ValueError, match="ZeroDivisionError"):
        engine.run([1, 0])
    engine.state.max_epochs = None  # Ignite's way to start afresh.
    return engine.run([0.5] * (1 + rank)).metrics


def test_a_run_that_failed_on_all_ranks_can_be_followed_by_another():
    assert run_ranks(run_again_after_a_failure, 2) == [{"sum": 6}] * 2


def smooth_an_ignite_metric(rank):
    engine = echo_engine()
    RunningAverage(Average(), alpha=0.5).attach(engine, "smooth")
    Sum().attach(engine, "sum")
    return engine.run(([6, 0], [10, 4])[rank]).metrics


def test_a_source_metrics_own_collectives_may_come_between_reports():
    assert run_ranks(smooth_an_ignite_metric, 2) == [{"smooth": 5, "sum": 20}] * 2


def rate_around_a_validation(rank, lengths, seconds, validating):
    clock = FakeClock()
    trainer, evaluator = (Engine(lambda engine, batch: clock.advance(seconds[rank]) or 1) for _ in range(2))
    rate = Throughput(int, window=20, clock=clock)
    rate.attach(trainer, "rate")
    rate.exclude(evaluator)
    if rank in validating:
        trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: evaluator.run(range(50)))
    return trainer.run(range(lengths[rank]), max_epochs=2).metrics["rate"]


@pytest.mark.parametrize(
    ("seconds", "validating", "expected"),
    [((0.02, 0.02), (), 60), ((0.02, 0.02), (0, 1), 60), ((0.02, 0.04), (0, 1), 30), ((0.02, 0.02), (0,), 60)],
)
def test_a_pause_in_the_short_ranks_window_does_not_make_its_time_the_runs(seconds, validating, expected):
    assert run_ranks(rate_around_a_validation, 2, (4, 30), seconds, validating) == pytest.approx([expected] * 2)
