"""Work counts when the device has finished it, however far the host runs ahead."""

import pytest
import torch
from ignite.engine import Engine, Events

from ignite_meters import ETA, MFU, Stopwatch, Throughput, monitor
from tests.support.engines import record

every_lead = pytest.mark.parametrize("lead", [1, 8, 100])
BATCH = torch.ones(10)


def engine_on(gpu, seconds, host=0.001):
    return Engine(lambda engine, batch: gpu.launch(seconds, host) or 1.0)


def near(gpu, expected):
    return pytest.approx(expected, rel=gpu.tolerance)


@every_lead
@pytest.mark.parametrize("every", [1, 10, "auto"])
def test_every_report_has_the_devices_rate(gpu, lead, every):
    gpu.lead, trainer = lead, engine_on(gpu, 0.1, host=0.01)
    Throughput(clock=gpu.clock).attach(trainer, every=every)
    MFU(5e10, 1e12, clock=gpu.clock).attach(trainer, every=every)
    reports = record(trainer)
    trainer.run([BATCH] * 10, max_epochs=2)
    assert reports == [near(gpu, {"samples/s": 100, "mfu": 0.5})] * 20


@every_lead
def test_an_epochs_rate_includes_the_work_that_is_still_queued(gpu, lead):
    gpu.lead, trainer = lead, engine_on(gpu, 0.02)
    Throughput(clock=gpu.clock).attach(trainer, usage="epoch_wise")
    assert trainer.run([BATCH] * 50).metrics["samples/s"] == near(gpu, 500)


@every_lead
@pytest.mark.parametrize("waits", [False, True], ids=["queued", "waited for"])
def test_validation_takes_none_of_the_trainings_work_with_it(gpu, lead, waits):
    gpu.lead, trainer, evaluator = lead, engine_on(gpu, 0.02), engine_on(gpu, 0.05)
    if waits:
        evaluator.add_event_handler(Events.COMPLETED, lambda: gpu.synchronize())
    trainer.add_event_handler(Events.ITERATION_COMPLETED(every=20), lambda: evaluator.run([BATCH] * 3))
    run = monitor(trainer, evaluators=evaluator, progress_bar=False, clock=gpu.clock)
    rates = record(trainer, "samples/s")
    trainer.run([BATCH] * 70)
    assert rates[3:] == [near(gpu, 500)] * 67
    facts = run.report().to_dict()
    assert (facts["samples_per_second"], facts["validation_seconds"]) == near(gpu, (500, 0.45))


@every_lead
def test_eta_is_the_devices(gpu, lead):
    gpu.lead, trainer = lead, engine_on(gpu, 0.02)
    ETA(clock=gpu.clock).attach(trainer, every=10)
    left = record(trainer, "eta", Events.ITERATION_COMPLETED(every=10))
    trainer.run([BATCH] * 50)
    assert left == near(gpu, [0.8, 0.6, 0.4, 0.2, 0])


@every_lead
def test_a_loop_without_an_engine(gpu, lead):
    gpu.lead, rate, watch = lead, Throughput(clock=gpu.clock), Stopwatch(device="auto", clock=gpu.clock)
    for step in range(30):
        with watch:
            gpu.launch(0.02)
        rate.update(10)
        if step == 15:
            with rate.paused():
                gpu.launch(0.2)
    assert (rate.compute(), watch.compute()) == near(gpu, (500, 0.02))


def test_a_stopwatch_is_the_hosts_unless_it_is_told(gpu):
    trainer = engine_on(gpu, 0.1, host=0.05)
    Stopwatch(clock=gpu.clock).attach(trainer, "host")
    Stopwatch(device="auto", clock=gpu.clock).attach(trainer, "device")
    assert trainer.run([BATCH] * 4).metrics == near(gpu, {"host": 0.05, "device": 0.1})


def test_nothing_is_recorded_while_a_graph_is_captured(gpu):
    watch, rate = Stopwatch(device="cuda", stat=("total", "count")), Throughput(clock=gpu.clock)
    with watch:
        gpu.launch(0.05)
    gpu.synchronize()
    with gpu.capturing(), rate.paused(), watch:
        gpu.launch(0.001)
    assert watch.compute() == near(gpu, {"total": 0.05, "count": 1})


def test_reports_leave_the_device_idle_for_under_half_a_percent(gpu):
    def loader():
        while True:
            gpu.sleep(0.008)  # The queue hides this, until a report empties it.
            yield BATCH

    trainer = engine_on(gpu, 0.02)
    Throughput(stat="count", clock=gpu.clock).attach(trainer, "samples", every="auto")
    counts = record(trainer, "samples")
    trainer.run(loader(), epoch_length=400)
    assert 2 <= len(set(counts)) <= 0.005 * 400 * 0.02 / 0.008
