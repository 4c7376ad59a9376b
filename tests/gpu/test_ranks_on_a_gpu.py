"""What one card can show of several workers: NCCL with one rank, and two gloo ranks that share it."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from ignite.engine import Engine

from ignite_meters import Mean, Sum, monitor
from ignite_meters.distributed.origin import Origin
from ignite_meters.distributed.transport import Operation, current_transport
from tests.support.ranks import run_ranks


def train(rank, device):
    torch.manual_seed(0)
    model, losses = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).to(device)), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step(engine, batch):
        loss = model(batch.to(device)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
        return {"loss": loss, "tokens": torch.tensor(10**rank, device=device)}

    trainer, tokens = Engine(step), Sum("tokens")
    run = monitor(trainer, model=model, tokens="tokens", progress_bar=False)
    Mean("loss").attach(trainer, "mean", every="auto")
    tokens.attach(trainer)
    metrics = trainer.run([torch.full((2, 4), rank + 1.0)] * 12).metrics
    tokens.load_state_dict(tokens.state_dict())
    return metrics, torch.stack(losses).mean().item(), tokens.compute(), run.report().to_dict()["steps"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_two_gloo_ranks_on_one_device(device):
    results = run_ranks(train, 2, device, timeout=120)
    for metrics, _, tokens, steps in results:
        assert (metrics["tokens"], tokens, steps) == (132, 132, 10)
        assert metrics["mean"] == pytest.approx(np.mean([own for _, own, _, _ in results]), rel=1e-5)
        assert ("memory/device_gib" in metrics) == (device != "cpu")


def train_and_send(rank, backend, device, path):
    dist.destroy_process_group()
    dist.init_process_group(backend, init_method=path.as_uri(), rank=0, world_size=1)
    metrics, own, _, _ = train(rank, device)
    # The meters of a lone rank send nothing, so the transport is asked directly.
    transport, operation = current_transport(), Operation("A test", "a message", Origin("", ""))
    sent = transport.meet(operation, "an object"), transport.reduce(operation, 1, np.array([0.1, 2.0])).tolist()
    return metrics["mean"] / own, sent


@pytest.mark.parametrize(
    "backend", ["gloo", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("nccl", "cpu:gloo,cuda:nccl"))]
)
def test_one_rank(backend, tmp_path):
    device = "cpu" if backend == "gloo" else "cuda:0"
    (result,) = run_ranks(train_and_send, 1, backend, device, tmp_path / "store", timeout=120, sync_ignite=False)
    assert result == (pytest.approx(1, rel=1e-5), (["an object"], [0.1, 2.0]))
