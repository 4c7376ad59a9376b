"""Everything that relies on PyTorch's private parts. ``tests/test_ignite_internals.py`` checks what it can of them."""

import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

is_compiling: Callable[[], bool] = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def is_compiled(model: nn.Module) -> bool:
    return any(hasattr(part, "_orig_mod") or getattr(part, "_compiled_call_impl", None) for part in model.modules())


def after_backward(callback: Callable[[], object]) -> None:
    """From inside a backward pass: call back when it is done, after the callbacks that were queued before."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)  # type: ignore[arg-type]


def watch_compiles(callback: Callable[[bool], None]) -> Callable[[], None] | None:
    """Call back with True and False around each compilation, and give what stops that. None if none can come yet."""
    # Importing the compiler takes a second, and a job that compiles has done so. It has callbacks from PyTorch 2.3.
    if (handler := getattr(sys.modules.get("torch._dynamo"), "callback_handler", None)) is None:
        return None
    lists = {lambda *_: callback(True): handler.start_callbacks, lambda *_: callback(False): handler.end_callbacks}
    for function, callbacks in lists.items():
        callbacks.append(function)

    def stop() -> None:
        for function, callbacks in lists.items():
            if function in callbacks:  # Resetting the compiler drops them.
                callbacks.remove(function)

    return stop


def default_store() -> Any:
    return dist.distributed_c10d._get_default_store()


def checks_collectives() -> bool:
    """Say whether ``TORCH_DISTRIBUTED_DEBUG=DETAIL`` is in force."""
    c10d = torch._C._distributed_c10d
    return c10d.get_debug_level() == c10d.DebugLevel.DETAIL


def group_timeout() -> float:
    group: Any = dist.group.WORLD
    try:
        timeout: timedelta = group._get_backend(group._device_types[0]).options._timeout
    except (AttributeError, IndexError, RuntimeError):
        timeout = default_store().timeout
    return timeout.total_seconds()
