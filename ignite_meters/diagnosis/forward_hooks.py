"""Puts a model's forward pass on the timeline."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn
from torch.utils.hooks import RemovableHandle

from ignite_meters.distributed.world import has_peers
from ignite_meters.timing.position import Listener, Position
from ignite_meters.timing.timeline import FORWARD
from ignite_meters.timing.timer import Timer
from ignite_meters.torch_internals import is_compiling, uncompiled


class _Hook:
    """Calls back, except in compiled code and in copies of the model, such as a saved one or a moving average."""

    def __init__(self, callback: Callable[[], None] | None = None) -> None:
        self._callback = callback

    def __call__(self, *_: object) -> None:
        if not is_compiling() and self._callback is not None:
            self._callback()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()


class ForwardHooks(Listener):
    """Keeps hooks on the model for as long as a run lasts. A forward pass outside the step is not marked."""

    def __init__(self, model: nn.Module, timer: Timer) -> None:
        # DDP's own forward waits for the other ranks, so the module inside it is the one to time.
        inner = uncompiled(model)
        self._model = inner.module if isinstance(inner, nn.parallel.DistributedDataParallel) else model
        self._timer, self.when_alone = timer, True
        self._handles: list[RemovableHandle] = []

    def _mark(self, begins: bool) -> None:
        self._timer.timeline.nest(FORWARD, begins)

    def run_started(self, position: Position) -> None:
        self.run_left(position)
        if self.when_alone or has_peers():
            with contextlib.suppress(RuntimeError):  # TorchScript modules take no hooks.
                self._handles.append(self._model.register_forward_pre_hook(_Hook(partial(self._mark, True))))
                self._handles.append(self._model.register_forward_hook(_Hook(partial(self._mark, False))))

    def run_left(self, position: Position) -> None:
        while self._handles:
            self._handles.pop().remove()
