"""Meters work through their own ``update`` and ``reset``, and so through Ignite's ``reinit__is_reduced``."""

import functools
import threading

import pytest
from ignite.engine import Events

import ignite_meters
from ignite_meters import ETA, MFU, Mean, Memory, Meter, Meters, StepTime, Stopwatch, Stragglers, Sum, Throughput
from tests.support.catalogue import CATALOGUE, random_steps
from tests.support.engines import echo_engine, record, step_engine, under

STEPS = random_steps(seed=21, length=5)
every_meter = pytest.mark.parametrize("entry", CATALOGUE.values(), ids=CATALOGUE)


def caching(meter):
    """Turn a meter into one of a subclass that caches as Ignite's metrics do, and leaves the clearing to its base."""

    class Caching(type(meter)):
        def compute(self):
            if self._result is None:
                self._result = super().compute()
            return self._result

    meter.__class__ = Caching
    return meter


@every_meter
def test_an_update_and_a_load_clear_the_cached_result(entry, clock):
    meter, states = caching(entry.make(clock)), []
    for length, step in enumerate(STEPS, start=1):
        entry.feed(meter, clock, [step])
        entry.check(meter.compute(), [STEPS[:length]])
        states.append(meter.state_dict())
    meter.load_state_dict(states[1])
    entry.check(meter.compute(), [STEPS[:2]])


OTHERS = {"eta": ETA, "step time": StepTime, "stragglers": Stragglers, "memory": Memory, "mfu": lambda: MFU(1, 1)}


@pytest.mark.parametrize("name", [*CATALOGUE, *OTHERS])
def test_a_reset_clears_the_cached_result(name, clock):
    meter = OTHERS[name]() if name in OTHERS else CATALOGUE[name].make(clock)
    meter._result = "stale"
    meter.reset()
    assert meter._result is None


@every_meter
@pytest.mark.parametrize("every", [1, 3])
def test_a_caching_subclass_is_right_when_attached_and_between_reports(entry, clock, every):
    engine, meter, computed = step_engine(clock), caching(entry.make(clock)), []
    meter.attach(engine, "m", every=every)
    engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: computed.append(meter.compute()))
    entry.check(under("m", engine.run(STEPS).metrics), [STEPS], attached=True)
    for length, values in enumerate(computed, start=1):
        entry.check(values, [STEPS[:length]], attached=True)


def test_a_caching_mfu_follows_its_updates(clock):
    meter = caching(MFU(1e9, 4e9, clock=clock))
    for seconds, expected in [(1, 0.25), (3, 0.125)]:
        clock.advance(seconds)
        meter.update()
        assert meter.compute() == expected


def test_a_local_read_of_a_collection_leaves_nothing_in_a_members_cache():
    meters = Meters({"a": caching(Mean())})
    meters.update({"a": 1})
    assert meters.local() == {"a": 1}
    assert meters["a"]._result is None


@pytest.mark.parametrize("in_collection", [False, True])
@pytest.mark.parametrize("kind", [Mean, Sum, Throughput, Stopwatch])
def test_an_attached_meter_runs_its_classs_own_methods(kind, in_collection, clock, monkeypatch):
    meter = Stopwatch(clock=clock) if kind is Stopwatch else kind(float)
    calls = []

    def spy_on(method):
        real = getattr(kind, method)

        @functools.wraps(real)  # So that it is not taken for a user's override.
        def spy(self, *args):
            calls.append((method, *args))
            real(self, *args)

        monkeypatch.setattr(kind, method, spy)

    spy_on("update")
    spy_on("reset")
    engine = echo_engine(clock, seconds=2)
    (Meters({"m": meter}) if in_collection else meter).attach(engine)
    engine.run([2], max_epochs=2)
    assert calls == [("reset",), ("reset",), ("update", 2), ("reset",), ("update", 2)]


def test_a_stopwatchs_own_reset_is_called_and_a_lap_still_spans_epochs(clock):
    resets = []

    class Noting(Stopwatch):
        def reset(self):
            resets.append(clock())
            super().reset()

    engine, watch, start = echo_engine(clock), Noting(between=(Events.STARTED, Events.COMPLETED), clock=clock), clock()
    watch.attach(engine, "run")
    assert engine.run([0] * 2, max_epochs=3).metrics == {"run": 6}
    assert [at - start for at in resets[-3:]] == [0, 2, 4]


def test_a_collections_own_update_and_reset_are_called_and_members_keep_their_periods():
    class Doubling(Meters):
        resets = 0

        def reset(self):
            self.resets += 1
            super().reset()

        def update(self, output):
            super().update({key: 2 * value for key, value in output.items()})

    engine, meters = echo_engine(), Doubling({"n": Sum()})
    meters.attach(engine)
    history = record(engine, "n")
    engine.run([{"n": 1}] * 2, max_epochs=2)
    assert (history, meters.resets) == ([2, 4, 2, 4], 2)  # Ignite's constructor resets too.


@pytest.mark.parametrize("name", ignite_meters.__all__)
def test_no_public_meter_has_more_than_three_of_our_classes_above_it(name):
    public = getattr(ignite_meters, name)
    above = [base for base in getattr(public, "__mro__", ())[1:] if base.__module__.startswith("ignite_meters")]
    assert len(above) <= 3
    assert not above or above[-1] is Meter


def test_a_read_from_another_thread_does_not_bring_an_old_cache_back():
    is_reading, has_updated = threading.Event(), threading.Event()

    class Slow(Mean):
        def compute(self):
            if threading.current_thread() is reader:
                is_reading.set()
                has_updated.wait(10)
            return super().compute()

    meter = caching(Slow())
    reader = threading.Thread(target=Meters({"x": meter}).local)
    meter.update(1)
    assert meter.compute() == 1
    reader.start()
    assert is_reading.wait(10)
    meter.update(3)
    has_updated.set()
    reader.join()
    assert meter.compute() == 2
