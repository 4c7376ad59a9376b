"""Memory over the run, and whether it keeps rising."""

from typing import NamedTuple

import numpy as np
import psutil
import torch

from ignite_meters.states.percentiles import median
from ignite_meters.timing.timeline import Timeline

PLACES = ("host", "device")
_MOST_SAMPLES, _FEWEST_SAMPLES = 64, 16
_LEAST_BYTES = 16 * 2**20


class Growth(NamedTuple):
    bytes_per_step: float
    since: int  # 0 if it has grown from the start.
    held: float


class MemoryCourse:
    """Samples of (iteration, host bytes, device bytes), which thin out as the run grows, and so cost ever less."""

    def __init__(self) -> None:
        self.samples: list[tuple[int, float, float]] = []
        self._spacing = 1
        self._growths: list[Growth | None] | None = None
        self._process: psutil.Process | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_process": None}

    def sample(self, iteration: int, timeline: Timeline) -> int:
        """Take a sample, and give the number of steps until the next."""
        self._process = self._process or psutil.Process()
        on_device = 0 if timeline.device is None else torch.cuda.memory_allocated(timeline.device)
        samples = [*self.samples, (iteration, self._process.memory_info().rss, on_device)]
        if len(samples) == _MOST_SAMPLES:
            samples, self._spacing = samples[1::2], self._spacing * 2
        self.samples, self._growths = samples, None
        return self._spacing

    def growths(self) -> list[Growth | None]:
        if (growths := self._growths) is None:
            samples = self.samples
            growths = self._growths = [find_growth([(each[0], each[column]) for each in samples]) for column in (1, 2)]
        return growths


def find_growth(samples: list[tuple[float, float]]) -> Growth | None:
    """Look for a rise through every quarter of the run, or of its second half, that is still going on."""
    if len(samples) < _FEWEST_SAMPLES or samples[-1][1] - min(held for _, held in samples) < _LEAST_BYTES:
        return None
    iterations, held = np.array(samples).T
    for start in (0, len(samples) // 2):
        if len(samples) - start < _FEWEST_SAMPLES:
            break
        # The lowest of each stretch is what stays, whatever comes and goes with a batch.
        quarters = np.array([part.min() for part in np.array_split(held[start:], 4)])
        rises, tenth = np.diff(quarters), max(2, (len(samples) - start) // 10)
        goes_on = held[-tenth:].min() - held[-3 * tenth : -2 * tenth].min() > rises.mean() / 3
        if rises.sum() >= _LEAST_BYTES and rises.min() > rises.mean() / 2 and goes_on:
            rate, intercept = np.polyfit(iterations[start:], held[start:], 1)
            began = (median(held[: start // 2]) - intercept) / rate if start else 0
            return Growth(float(rate), int(began) if began > iterations[start // 4] else 0, float(held[-1]))
    return None
