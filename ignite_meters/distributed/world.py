"""Which rank this is, and whether another is still there."""

import ignite.distributed as idist
import torch
import torch.distributed as dist

_PROBE_TAG = 0x6D747273


def is_native() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank_and_size() -> tuple[int, int]:
    """Answer without communicating, which ``idist`` does on first use of a group that it did not create."""
    if is_native():
        return dist.get_rank(), dist.get_world_size()
    if idist.has_hvd_support or idist.has_xla_support:
        return idist.get_rank(), idist.get_world_size()
    return 0, 1


def has_peers() -> bool:
    return rank_and_size()[1] > 1


def has_exited(rank: int) -> bool:
    """Say whether a rank is known to be gone. Only gloo can tell: it refuses to listen to a closed connection."""
    if dist.get_backend() != "gloo":
        return False
    try:
        dist.irecv(torch.zeros(1, device="cpu"), src=rank, tag=_PROBE_TAG)
    except RuntimeError:
        return True
    return False
