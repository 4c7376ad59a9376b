"""Everything that relies on PyTorch's private parts. ``tests/test_ignite_internals.py`` checks what it can of them."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

is_compiling: Callable[[], bool] = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def uncompiled(model: nn.Module) -> nn.Module:
    return getattr(model, "_orig_mod", model)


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
