"""Jobs started by the real ``torchrun``, on one node and on two, all on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import ignite_meters
from tests.support.ranks import LOOPBACK, LOOPBACK_INTERFACE

pytestmark = pytest.mark.integration

SCRIPTS = Path(__file__).parent / "scripts"


def free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def torchrun(script, directory, nodes, ranks_per_node, restarts=0):
    """Run the script to its end, and return what each rank wrote."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc-per-node={ranks_per_node}"]
    if restarts:  # Only a dynamic rendezvous tells one node that another has restarted.
        command += [f"--max-restarts={restarts}", "--rdzv-backend=c10d", f"--rdzv-endpoint={LOOPBACK}:{free_port()}"]
        command += [f"--local-addr={LOOPBACK}"]
    else:
        command += [f"--master-addr={LOOPBACK}", f"--master-port={free_port()}"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE, "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = str(Path(ignite_meters.__file__).parents[1])  # The package need not be installed.
    log = directory / "torchrun.log"
    with log.open("a") as output:
        options = {"env": environment, "stdout": output, "stderr": output}
        agents = [
            subprocess.Popen([*command, f"--node-rank={node}", SCRIPTS / script, directory], **options)
            for node in range(nodes)
        ]
        try:
            exit_codes = [agent.wait(timeout=120) for agent in agents]
        finally:
            for agent in agents:
                agent.terminate()  # Unlike a kill, this lets the agent stop its workers.
                agent.wait()
    assert exit_codes == [0] * nodes, log.read_text()
    return [json.loads((directory / f"{rank}.json").read_text()) for rank in range(nodes * ranks_per_node)]


def test_a_plain_pytorch_loop(tmp_path):
    first, second = torchrun("plain_loop.py", tmp_path, nodes=1, ranks_per_node=2)
    losses = np.array([first.pop("losses"), second.pop("losses")])
    assert first == second
    expected = {"loss": np.average(losses.mean(1), weights=[2, 3]), "median": np.median(losses[:, -4:])}
    assert first["values"] == pytest.approx(expected)
    assert first["rate"]["count"] == 30
    assert first["rate"]["rate"] == pytest.approx(30 / first["rate"]["elapsed"])
    assert first["laps"] == 12


def test_two_nodes_agree_and_their_checkpoint_loads_in_one_process(tmp_path):
    results = torchrun("engine_job.py", tmp_path, nodes=2, ranks_per_node=2)
    assert results == [{"nodes": 2, "metrics": {"mean": 432.1, "sum": 4321, "median": 100, "items": 4321}}] * 4

    (checkpoint,) = (tmp_path / "checkpoints").iterdir()
    total = ignite_meters.Sum()
    total.load_state_dict(torch.load(checkpoint, weights_only=True)["sum"])
    assert total.compute() == 4321


def test_two_nodes_go_on_after_one_has_failed(tmp_path):
    first, second = torchrun("restarted_job.py", tmp_path, nodes=2, ranks_per_node=1, restarts=1)
    assert {first["restarts"], second["restarts"]} == {0, 1}
    assert first["metrics"] == second["metrics"] == {"total": 6}
    # Rank 1 came late, and what it had left in the store did not stand in for it.
    assert first["old keys"]
    (warning,) = first["heard"]
    assert "for rank 1." in warning
