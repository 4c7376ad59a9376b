"""Frequency and RunningAverage beside the Ignite classes that they replace."""

import inspect

import ignite.metrics
import numpy as np
import pytest
import torch
from ignite.engine import Events
from ignite.exceptions import NotComputableError
from ignite.metrics import Accuracy, Average
from ignite.metrics.metric import EpochWise, RunningEpochWise

from ignite_meters import Frequency, Mean, RunningAverage
from tests.support.engines import echo_engine, record

pytestmark = pytest.mark.filterwarnings("ignore:.*epoch_bound")

LOSSES = np.random.default_rng(0).uniform(1, 5, size=12).tolist()
BOTH = (ignite.metrics.RunningAverage, RunningAverage)


def identity(output):
    return output


def published(attach, data=LOSSES, event=Events.ITERATION_COMPLETED):
    engine = echo_engine()
    attach(engine)
    history = record(engine, "m", event)
    for _ in range(2):
        engine.run(iter(data), epoch_length=4, max_epochs=3)
    return history


def assert_same_history(attach, **options):
    theirs, ours = (published(lambda engine, cls=cls: attach(cls, engine), **options) for cls in BOTH)
    assert ours == pytest.approx(theirs, rel=1e-6)
    assert len(set(ours)) > 1


@pytest.mark.parametrize("ours", [Frequency, RunningAverage])
@pytest.mark.parametrize("method", ["__init__", "attach", "detach", "is_attached"])
def test_ignites_arguments_keep_their_names_and_positions(ours, method):
    theirs = getattr(ignite.metrics, ours.__name__)
    expected = list(inspect.signature(getattr(theirs, method)).parameters)
    assert list(inspect.signature(getattr(ours, method)).parameters)[: len(expected)] == expected


@pytest.mark.parametrize("alpha", [0.1, 0.98, 1.0])
@pytest.mark.parametrize("form", [float, torch.tensor, lambda loss: torch.tensor([loss, -loss])])
def test_running_average_by_hand(alpha, form):
    theirs, ours = (cls(None, alpha, identity) for cls in BOTH)
    for loss in LOSSES:
        theirs.update(form(loss))
        ours.update(form(loss))
        assert type(ours.compute()) is type(theirs.compute())
        np.testing.assert_allclose(ours.compute(), theirs.compute(), rtol=1e-5)
    assert ours.alpha == alpha


@pytest.mark.parametrize("epoch_bound", [None, True, False])
@pytest.mark.parametrize("form", [float, torch.tensor])
def test_running_average_attached(epoch_bound, form):
    assert_same_history(lambda cls, engine: cls(None, 0.7, form, epoch_bound, "cpu").attach(engine, "m"))


def test_a_published_average_of_tensors_is_a_float():
    history = published(lambda engine: RunningAverage(output_transform=torch.tensor).attach(engine, "m"))
    assert {type(value) for value in history} == {float}


@pytest.mark.parametrize(
    "usage", ["batch_wise", "running_batch_wise", "single_epoch_running_batch_wise", EpochWise(), RunningEpochWise()]
)
@pytest.mark.parametrize("source", [lambda: {"output_transform": identity}, lambda: {"src": Average()}])
def test_running_average_with_a_usage(usage, source):
    assert_same_history(
        lambda cls, engine: cls(alpha=0.7, **source()).attach(engine, "m", usage), event=Events.EPOCH_COMPLETED
    )


@pytest.mark.parametrize("source", [Accuracy, lambda: Accuracy() * 100], ids=["metric", "lambda"])
def test_running_average_of_a_metric(source):
    generator = torch.Generator().manual_seed(0)
    data = [(torch.rand(8, 3, generator=generator), torch.randint(3, (8,), generator=generator)) for _ in range(12)]
    assert_same_history(lambda cls, engine: cls(source(), 0.7).attach(engine, "m"), data=data)


@pytest.mark.parametrize("average_class", BOTH)
def test_running_average_of_a_meter(average_class):
    expected = published(lambda engine: BOTH[0](Average(), 0.7).attach(engine, "m"))
    assert published(lambda engine: average_class(Mean(), 0.7).attach(engine, "m")) == pytest.approx(expected)


