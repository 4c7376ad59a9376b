"""Which CUDA device this process works on."""

import torch


def is_cuda_in_use() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def device_in_use() -> torch.device | None:
    """Give the device that holds most of this process's tensors, which need not be the current one."""
    if not is_cuda_in_use():
        return None
    if (count := torch.cuda.device_count()) <= 1:
        return torch.device("cuda")
    # An event on a device that holds nothing would create a context there, which takes memory from its real user.
    current = torch.cuda.current_device()
    held, _, index = max((torch.cuda.memory_allocated(each), each == current, each) for each in range(count))
    return torch.device("cuda", index) if held else None


def with_index(device: torch.device) -> torch.device:
    """Say which device ``"cuda"`` means now. The events of two devices cannot be compared."""
    is_open = device.index is None and torch.cuda.device_count() > 1
    return torch.device("cuda", torch.cuda.current_device()) if is_open else device


def is_capturing() -> bool:
    """Say whether a CUDA graph is being captured, during which nothing runs and no event may be queried."""
    try:
        return bool(torch.cuda.is_current_stream_capturing())
    except RuntimeError:  # A build without CUDA raises.
        return False
