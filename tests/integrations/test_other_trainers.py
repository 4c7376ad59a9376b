"""``monitor`` added to trainers that are built as Ignite's own examples build theirs."""

import contextlib
import os

import pytest
import torch
from ignite.contrib.engines import create_supervised_tbptt_trainer
from ignite.contrib.engines.common import setup_common_training_handlers
from ignite.engine import Engine, Events
from ignite.handlers.mlflow_logger import MLflowLogger
from torch import nn

from ignite_meters import Mean, from_batch, monitor
from tests.support.terminal import Terminal

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # Before it is imported, so that it contacts nobody.

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("error::UserWarning")]


def train_with_common_handlers(folder, is_monitored):
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(engine, batch):
        optimizer.zero_grad()
        (loss := model(batch).square().mean()).backward()
        optimizer.step()
        return {"batch loss": loss.item()}

    trainer = Engine(step)
    run = monitor(trainer, model=model, optimizer=optimizer) if is_monitored else None
    setup_common_training_handlers(
        trainer,
        to_save={"trainer": trainer, "model": model, **({"run": run} if is_monitored else {})},
        save_every_iters=7,
        output_path=folder,
        lr_scheduler=torch.optim.lr_scheduler.StepLR(optimizer, 5),
        output_names=["batch loss"],
        log_every_iters=4,
    )
    with contextlib.redirect_stderr(Terminal()) as terminal:
        metrics = trainer.run([torch.ones(8, 3)] * 20, max_epochs=2).metrics
    return metrics, model.weight.tolist(), terminal.screen(), run


def test_beside_the_common_training_handlers(tmp_path):
    alone, weights, _, _ = train_with_common_handlers(tmp_path / "alone", False)
    metrics, monitored_weights, screen, run = train_with_common_handlers(tmp_path / "monitored", True)
    assert (metrics["batch loss"], monitored_weights) == (alone["batch loss"], weights)
    assert 0 < metrics["loss"] < 1
    assert {"checkpoint", "optimizer", "handler:TerminateOnNan"} <= run.report().to_dict()["time"].keys()
    assert [line[:9] for line in screen] == ["Epoch 1/2", "Epoch 2/2", "Epoch: 10"]
    assert all(line.count("Epoch") == 1 for line in screen)


def test_a_gan_with_two_losses_and_two_optimizers():
    models = generator, critic = nn.Linear(2, 3), nn.Linear(3, 1)
    optimizers = [torch.optim.Adam(model.parameters()) for model in models]
    history = []

    def step(engine, real):
        fake = generator(torch.randn(len(real), 2))
        losses = {"errG": lambda: -critic(fake).mean(), "errD": lambda: (critic(fake.detach()) - critic(real)).mean()}
        output = {}
        for (name, loss_of), optimizer in zip(losses.items(), optimizers, strict=True):
            optimizer.zero_grad()
            (loss := loss_of()).backward()
            optimizer.step()
            output[name] = loss.item()
        history.append(output)
        return output

    trainer = Engine(step)
    run = monitor(trainer, model=models, optimizer=optimizers, loss=["errD", "errG"], progress_bar=False)
    metrics = trainer.run([torch.ones(8, 3)] * 40).metrics
    decay = 0.98 ** torch.arange(39, -1, -1, dtype=torch.float64)
    for name in ("errD", "errG"):
        losses = torch.tensor([each[name] for each in history], dtype=torch.float64)
        assert metrics[name] == pytest.approx(float(losses @ decay / decay.sum()))
    assert {"forward", "backward", "optimizer"} <= run.report().to_dict()["time"].keys()


def test_truncated_backpropagation_with_time_major_batches():
    model = nn.RNN(3, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    trainer = create_supervised_tbptt_trainer(model, optimizer, nn.functional.mse_loss, tbtt_step=5)
    samples = from_batch(lambda batch: batch[0].shape[1])
    run = monitor(trainer, model=model, optimizer=optimizer, samples=samples, progress_bar=False)
    assert trainer.run([(torch.ones(35, 4, 3), torch.zeros(35, 4, 3))] * 10).metrics["loss"] > 0
    report = run.report().to_dict()
    assert (report["samples"], report["steps"]) == (40, 8)
    assert {"forward", "backward", "optimizer"} <= report["time"].keys()


@pytest.mark.parametrize("targets", ["by image", "in one tensor"])
def test_detection_batches(targets):
    images, boxes = [torch.ones(3, 8, 8 + index) for index in range(16)], torch.ones(41, 6)
    trainer = Engine(lambda engine, batch: {"loss_box": 1.0, "loss_class": 2.0})
    if targets == "by image":
        batch, options = (images, [{"boxes": boxes[:count]} for count in range(16)]), {}
    else:
        batch, options = (torch.ones(16, 3, 8, 8), boxes), {"samples": from_batch(lambda batch: len(batch[0]))}
    run = monitor(trainer, progress_bar=False, **options)
    metrics = trainer.run([batch] * 5).metrics
    assert (metrics["loss_box"], metrics["loss_class"], run.report().to_dict()["samples"]) == pytest.approx((1, 2, 80))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_mlflows_file_store_takes_all_of_the_published_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    trainer = Engine(lambda engine, batch: {"loss": float(engine.state.iteration)})
    monitor(trainer, publish=["loss", "samples/s", "step/p50", "eta"], progress_bar=False)
    Mean("loss", period="report").attach(trainer, "interval loss", every=10)
    with MLflowLogger(store := tmp_path.as_uri() + "/store") as logger:
        logger.attach_output_handler(trainer, Events.ITERATION_COMPLETED(every=10), tag="train", metric_names="all")
        run_id = logger.active_run.info.run_id
        trainer.run([[1, 2]] * 30)

    def logged(key):
        return [
            (point.step, point.value) for point in logger.MlflowClient(store).get_metric_history(run_id, f"train {key}")
        ]

    assert logged("interval loss") == [(10, 5.5), (20, 15.5), (30, 25.5)]
    assert len({value for _, value in logged("loss")}) == len(logged("samples/s")) == 3
