"""The collectives. All that this package sends passes through one transport per process group.

Backends crash or corrupt when ranks reduce tensors of different sizes, so ranks that are out of step could never
tell each other. Every all-reduce therefore has the same size on all ranks, whatever each is trying to do: a frame
whose size follows only from what all of them have seen. Its header says whether they meant the same thing.
"""

import weakref
from collections import deque
from typing import Any, NamedTuple, TypeVar

import ignite.distributed as idist
import numpy as np
import torch
import torch.distributed as dist
from ignite.metrics.metric import Metric, sync_all_reduce

from ignite_meters.distributed import world
from ignite_meters.distributed.origin import Origin, are_counterparts
from ignite_meters.distributed.roll_call import ADVICE, RollCall
from ignite_meters.states.values import Array

T = TypeVar("T")

HEADER = 3
_SMALLEST_FRAME = 64
# A frame stays as large as the largest of this many messages, so that engines which take turns do not resize it.
_FRAME_MEMORY = 32
# Small enough for the sum of all ranks' squared tickets to be exact in a float64.
_TICKETS = 2**18


class Operation(NamedTuple):
    """What a rank has come to do."""

    label: str  # Who asks, for messages.
    action: str  # Must be the same on all ranks.
    origin: Origin

    def __str__(self) -> str:
        return f"{self.label}: {self.action}"


class _Frame(Metric):
    """Carries one packed tensor through Ignite's reduction, and so through any backend that ``idist`` has."""

    def reset(self) -> None:
        self._packed = torch.zeros(0)

    def update(self, output: Array) -> None:
        self._packed = torch.from_numpy(output)

    @sync_all_reduce("_packed")
    def compute(self) -> Array:
        return self._packed.numpy()


class Transport:
    """This rank's end of the conversation."""

    def __init__(self) -> None:
        self.rank, self.size = world.rank_and_size()
        self._roll_call = RollCall() if world.is_native() else None
        self._sizes = deque([_SMALLEST_FRAME], maxlen=_FRAME_MEMORY)
        self._frame = _Frame()
        self.ticket = 0  # The number of the latest gather. It is the same on all ranks, so it names what they agreed.

    def attend(self, operation: Operation) -> None:
        if self._roll_call is not None:
            self._roll_call.attend(str(operation))

    def make_room(self, size: int) -> None:
        """Let the coming frames hold a message of ``size`` numbers. All ranks must call this alike."""
        self._sizes.append(max(_SMALLEST_FRAME, HEADER + size))

    def reduce(self, operation: Operation, ticket: int, message: Array | None) -> Array | None:
        """Sum ``message`` over the ranks. Give None, on all, if one has no message or their tickets differ."""
        while True:
            frame: Array = np.zeros(max(self._sizes))
            frame[:HEADER] = (message is None, ticket, ticket * ticket)
            fits = message is not None and HEADER + len(message) <= len(frame)
            if fits and message is not None:
                frame[HEADER : HEADER + len(message)] = message
            self._frame.update(frame)
            try:
                frame = self._frame.compute()
            except RuntimeError as error:
                raise self._broken(operation) from error
            lacking, tickets, squares = map(int, frame[:HEADER].tolist())
            # The tickets are all equal exactly when their variance is zero.
            if message is None or lacking or tickets * tickets != squares * self.size:
                return None
            self.make_room(len(message))
            if fits:
                total: Array = frame[HEADER : HEADER + len(message)]
                return total

    def gather(self, operation: Operation, item: T) -> list[T]:
        """Exchange any objects, right after a ``reduce`` that gave None, and refuse ranks on other operations."""
        self.ticket = self.ticket % _TICKETS + 1
        gathered: Any = [None] * self.size
        try:
            if world.is_native():
                dist.all_gather_object(gathered, (operation, item))
            else:
                gathered = idist.all_gather((operation, item))
        except RuntimeError as error:
            raise self._broken(operation) from error
        operations: list[Operation] = [theirs for theirs, _ in gathered]
        if len({theirs.action for theirs in operations}) > 1 or not are_counterparts(
            [each.origin for each in operations]
        ):
            raise RuntimeError(f"{operation.label}: the ranks are out of step. {_contrast(operations)}. {ADVICE}")
        return [theirs for _, theirs in gathered]

    def meet(self, operation: Operation, item: T) -> list[T]:
        """Wait for all ranks, and exchange any objects."""
        self.attend(operation)
        self.reduce(operation, 0, None)
        return self.gather(operation, item)

    def _broken(self, operation: Operation) -> RuntimeError:
        elsewhere = self._roll_call.elsewhere() if self._roll_call else ""
        return RuntimeError(
            f"{operation} failed, because another rank has exited or is out of step.{elsewhere} {ADVICE}"
        )


def _contrast(operations: list[Operation]) -> str:
    first_ranks: dict[str, int] = {}
    for rank, operation in enumerate(operations):
        first_ranks.setdefault(f"{operation} ({operation.origin.place})", rank)
    return "; ".join(f"On rank {rank} it is {text}" for text, rank in list(first_ranks.items())[:4])


_transports: "weakref.WeakKeyDictionary[Any, Transport]" = weakref.WeakKeyDictionary()


def current_transport() -> Transport:
    group = dist.group.WORLD if world.is_native() else idist
    if group not in _transports:
        _transports[group] = Transport()
    return _transports[group]
