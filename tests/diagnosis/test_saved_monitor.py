"""A monitor that an earlier release saved must keep loading. Never regenerate the sample; add one per version."""

from pathlib import Path

import pytest
import torch
from ignite.engine import Events

from ignite_meters import monitor
from tests.diagnosis.planted import Loader, shares, timed_engine, validate_on

SAMPLE = Path(__file__).with_name("monitor_version_1.pt")


def build(clock):
    """The sample is this trainer's state and monitor's after 13 iterations, of 3 epochs of 10."""
    trainer = timed_engine(clock, 0.75)
    evaluator = validate_on(trainer, Events.EPOCH_COMPLETED, clock, 5)
    options = {"tokens": "tokens", "flops_per_step": 1e12, "peak_flops": 4e12, "warmup": 0, "progress_bar": False}
    return trainer, monitor(trainer, evaluators=[evaluator], clock=clock, **options)


@pytest.mark.filterwarnings("error::UserWarning")
def test_version_1_loads_whole(clock):
    saved, (trainer, run), etas = torch.load(SAMPLE, weights_only=True), build(clock), []
    trainer.load_state_dict({"iteration": 13, "epoch_length": 10, "max_epochs": 3})
    run.load_state_dict(saved)
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: etas.append(trainer.state.metrics["eta"]))
    metrics = trainer.run(Loader(clock, 10, fetch=0.25)).metrics
    report = run.report().to_dict()
    assert etas[0] == pytest.approx(16 + 2 * 5)
    assert (report["steps"], report["validation_seconds"], report["tokens_per_second"]) == pytest.approx((30, 15, 100))
    assert (report["samples"], report["tokens"]) == (120, 3000)
    assert (metrics["loss"], metrics["mfu"], *shares(metrics)) == pytest.approx((2, 0.25, 0.25, 0.75, 0))
    assert len(run.plot().axes[1].lines[0].get_xdata()) == 30
