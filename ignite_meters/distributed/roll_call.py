"""Waits for all ranks in the process group's store, where, unlike in a collective, one can see who is missing."""

import contextlib
import time
from collections.abc import Iterator

from ignite_meters.distributed import world
from ignite_meters.distributed.store import NoAnswerError, TimedStore
from ignite_meters.guard import tell
from ignite_meters.torch_internals import group_timeout

WARN_AFTER = 10.0
_PROBE_EVERY = 1.0
_LONGEST_NAP = 0.05

ADVICE = (
    "Every rank must attach, compute and checkpoint the same meters in the same order, so a Checkpoint goes on all "
    "ranks too. For a meter that only some ranks use, pass sync=False."
)


class RollCall:
    """Meetings of all ranks.

    The store may hold the keys of an earlier attempt of the job, or of an earlier group, and the ranks share no number
    that tells those from their own. So each rank that arrives opens a new *sheet*, and all that wait sign the newest.
    The meeting is complete when a sheet has every signature. A rank that left before another came cannot be on it.
    """

    def __init__(self) -> None:
        self._rank, self._size = world.rank_and_size()
        self._completed = 0  # The sheet of the latest meeting.

    def attend(self, purpose: str) -> None:
        """Return once every rank has come. ``purpose`` opens the messages, as in ``"Mean: compute()"``."""
        with _using_store(purpose) as store:
            sheet = self._wait(store, purpose)
            # A slower rank may not have seen yet that this sheet is complete, so only the one before can go.
            store.discard(f"signatures/{self._completed}")
            self._completed = sheet

    def find_twins(self, purpose: str, name: str) -> list[int]:
        """Attend, and give every rank the same answer: the ranks of a ``name`` that several have, if there is one."""
        # A faster rank may come to the next meeting with another name before a slower one has read this one.
        keys = [f"name/{self._completed}/{rank}" for rank in range(self._size)]
        with _using_store(purpose) as store:
            store.set(keys[self._rank], name)
        self.attend(purpose)
        with _using_store(purpose) as store:
            by_name: dict[str, list[int]] = {}
            for rank, theirs in enumerate(store.get_all(keys)):
                by_name.setdefault(theirs, []).append(rank)
        return next((ranks for ranks in by_name.values() if len(ranks) > 1), [])

    def _wait(self, store: TimedStore, purpose: str) -> int:
        started, timeout = time.monotonic(), group_timeout()
        next_probe, warned = _PROBE_EVERY, False
        sheet = 0
        arrival = newest = store.add("sheet", 1)
        while True:
            # Before turning to a newer sheet: a faster rank may have opened that one for the next meeting.
            if sheet and store.add(f"signatures/{sheet}", 0) >= self._size:
                return sheet
            if newest != sheet:
                if sheet:
                    store.discard(f"signatures/{sheet}")
                sheet = newest
                store.set(f"rank/{self._rank}", f"{sheet} {purpose}")
                if store.add(f"signatures/{sheet}", 1) >= self._size:
                    return sheet
            waited = time.monotonic() - started
            if waited >= min(next_probe, timeout) or (waited >= WARN_AFTER and not warned):
                next_probe = waited * 1.1 + _PROBE_EVERY
                signed = [_last_signed(store, rank)[0] for rank in range(self._size)]
                if gone := [rank for rank, theirs in enumerate(signed) if theirs < sheet and world.has_exited(rank)]:
                    raise world.failure_of_all(
                        f"{purpose} needs every rank, but {world.name_ranks(gone)} exited or gave up. {ADVICE}"
                    )
                absent = [rank for rank, theirs in enumerate(signed) if theirs < arrival]
                news = f"waited {waited:.0f} s for {world.name_ranks(absent) or 'a rank that came and then stopped'}"
                if waited >= timeout:
                    raise world.failure_of_all(f"{purpose} {news}, in vain. {ADVICE}")
                if absent and waited >= WARN_AFTER and not warned:
                    warned = True
                    tell(f"{purpose} has {news}. {ADVICE}")
            time.sleep(min(_LONGEST_NAP, 0.0002 + waited / 10))
            newest = store.add("sheet", 0)

    def elsewhere(self) -> str:
        """Describe a rank that waits at a roll call which this one has not come to."""
        with contextlib.suppress(RuntimeError, NoAnswerError):
            store = TimedStore(0)
            for rank in range(self._size):
                sheet, purpose = _last_signed(store, rank)
                if rank != self._rank and sheet > self._completed:
                    return f" Meanwhile rank {rank} was waiting at: {purpose}."
        return ""


def _last_signed(store: TimedStore, rank: int) -> tuple[int, str]:
    sheet, _, purpose = store.get(f"rank/{rank}", "0 ").partition(" ")
    return int(sheet), purpose


@contextlib.contextmanager
def _using_store(purpose: str) -> Iterator[TimedStore]:
    timeout = group_timeout()
    try:
        yield TimedStore(timeout)
    except NoAnswerError:
        raise world.failure_of_all(
            f"{purpose} got no answer from the process group's store in {timeout:.0f} s, so its host (usually rank 0) "
            "is frozen or cannot be reached."
        ) from None
    except RuntimeError as error:
        if not world.is_lost_connection(error):
            raise
        raise world.failure_of_all(
            f"{purpose} lost the process group's store while it waited for the other ranks, so its host "
            f"(usually rank 0) has exited. {ADVICE} The store said: {error}"
        ) from error
