"""Waits for all ranks in the process group's store, where, unlike in a collective, one can see who is missing."""

import contextlib
import os
import time
import warnings

from ignite_meters.distributed import world
from ignite_meters.torch_internals import default_store, group_timeout

WARN_AFTER = 10.0
_PROBE_EVERY = 1.0
_LONGEST_NAP = 0.05

ADVICE = (
    "Every rank must attach, compute and checkpoint the same meters in the same order, so a Checkpoint goes on all "
    "ranks too. For a meter that only some ranks use, pass sync=False."
)


def name_ranks(ranks: list[int]) -> str:
    names = ", ".join(f"rank {rank}" for rank in ranks[:8])
    return names if len(ranks) <= 8 else f"{names} and {len(ranks) - 8} more"


class RollCall:
    """Numbered meetings. All ranks attend each one, so they all count alike."""

    def __init__(self) -> None:
        self._rank, self._size = world.rank_and_size()
        self._number = 1
        # A restarted job may find the store of the attempt before it.
        self._prefix = f"ignite_meters/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"

    def attend(self, purpose: str) -> None:
        """Return once every rank has come. ``purpose`` opens the messages, as in ``"Mean: compute()"``."""
        store, counter = default_store(), f"{self._prefix}/present/{self._number}"
        store.set(self._key(self._rank), f"{self._number} {purpose}")
        if store.add(counter, 1) >= self._size:
            with contextlib.suppress(RuntimeError):  # Not every kind of store can delete.
                store.delete_key(f"{self._prefix}/present/{self._number - 1}")
        else:
            try:
                self._wait(counter, purpose)
            except BaseException:
                # Withdraw, or a rank that comes later would take this one for present.
                with contextlib.suppress(RuntimeError):
                    store.add(counter, -1)
                raise
        self._number += 1

    def _wait(self, counter: str, purpose: str) -> None:
        started, timeout = time.monotonic(), group_timeout()
        next_probe, warned = _PROBE_EVERY, False
        while True:
            try:
                if default_store().add(counter, 0) >= self._size:
                    return
                waited = time.monotonic() - started
                due = waited >= min(next_probe, timeout) or (waited >= WARN_AFTER and not warned)
                absent = self._absent() if due else []
            except RuntimeError as error:
                raise RuntimeError(
                    f"{purpose} lost the process group's store while it waited for the other ranks, so its host "
                    f"(usually rank 0) has exited. {ADVICE}"
                ) from error
            if absent:
                next_probe = waited * 1.1 + _PROBE_EVERY
                if gone := [rank for rank in absent if world.has_exited(rank)]:
                    raise RuntimeError(
                        f"{purpose} needs every rank, but {name_ranks(gone)} exited or gave up. {ADVICE}"
                    )
            if waited >= timeout:
                who = name_ranks(absent) or "a rank that gave up"
                raise RuntimeError(f"{purpose} waited {waited:.0f} s for {who}, in vain. {ADVICE}")
            if absent and waited >= WARN_AFTER and not warned:
                warned = True
                warnings.warn(f"{purpose} has waited {waited:.0f} s for {name_ranks(absent)}. {ADVICE}", stacklevel=2)
            time.sleep(min(_LONGEST_NAP, 0.0002 + waited / 10))

    def elsewhere(self) -> str:
        """Describe a rank that waits at a roll call which this one has not come to."""
        with contextlib.suppress(RuntimeError):
            for rank in range(self._size):
                number, purpose = self._latest(rank)
                if rank != self._rank and number >= self._number:
                    return f" Meanwhile rank {rank} was waiting at: {purpose}."
        return ""

    def _absent(self) -> list[int]:
        return [rank for rank in range(self._size) if self._latest(rank)[0] < self._number]

    def _latest(self, rank: int) -> tuple[int, str]:
        # Setting a missing key to what it means anyway is the one read that every store answers without blocking.
        number, _, purpose = default_store().compare_set(self._key(rank), "", "0 ").decode().partition(" ")
        return int(number), purpose

    def _key(self, rank: int) -> str:
        return f"{self._prefix}/rank/{rank}"
