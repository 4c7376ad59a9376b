import os
import shutil
import signal
import sys
import time

import pytest
import torch

from ignite_meters import Report
from tests.project.programs import DEMO, DEMO_TEXT, count_training_tokens, free_port, run, started, tokens_by_epoch

pytestmark = pytest.mark.integration

# Real text in short lines of many lengths, which make quick steps.
TEXT = "\n".join(DEMO_TEXT.split()[:2400])
TOKENS = count_training_tokens(TEXT)
EPOCH_LENGTH = 2400 * 9 // 10 // 32


def demo_arguments(folder, *, epochs, nproc=1):
    (folder / "text.txt").write_text(TEXT, encoding="utf-8")
    workers = ["--nproc", nproc, "--port", free_port()] if nproc > 1 else []
    return [DEMO, "--text", "text.txt", "--epochs", epochs, *workers]


@pytest.mark.parametrize("launcher", ["one process", "nproc", "torchrun"])
def test_demo_counts_every_token_once_and_shows_live_meters(launcher, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", free_port()]
    arguments = demo_arguments(tmp_path, epochs=1, nproc=2 if launcher == "nproc" else 1)

    result = run(sys.executable, *(torchrun if launcher == "torchrun" else []), *arguments, cwd=tmp_path)

    assert tokens_by_epoch(result.stdout) == [(1, TOKENS)]
    bars = [line for line in result.stderr.splitlines() if f"/{EPOCH_LENGTH}" in line]
    assert any(all(name in bar for name in ("tokens/s", "samples/s", "loss", "step")) for bar in bars)
    assert "\r" not in result.stderr
    # Which bottleneck it is depends on the machine, where one core may well be slower than the other.
    assert "Bottleneck: " in result.stdout.rpartition("validation loss")[2]
    assert "Warning" not in result.stderr


@pytest.fixture(scope="module")
def killed_run(tmp_path_factory):
    """Kill two workers as soon as they have saved twice, and give their checkpoints' directory."""
    folder = tmp_path_factory.mktemp("killed")
    arguments = [*demo_arguments(folder, epochs=1, nproc=2), "--checkpoints", "saved", "--save-every", 7]
    arguments += ["--output-dir", "log"]
    with started(sys.executable, *arguments, cwd=folder) as process:
        while len(list(folder.glob("saved/*.pt"))) < 2:
            assert process.poll() is None, process.communicate()
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)
    return folder / "saved"


@pytest.mark.parametrize(("nproc", "epochs"), [(1, 2), (3, 1)])
def test_demo_killed_mid_epoch_on_two_workers_resumes_on_another_number(killed_run, nproc, epochs, tmp_path):
    import pandas as pd  # Only the integrations have it, and this file is also collected without them.

    shutil.copytree(killed_run, tmp_path / "saved")
    done = max(torch.load(path, weights_only=True)["trainer"]["iteration"] for path in killed_run.glob("*.pt"))
    assert 0 < done < EPOCH_LENGTH
    arguments = [*demo_arguments(tmp_path, epochs=epochs, nproc=nproc), "--checkpoints", "saved", "--resume"]

    shutil.copytree(killed_run.with_name("log"), tmp_path / "log")
    assert Report.load(tmp_path / "log").to_dict()["status"] == "crashed"

    result = run(sys.executable, *arguments, "--output-dir", "log", cwd=tmp_path)

    job, records = Report.load(tmp_path / "log").to_dict(), pd.read_json(tmp_path / "log/run.jsonl", lines=True)
    wall = (records.timestamp.max() - records.timestamp.min()).total_seconds()
    assert sum(job["time"].values()) == pytest.approx(wall, rel=0.02)
    assert (job["status"], job["restarts"], job["tokens"]) == ("finished", 1, epochs * TOKENS)
    assert [each["world_size"] for each in job["attempts"]] == [2, nproc]
    assert records[records.kind == "progress"].tokens.iloc[-1] == epochs * TOKENS
    assert f"Resuming after iteration {done}\n" in result.stdout
    assert tokens_by_epoch(result.stdout) == [(epoch + 1, TOKENS) for epoch in range(epochs)]
    assert "Warning" not in result.stderr
