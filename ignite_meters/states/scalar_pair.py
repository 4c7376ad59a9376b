"""Two numbers as tensors, without making two tensors each time."""

import sys
from typing import Any

import numpy as np
import torch


class ScalarPair:
    """Making the tensors would cost half as much as a typical ``measure``, so the same two are filled again.

    Attributes:
        value, weight: Float64 CPU tensors without a shape.
        numbers: Their memory.
    """

    __slots__ = ("_references", "numbers", "value", "weight")

    def __init__(self) -> None:
        self._renew()

    def __reduce__(self) -> tuple[Any, ...]:
        return ScalarPair, ()  # A copy's tensors would not share their memory with its numbers.

    def _renew(self) -> None:
        array = np.zeros(2)
        with torch.inference_mode(False):
            self.value, self.weight = torch.from_numpy(array[0, ...]), torch.from_numpy(array[1, ...])
        self.numbers: Any = array.data
        self._references = sys.getrefcount(self.value) + sys.getrefcount(self.weight)

    def fill(self, value: float, weight: float) -> None:
        """Tensors that somebody has kept or reshaped are left alone, and new ones take their place."""
        is_kept = sys.getrefcount(self.value) + sys.getrefcount(self.weight) != self._references
        if is_kept or self.value.ndim or self.weight.ndim:
            self._renew()
        self.numbers[0], self.numbers[1] = value, weight
