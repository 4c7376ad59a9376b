"""A virtual GPU, and a real one behind the same methods, so that one test runs on both.

``launch`` costs the host some time and queues more on the device. The host may be ``lead`` launches ahead, and then
waits. ``clock`` is the host's, and is what a test gives its meters.
"""

import contextlib
import time
from collections import deque

import torch

from tests.support.clock import FakeClock


class VirtualGpu:
    """Stands in for ``torch.cuda``: a fake host clock, and an in-order queue for each device."""

    tolerance = 0.02

    def __init__(self, monkeypatch, count=1, is_initialized=True, clock=None):
        self.clock, self.lead, self.current = clock or FakeClock(), 8, 0
        self.is_initialized, self.is_capturing = is_initialized, False
        self.names, self.allocated, self.busy_until = ["NVIDIA H200"] * count, [0] * count, [0.0] * count
        self.waits, self.events, self.devices_with_events = 0, 0, set()
        self._queued = deque()
        functions = {
            "is_available": lambda: True,
            "is_initialized": lambda: self.is_initialized,
            "device_count": lambda: count,
            "current_device": lambda: self.current,
            "set_device": lambda device: setattr(self, "current", self._index(device)),
            "current_stream": lambda device=None: _Stream(self._index(device)),
            "get_device_name": lambda device=None: self.names[self._index(device)],
            "memory_allocated": lambda device=None: self.allocated[self._index(device)],
            "max_memory_allocated": lambda device=None: self.allocated[self._index(device)],
            "is_current_stream_capturing": lambda: self.is_capturing,
            "Event": lambda enable_timing: _Event(self),
        }
        for name, function in functions.items():
            monkeypatch.setattr(torch.cuda, name, function)
        monkeypatch.setattr(time, "perf_counter", self.clock)  # Any other clock would be taken at its word.

    def _index(self, device):
        index = getattr(device, "index", device)
        return self.current if index is None else index

    def allocate(self, gib, device=None):
        self.is_initialized = True
        self.allocated[self._index(device)] += gib * 2**30

    def sleep(self, seconds):
        self.clock.advance(seconds)

    def launch(self, seconds, host=0.001, device=None):
        while len(self._queued) >= self.lead:
            self.clock.now = max(self.clock.now, self._queued.popleft())
        index = self._index(device)
        self.busy_until[index] = max(self.clock.now, self.busy_until[index]) + seconds
        self._queued.append(self.busy_until[index])
        self.clock.advance(host)

    def synchronize(self):
        self.clock.now = max(self.clock.now, *self.busy_until)

    @contextlib.contextmanager
    def capturing(self):
        self.is_capturing = True
        yield
        self.is_capturing = False


class _Stream:
    def __init__(self, index):
        self.index = index


class _Event:
    def __init__(self, gpu):
        self._gpu, self._device = gpu, None
        gpu.events += 1

    def record(self, stream=None):
        gpu = self._gpu
        device = gpu.current if stream is None else stream.index
        if self._device not in (None, device):
            raise RuntimeError("The event's device does not match the stream's.")
        assert not gpu.is_capturing, "an event of a captured graph can never be queried"
        self._device, self._at = device, max(gpu.clock.now, gpu.busy_until[device])
        gpu.devices_with_events.add(device)

    def query(self):
        assert not self._gpu.is_capturing, "a query invalidates the capture"
        return self._at <= self._gpu.clock.now

    def synchronize(self):
        self._gpu.waits += 1
        self._gpu.clock.now = max(self._gpu.clock.now, self._at)

    def elapsed_time(self, end):
        if not (self.query() and end.query()) or self._device != end._device:
            raise RuntimeError("Both events must be completed, and of one device.")
        return (end._at - self._at) * 1000


class RealGpu:
    """Its kernels spin for a number of cycles, whose length follows the device's clock rate. So it is less exact."""

    tolerance = 0.1
    clock, sleep, synchronize = map(staticmethod, (time.perf_counter, time.sleep, torch.cuda.synchronize))

    def __init__(self):
        self.lead, self._queued, self._held = 8, deque(), torch.zeros(1, device="cuda")
        for _ in range(3):  # The first ones bring the device up to speed.
            began = time.perf_counter()
            torch.cuda._sleep(200_000_000)
            torch.cuda.synchronize()
        self._cycles_per_second = 200_000_000 / (time.perf_counter() - began)

    def launch(self, seconds, host=0.001):
        if torch.cuda.is_current_stream_capturing():
            torch.cuda._sleep(round(seconds * self._cycles_per_second))
            return
        while len(self._queued) >= self.lead:
            self._queued.popleft().synchronize()
        torch.cuda._sleep(round(seconds * self._cycles_per_second))
        self._queued.append(torch.cuda.Event())
        self._queued[-1].record()
        time.sleep(host)

    def capturing(self):
        return torch.cuda.graph(torch.cuda.CUDAGraph())
