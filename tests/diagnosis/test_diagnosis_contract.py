"""The promises of every meter, kept by the five that watch their engine, and by ``monitor``."""

import copy
import io
import pickle
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from ignite.engine import Events

from ignite_meters import ETA, MFU, Memory, Meter, StepTime, Stragglers, monitor
from tests.checkpoints.test_damaged_states import places, replaced
from tests.diagnosis.planted import Loader, timed_engine, validate_on
from tests.ranks.jobs import watch_collectives
from tests.support.clock import FakeClock
from tests.support.engines import handler_count, record
from tests.support.ranks import run_ranks

LENGTH, EPOCHS, READ_AT = 8, 2, 12


class Watcher(NamedTuple):
    make: Callable
    expected: Callable
    """Gives the values at iteration ``READ_AT`` from each rank's seconds for a fetch. A step takes 0.75 s."""


def _step_time(fetches):
    data = sum(fetches) / (sum(fetches) + 0.75 * len(fetches))
    return {"step/p99": 0.75 + max(fetches), "share/data": data, "share/compute": 1 - data, "share/handlers": 0}


def _seconds_left(fetches):
    return (LENGTH * EPOCHS - READ_AT) * (0.75 + max(fetches)) + 5


def _mfu(fetches):
    return 0.25 / (0.75 + max(fetches))


def _straggler(fetches):
    return {"rank": 1 if len(fetches) > 1 else -1, "excess": max(fetches) - min(fetches)}


def _monitored(fetches):
    return {
        **_step_time(fetches),
        **{f"straggler/{stat}": value for stat, value in _straggler(fetches).items()},
        "eta": _seconds_left(fetches),
        "mfu": _mfu(fetches),
        "loss": 2,
        "samples/s": 4 * len(fetches) / (0.75 + max(fetches)),
    }


def _monitor(clock):
    engine = timed_engine(clock)
    run = monitor(engine, flops_per_step=1e9, peak_flops=4e9, warmup=0, progress_bar=False, clock=clock)
    run.detach(engine)
    return run


WATCHERS = {
    "StepTime": Watcher(lambda clock: StepTime(clock=clock), _step_time),
    "ETA": Watcher(lambda clock: ETA(stat=("seconds",), clock=clock), lambda each: {"seconds": _seconds_left(each)}),
    "Stragglers": Watcher(lambda clock: Stragglers(clock=clock), _straggler),
    "MFU": Watcher(
        lambda clock: MFU(1e9, 4e9, stat=("utilisation",), clock=clock), lambda each: {"utilisation": _mfu(each)}
    ),
    "Memory": Watcher(lambda clock: Memory(stat=("host_gib", "nonfinite")), lambda _: {"nonfinite": 0}),
    "Monitor": Watcher(_monitor, _monitored),
}
pytestmark = pytest.mark.parametrize("name", WATCHERS)


class Job:
    def __init__(self, name, fetch=0.25):
        self.clock = FakeClock()
        self.trainer, self.meter = timed_engine(self.clock, 0.75), WATCHERS[name].make(self.clock)
        self.loader = Loader(self.clock, LENGTH, fetch=fetch)
        self.meter.attach(self.trainer, "m")
        self.meter.exclude(validate_on(self.trainer, Events.EPOCH_COMPLETED, self.clock, 5))
        self.history = record(self.trainer)

    def at(self, iteration, action):
        results = []
        self.trainer.add_event_handler(Events.ITERATION_COMPLETED(once=iteration), lambda: results.append(action()))
        return results

    def run(self):
        self.trainer.run(self.loader, max_epochs=EPOCHS)
        return self

    def published(self, iteration=READ_AT):
        return {key.removeprefix("m/"): value for key, value in self.history[iteration - 1].items()}


def check(name, values, fetches=(0.25,)):
    expected = WATCHERS[name].expected(fetches)
    assert {key: values[key] for key in expected} == pytest.approx(expected, rel=0.01)


def without_memory(history):
    return [{key: value for key, value in metrics.items() if not key.endswith("_gib")} for metrics in history]


def test_it_publishes_and_computes_the_planted_values(name):
    job = Job(name)
    read = job.at(READ_AT, lambda: [job.meter.compute(), job.meter.local()])
    assert isinstance(job.meter, Meter)
    for values in (job.run().published(), *read[0]):
        check(name, values)


def test_reading_changes_nothing(name):
    job = Job(name)

    @job.trainer.on(Events.ITERATION_STARTED | Events.EPOCH_COMPLETED)
    def read():
        str(job.meter), repr(job.meter), pickle.dumps(job.meter), job.meter.state_dict()

    assert without_memory(job.run().history) == without_memory(Job(name).run().history)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"])
def test_a_copy_keeps_its_values_while_the_run_goes_on(name, clone):
    job = Job(name)
    twins = job.at(READ_AT, lambda: clone(job.meter))
    job.run()
    check(name, twins[0].compute())


def test_a_second_run_starts_afresh(name):
    job = Job(name, fetch=9).run()
    job.history.clear()
    job.loader.fetch = 0.25
    check(name, job.run().published())


def test_a_resumed_run_publishes_what_an_unbroken_one_does(name):
    unbroken, resumed, file = Job(name), Job(name), io.BytesIO()
    unbroken.at(10, lambda: torch.save([unbroken.trainer.state_dict(), unbroken.meter.state_dict()], file))
    unbroken.run()
    file.seek(0)
    for each, state in zip((resumed.trainer, resumed.meter), torch.load(file, weights_only=True), strict=True):
        each.load_state_dict(state)
    check(name, resumed.run().published(READ_AT - 10))


def test_a_state_with_any_entry_of_a_wrong_type_is_refused_and_changes_nothing(name):
    state, job = Job(name, fetch=9).run().meter.state_dict(), Job(name)

    def load_damaged_states():
        for path, _ in places(state):
            with pytest.raises(ValueError, match=f"^{name}"):
                job.meter.load_state_dict(replaced(state, path, b"noise")[1])

    tried = job.at(READ_AT - 1, load_damaged_states)
    check(name, job.run().published())
    assert tried


def test_detaching_leaves_no_handler(name, clock):
    engine, meter = timed_engine(clock), WATCHERS[name].make(clock)
    meter.attach(engine)
    engine.run(Loader(clock, 2))
    meter.detach(engine)
    assert handler_count(engine) == 1


def on_a_rank(rank, name):
    job = Job(name, fetch=0.25 * (1 + rank))

    def look():
        with watch_collectives() as calls:
            str(job.meter), job.meter.local()
        return calls, job.meter.compute()

    read = job.at(READ_AT, look)
    return job.run().published(), *read[0]


def test_two_ranks_get_the_same_merged_values_and_local_reads_send_nothing(name):
    for published, calls, computed in run_ranks(on_a_rank, 2, name):
        check(name, published, (0.25, 0.5))
        check(name, computed, (0.25, 0.5))
        assert calls == []
