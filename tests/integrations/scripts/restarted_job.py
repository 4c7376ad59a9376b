"""A job whose first attempt loses rank 1. Each rank of the second writes what it saw to the given directory."""

import json
import os
import sys
import time
import warnings
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from ignite.engine import Engine

from ignite_meters import Sum
from ignite_meters.distributed import roll_call


def train(rank):
    trainer = Engine(lambda engine, batch: batch)
    Sum().attach(trainer, "total")
    return trainer.run([rank + 1] * 2).metrics


def first_attempt(rank, directory):
    train(rank)
    # The agent's store outlives the attempt, and gloo would dial the addresses that it finds there.
    store = dist.distributed_c10d._get_default_store()
    for key in store.list_keys():
        if key.startswith("cpu/"):
            store.delete_key(key)
    dist.barrier()
    if rank == 1:
        (directory / "failed").touch()
        os._exit(1)
    time.sleep(120)  # An agent that stops a healthy worker does not count that as a restart.


def second_attempt(rank, directory):
    store, heard = dist.distributed_c10d._get_default_store(), []
    old_keys = any("ignite_meters" in key for key in store.list_keys())
    dist.barrier()

    def hear(message, *_):
        heard.append(str(message))
        store.set("warned", "")

    if rank == 0:
        roll_call.WARN_AFTER, warnings.showwarning = 0.2, hear
    else:
        store.wait(["warned"])
    results = {"metrics": train(rank), "heard": heard, "old keys": old_keys}
    results["restarts"] = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    (directory / f"{rank}.json").write_text(json.dumps(results))
    dist.barrier()


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    attempt = second_attempt if (directory / "failed").exists() else first_attempt
    dist.init_process_group("gloo", timeout=timedelta(seconds=40))
    attempt(dist.get_rank(), directory)
    dist.destroy_process_group()
