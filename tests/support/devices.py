"""Stand-ins for an accelerator, so that its code paths run without one."""

from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__", "nonzero"}


class RemoteTensor(torch.Tensor):
    """Holds real values, but says that it is not on the CPU and gives them up only through a counted ``cpu()``."""

    copies_to_host = 0
    is_cpu = False

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        assert name not in _READS, f"{name} waits for the device"
        result = super().__torch_function__(func, types, args, kwargs)
        if name == "cpu":
            RemoteTensor.copies_to_host += 1
            with torch._C.DisableTorchFunctionSubclass():
                return result.clone().as_subclass(torch.Tensor)
        return result


def remote(value, dtype=torch.float64):
    return torch.tensor(value, dtype=dtype).as_subclass(RemoteTensor)


class Operations(TorchDispatchMode):
    """Lists the operations that would each launch a kernel. Views launch none."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if not func.is_view:
            self.names.append(str(func))
        return func(*args, **(kwargs or {}))


class FakeGpu:
    """A CUDA stream that is behind the host: queued work is only done at ``finish`` or when the host waits for it."""

    def __init__(self):
        self.queued_until = 0.0
        self.recorded = self.reached = 0
        self.events_made = self.waits = 0

    def install(self, monkeypatch):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device=None: SimpleNamespace())
        monkeypatch.setattr(torch.cuda, "synchronize", lambda device=None: self.wait_for(self.recorded))
        monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing=False: _FakeEvent(self, enable_timing))
        return self

    def launch(self, seconds):
        self.queued_until += seconds

    def finish(self, but=0):
        """Let the device catch up, except for the last ``but`` events."""
        self.reached = max(self.reached, self.recorded - but)

    def wait_for(self, position):
        self.waits += 1
        self.reached = max(self.reached, position)


class _FakeEvent:
    def __init__(self, gpu, enable_timing):
        assert enable_timing
        self._gpu = gpu
        gpu.events_made += 1

    def record(self, stream=None):
        self._gpu.recorded += 1
        self._position, self._seconds = self._gpu.recorded, self._gpu.queued_until

    def query(self):
        return self._position <= self._gpu.reached

    def synchronize(self):
        self._gpu.wait_for(self._position)

    def elapsed_time(self, end):
        if not (self.query() and end.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return (end._seconds - self._seconds) * 1000
