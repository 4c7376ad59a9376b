"""For workers that go on after their process group."""

import torch.distributed as dist

_destroyed = []


def destroy_group():
    """Destroy the default group on all ranks, but never free it: in torch 2.2 that can deadlock after a collective."""
    dist.barrier()
    _destroyed.append(dist.group.WORLD)
    dist.destroy_process_group()