def test_running_average_of_a_metric_by_hand():
    results = []
    for cls in BOTH:
        average = cls(Average(), 0.5)
        for loss in (8.0, 2.0):
            average.src.update(loss)
            average.update(loss)
        results.append(float(average.compute()))
    assert results == [5, 5]


def test_running_average_in_arithmetic_and_with_tensor_methods():
    assert_same_history(
        lambda cls, engine: (cls(None, 0.7, torch.tensor).sqrt() + 1).attach(engine, "m", "running_batch_wise")
    )


@pytest.mark.parametrize("source_class", [Average, Mean])
@pytest.mark.parametrize("order", [list, reversed])
def test_a_source_that_is_also_attached_is_refused(source_class, order):
    engine, source = echo_engine(), source_class()
    with pytest.raises(ValueError, match=r"RunningAverage"):
        for name, metric in order([("source", source), ("average", RunningAverage(source))]):
            metric.attach(engine, name)
        engine.run([1.0])


@pytest.mark.parametrize(
    "arguments",
    [{"alpha": 0.0}, {"src": Average(), "output_transform": identity}, {"src": 1.5}],
)
def test_what_ignite_refuses_is_refused_with_the_same_type(arguments):
    with pytest.raises((TypeError, ValueError)) as theirs:
        BOTH[0](**arguments)
    with pytest.raises(theirs.type, match=r"^RunningAverage"):
        RunningAverage(**arguments)


@pytest.mark.parametrize("cls", BOTH)
def test_detach_with_a_usage(cls):
    engine, average = echo_engine(), cls(Average())
    average.attach(engine, "m", "running_batch_wise")
    assert average.is_attached(engine, "running_batch_wise")
    average.detach(engine, "running_batch_wise")
    assert not average.is_attached(engine, "running_batch_wise")
    assert engine.run([1.0]).metrics == {}


def test_without_data_compute_raises():
    with pytest.raises(NotComputableError):
        RunningAverage(output_transform=identity).compute()


@pytest.mark.parametrize("form", [float, torch.tensor, lambda loss: torch.tensor([loss, -loss])])
@pytest.mark.parametrize("saved_after", [0, 5])
def test_ignites_checkpoint_of_a_running_average_loads(form, saved_after):
    theirs, ours = (cls(None, 0.7, identity) for cls in BOTH)
    for loss in LOSSES[:saved_after]:
        theirs.update(form(loss))
    ours.load_state_dict(theirs.state_dict())
    for loss in LOSSES[saved_after:]:
        theirs.update(form(loss))
        ours.update(form(loss))
        np.testing.assert_allclose(ours.compute(), theirs.compute(), rtol=1e-5)


def test_ignites_checkpoint_of_an_average_of_a_metric_loads_and_survives_the_start():
    engine, (theirs, ours) = echo_engine(), (cls(Average(), 0.5) for cls in BOTH)
    theirs.attach(engine, "m")
    engine.run([8.0])
    ours.load_state_dict(theirs.state_dict())
    engine = echo_engine()
    ours.attach(engine, "m")
    assert engine.run([0.0]).metrics == {"m": 4}


def test_ignites_checkpoint_of_a_frequency_loads_as_empty(clock):
    ours = Frequency(clock=clock)
    ours.update(100)
    ours.load_state_dict(ignite.metrics.Frequency().state_dict())
    clock.advance(2)
    ours.update(10)
    assert ours.compute() == 5


@pytest.mark.parametrize(
    "event",
    [Events.ITERATION_COMPLETED, Events.ITERATION_COMPLETED(every=3), Events.EPOCH_COMPLETED],
)
def test_frequency_is_ignites_without_the_rounding(event, clock, monkeypatch):
    monkeypatch.setattr("ignite.handlers.timing.perf_counter", clock)
    engine = echo_engine(clock, seconds=0.75)
    ignite.metrics.Frequency(lambda output: output["n"]).attach(engine, "theirs", event)
    Frequency(lambda output: output["n"], clock=clock).attach(engine, "ours", event)
    history = record(engine, event=event)
    engine.run([{"n": count} for count in (100, 7, 350, 41, 9, 77)], max_epochs=2)
    assert [int(metrics["ours"]) for metrics in history] == [metrics["theirs"] for metrics in history]
    assert history[-1]["ours"] == 584 / 4.5
