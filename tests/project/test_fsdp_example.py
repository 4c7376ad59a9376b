"""The sharded transformer's meters, against the same training in one process with no meter and no sharding."""

import re
import sys
from argparse import Namespace

import pytest
import torch

from tests.project.programs import ROOT, free_port, run
from tests.support.ranks import run_ranks

pytestmark = pytest.mark.integration


def count_independently(epochs):
    from examples import fsdp

    model, tokens, losses, norms = fsdp.make_model(), 0, 0.0, []
    optimizer = torch.optim.SGD(model.parameters(), lr=fsdp.LEARNING_RATE)
    for step in range(epochs * fsdp.EPOCH):
        rows = torch.cat([fsdp.make_batch(step * fsdp.ACCUMULATION + part) for part in range(fsdp.ACCUMULATION)])
        targets = rows[:, 1:]
        chances = model(rows[:, :-1].clamp(min=0))
        loss = -chances.gather(2, targets.clamp(min=0)[..., None])[targets >= 0].sum()
        optimizer.zero_grad()
        (loss / targets.numel()).backward()
        tokens, losses = tokens + int((targets >= 0).sum()), losses + loss.item()
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), fsdp.MAX_NORM).item())
        optimizer.step()
    assert max(norms) > fsdp.MAX_NORM
    return {"tokens": tokens, "mean_loss": losses / tokens, "grad_norm": sum(norms) / len(norms)}


def train(rank, tensor_parallel, epochs, checkpoint):
    from examples import fsdp

    return fsdp.train(Namespace(tensor_parallel=tensor_parallel, epochs=epochs, checkpoint=checkpoint), "cpu")


@pytest.mark.parametrize("meshes", [[(2, 2), (3, 1)], [(2, 1), (2, 2)]], ids=str)
def test_tokens_loss_and_gradient_norm_also_after_a_resume_on_another_mesh(tmp_path, meshes):
    for epochs, (data, tensor) in enumerate(meshes, start=1):
        expected = count_independently(epochs)
        for metrics in run_ranks(train, data * tensor, tensor, epochs, tmp_path / "checkpoint", timeout=120):
            assert metrics["tokens"] == expected["tokens"]
            assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-4)


def test_it_runs_under_torchrun(tmp_path):
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}")
    result = run(*torchrun, ROOT / "examples" / "fsdp.py", "--epochs", 1, cwd=tmp_path)
    assert float(re.search(r"^tokens +(\d+)", result.stdout, re.MULTILINE)[1]) == count_independently(1)["tokens"]
