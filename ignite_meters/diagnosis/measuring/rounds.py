"""Counts the steps from one optimizer step to the next."""

import contextlib
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from ignite_meters.timing.position import Listener, Position
from ignite_meters.timing.step_timer import LONGEST_FIRST_ROUND
from ignite_meters.torch_internals import is_compiling


class Hook:
    """Calls back, except in compiled code and in copies of the model, such as a saved one or a moving average."""

    def __init__(self, callback: Callable[[Any], None] | None = None) -> None:
        self._callback = callback

    def __call__(self, *arguments: object) -> None:
        if not is_compiling() and self._callback is not None:
            self._callback(arguments[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


class Rounds(Listener):
    """The ranks meet by this. So it depends on no timing, and on no part that a fault could turn off on one of them."""

    def __init__(self, optimizers: Sequence[Optimizer], iteration: Callable[[], int]) -> None:
        self._optimizers, self._iteration = optimizers, iteration
        self._hook: Hook | None = None  # Kept from run to run, since compiled code is dropped when it is freed.
        self._handles: list[RemovableHandle] = []
        self._start_over()

    def _start_over(self) -> None:
        self._lengths: deque[int] = deque(maxlen=3)
        self._updated_at: int | None = None
        self.never_accumulates = not self._optimizers

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_hook": None, "_handles": []}

    @property
    def accumulation(self) -> int:
        """The steps of a usual round, or 0 if none was seen. An update may be skipped, or come early, now and then."""
        return 1 if self.never_accumulates else statistics.median_high(self._lengths or [0])

    def is_mid_round(self) -> bool:
        """Say whether gradients are being accumulated."""
        if self.never_accumulates or self._updated_at is None:
            return False
        return 0 < self._iteration() - self._updated_at < (self.accumulation or LONGEST_FIRST_ROUND)

    def stop_if_needless(self) -> None:
        if list(self._lengths) == [1, 1, 1]:
            self.never_accumulates = True
            self._unhook()

    def run_started(self, position: Position) -> None:
        self._unhook()
        self._start_over()
        self._hook = self._hook or Hook(self._updated)
        for optimizer in self._optimizers:
            with contextlib.suppress(Exception):  # One that only wraps another may take no hooks.
                self._handles.append(optimizer.register_step_post_hook(self._hook))

    def epoch_started(self, position: Position) -> None:
        self._updated_at = position.iteration if self._updated_at is None else self._updated_at

    def _updated(self, _: object) -> None:
        # Another optimizer may have stepped in this step already.
        if self._updated_at is not None and (iteration := self._iteration()) > self._updated_at:
            self._lengths.append(iteration - self._updated_at)
            self._updated_at = iteration

    def run_left(self, position: Position) -> None:
        self._unhook()

    run_ended = run_left

    def _unhook(self) -> None:
        while self._handles:
            self._handles.pop().remove()
