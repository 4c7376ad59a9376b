"""What loggers and other handlers find in ``state.metrics`` between reports."""

import pytest
from ignite.engine import Engine, Events
from ignite.handlers.base_logger import BaseLogger

from ignite_meters import Mean, Meters, Throughput, monitor
from tests.diagnosis.planted import Loader, timed_engine
from tests.support.clock import FakeClock
from tests.support.engines import record
from tests.support.ranks import run_ranks


class Logger(BaseLogger):
    def __init__(self, trainer, event):
        self.points = {}
        self.attach_output_handler(trainer, event)

    def _create_output_handler(self):
        return lambda engine, logger, event: self.points.update({engine.state.iteration: engine.state.metrics["at"]})

    _create_opt_params_handler = None


def logged_on_rank_zero(rank):
    clock = FakeClock()
    trainer = timed_engine(clock, 0.001, output=lambda at: at)
    Mean(stat="latest").attach(trainer, "at", every="auto")
    Throughput(clock=clock).attach(trainer, every="auto")
    events = Events.ITERATION_COMPLETED(every=10), Events.ITERATION_COMPLETED(every=33, after=40)
    loggers = [Logger(trainer, event) for event in events] if rank == 0 else []
    seen = record(trainer, "at")
    trainer.run(Loader(clock, 47), max_epochs=3)
    return [logger.points for logger in loggers], len(set(seen))


@pytest.mark.parametrize("ranks", [1, 2])
def test_auto_reports_whenever_a_logger_writes(ranks):
    (points, reports), *_ = [logged_on_rank_zero(0)] if ranks == 1 else run_ranks(logged_on_rank_zero, ranks)
    assert [len(each) for each in points] == [14, 4]
    assert all(value == iteration for each in points for iteration, value in each.items())
    assert reports < 30


@pytest.mark.parametrize("key", ["samples/s", "mean"])
def test_published_values_outlive_a_step_that_assigns_the_metrics(key):
    def step(engine, batch):
        engine.state.metrics = {"epoch": engine.state.epoch}
        return 2.0

    trainer = Engine(step)
    seen = record(trainer)
    monitor(trainer, every=100, progress_bar=False) if key == "samples/s" else Mean().attach(trainer, every=100)
    trainer.run([[1, 2]] * 5)
    assert all({key, "epoch"} <= each.keys() for each in seen[1:])


def test_a_logger_at_a_steps_start_gets_the_values_of_the_step_before(clock):
    trainer = timed_engine(clock, 0.001, output=lambda at: at)
    Mean(stat="latest").attach(trainer, "at", every="auto")
    logger = Logger(trainer, Events.ITERATION_STARTED(every=10))
    trainer.run(Loader(clock, 35))
    assert logger.points == {10: 9, 20: 19, 30: 29}


def test_a_collection_does_not_take_its_own_values_for_the_steps():
    def step(engine, batch):
        engine.state.metrics = {"loss": 2.0}
        return engine.state.metrics

    trainer = Engine(step)
    Meters(default=Mean).attach(trainer, "mean", every=2)
    assert trainer.run([0] * 9).metrics == {"loss": 2, "mean/loss": 2}
