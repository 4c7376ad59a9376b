"""A histogram with logarithmic buckets, for percentiles with a bounded relative error.

This is the idea of DDSketch (Masson, Rim and Lee, 2019). The sketch libraries (``ddsketch``, Apache DataSketches)
merge objects and take host numbers only. Here the counts must add up inside a SUM all-reduce, and be countable on
an accelerator, so the few lines that the idea needs are written out.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from ignite_meters.states.values import Array

RELATIVE_ERROR = 0.008
PAGE = 64

_GROWTH = (1 + RELATIVE_ERROR) / (1 - RELATIVE_ERROR)
_LOG_GROWTH = math.log(_GROWTH)
# Keys are signed and ordered like their values: 0 holds zero, 1 the smallest float64, and the last one infinity.
_OFFSET = 1 - math.ceil(math.log(math.ulp(0.0)) / _LOG_GROWTH)
_INFINITE = _OFFSET + math.ceil(math.log(np.finfo(np.float64).max) / _LOG_GROWTH) + 1
LAST_PAGE = _INFINITE // PAGE + 1


class Buckets:
    """Counts by bucket, in pages that exist only where values fell."""

    __slots__ = ("pages",)

    def __init__(self, pages: dict[int, Array] | None = None) -> None:
        self.pages = pages or {}

    def place_of(self, value: float) -> tuple[Array, int]:
        """Give the page that counts ``value``, and where in it."""
        page, place = divmod(_key(value), PAGE)
        if page not in self.pages:
            self.pages[page] = np.zeros(PAGE)
        return self.pages[page], place

    def plus(self, counts: Array) -> "Buckets":
        """Give these counts together with what ``count_on_device`` counted."""
        pages, dense = dict(self.pages), counts.reshape(-1, PAGE)
        for index in np.flatnonzero(dense.any(axis=1)).tolist():
            pages[index - LAST_PAGE] = pages.get(index - LAST_PAGE, 0.0) + dense[index]
        return Buckets(pages)

    def in_order(self) -> Callable[[int], float]:
        """Give a function that estimates the n-th smallest value."""
        numbers = sorted(self.pages)
        below = np.concatenate([self.pages[number] for number in numbers]).cumsum()

        def estimate(position: int) -> float:
            page, place = divmod(int(below.searchsorted(position, side="right")), PAGE)
            return _middle(numbers[page] * PAGE + place)

        return estimate


def count_on_device(counts: torch.Tensor | None, values: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
    """Count values into a dense histogram of every bucket, since only the host could tell which pages are needed."""
    if counts is None:
        counts = values.new_zeros(2 * LAST_PAGE * PAGE)
    sizes = (torch.ceil(values.abs().log() / _LOG_GROWTH) + _OFFSET).clamp(0, _INFINITE)
    keys = torch.nan_to_num(sizes * values.sign(), nan=0.0).long()
    return counts.index_add(0, keys + LAST_PAGE * PAGE, kept.to(values.dtype))


def _key(value: float) -> int:
    if not (value > 0 or value < 0):
        return 0
    size = _INFINITE if math.isinf(value) else math.ceil(math.log(abs(value)) / _LOG_GROWTH) + _OFFSET
    return size if value > 0 else -size


def _middle(key: int) -> float:
    if key == 0:
        return 0.0
    if abs(key) >= _INFINITE:
        return math.copysign(math.inf, key)
    lower_edge = math.exp((abs(key) - _OFFSET - 1) * _LOG_GROWTH)
    return math.copysign(lower_edge * (1 + RELATIVE_ERROR), key)
