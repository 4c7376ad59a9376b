"""Peak memory."""

import sys
from collections.abc import Mapping
from typing import Any

import torch
from typing_extensions import Unpack

from ignite_meters.diagnosis.row_meter import RowMeter
from ignite_meters.states.accumulator import View
from ignite_meters.states.per_rank import ByRank
from ignite_meters.timing.device import is_cuda_in_use
from ignite_meters.tree.options import Options

_GIB = 2**30


def _host_peak() -> float:
    if sys.platform == "win32":
        return 0.0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _device_peak() -> float:
    if not is_cuda_in_use():
        return 0.0
    count = torch.cuda.device_count()
    return max(map(torch.cuda.max_memory_allocated, range(count))) if count > 1 else torch.cuda.max_memory_allocated()


class Memory(RowMeter):
    """The highest rank's peak memory in GiB, published as ``memory/host_gib`` and ``memory/device_gib``.

    The host's is the process's peak resident size, without loader workers, and is absent on Windows. The device's is
    PyTorch's peak of allocated CUDA memory on the process's fullest device, whose counter is never reset here, and is
    absent without CUDA.

    Examples:
        >>> Memory().compute()["host_gib"] > 0
        True

    Args:
        **options: Those of ``Meter``.
    """

    stats = ("host_gib", "device_gib")
    _prefix = "memory"

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__(0, **options)
        self._node.listeners.clear()  # It measures no time.
        self._follow_run()

    def _row(self) -> list[float]:
        return [_host_peak() / _GIB, _device_peak() / _GIB]

    def _summarize(self, rows: ByRank, parts: Mapping[str, View]) -> Mapping[str, Any]:
        peaks = map(max, zip(*rows.values(), strict=True))
        return {stat: peak for stat, peak in zip(self.stats, peaks, strict=True) if peak > 0}
