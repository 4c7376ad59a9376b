"""Copies of engines and formulas, and engines whose private parts are not the known ones."""

import copy
import pickle

import pytest
from ignite.engine import Engine, Events

from ignite_meters import ETA, Mean, Meters, Stopwatch, Sum, Throughput, monitor
from tests.support.engines import echo_engine, handler_count


def echo(engine, batch):
    return batch


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"])
def test_a_copy_of_an_engine_runs_with_meters_of_its_own(clone, has_run):
    engine, meters = Engine(echo), Meters({"laps": Stopwatch(stat="count")}, default=Sum)
    meters.attach(engine)
    (Sum("n") * 2).attach(engine, "double")
    Throughput("n", stat="count").attach(engine, "items")
    if has_run:
        engine.run([{"n": 100}])
    before = dict(engine.state.metrics), engine.state.iteration, meters.local()
    twin, twin_meters = clone((engine, meters))
    twin.add_event_handler(Events.ITERATION_COMPLETED(once=1), lambda: twin_meters.add("late", Sum("n")))
    assert twin.run([{"n": 1}] * 3).metrics == {"laps": 3, "n": 3, "late": 2, "double": 6, "items": 3}
    assert (engine.state.metrics, engine.state.iteration, meters.local()) == before


def test_a_copy_of_a_monitored_engine_and_of_an_excluded_one_run_themselves():
    trainer, evaluator = echo_engine(), echo_engine()
    monitor(trainer, evaluators=evaluator, loss=sum, progress_bar=False)
    assert copy.deepcopy(trainer).run([[1.0, 2.0]]).metrics["loss"] == 3
    assert copy.deepcopy(evaluator).run([0, 0]).iteration == 2
    assert trainer.state.iteration == evaluator.state.iteration == 0


def test_a_formula_pickles_with_its_operands():
    meter = Mean()
    meter.update(3)
    formula, twin = pickle.loads(pickle.dumps((-(meter * 2 + 1), meter)))
    twin.update(5)
    engine = echo_engine()
    assert (formula.compute(), meter.compute()) == (-9, 3)
    formula.attach(engine, "f")
    assert engine.run([1]).metrics == {"f": -3}


class Pairs(Engine):
    def add_event_handler(self, *args, **kwargs):
        handle = super().add_event_handler(*args, **kwargs)
        self._event_handlers[Events.STARTED] = [entry[:2] for entry in self._event_handlers[Events.STARTED]]
        return handle


def without(name):
    engine = echo_engine()
    delattr(engine, name)
    return engine


@pytest.mark.parametrize("name", ["_event_handlers", "_allowed_events", "_internal_run_generator", "_init_iter"])
def test_an_engine_that_lacks_a_private_part_is_refused_by_name(name):
    for use in (Mean().attach, Throughput().exclude):
        with pytest.raises(RuntimeError, match=rf"Ignite 0\.\d.*{name}.*Upgrade ignite_meters"):
            use(without(name))


def test_an_engine_without_its_run_method_is_refused_and_left_alone(monkeypatch):
    engine = echo_engine()
    monkeypatch.delattr(Engine, "_internal_run")
    with pytest.raises(RuntimeError, match=r"^Mean.*_internal_run"):
        Mean().attach(engine)
    assert handler_count(engine) == 0


def test_an_engine_that_keeps_its_handlers_in_another_form_is_refused():
    with pytest.raises(RuntimeError, match=r"^Mean.*_event_handlers"):
        Mean().attach(Pairs(echo))


def test_a_member_added_to_a_copy_before_its_first_run_follows_that_run():
    engine, meters = Engine(echo), Meters()
    meters.attach(engine)
    twin, twin_meters = copy.deepcopy((engine, meters))
    twin_meters.add("eta", ETA())
    assert twin.run(range(3)).metrics == {"eta": 0}
