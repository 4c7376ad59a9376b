"""Selectors that never stop the training."""

import math
import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch

from ignite_meters.states.values import whole
from ignite_meters.tree.selectors import Key, Labelled, Selector, Step, as_selector, entries_of

_PATIENCE = 20
_Tensor = torch.Tensor
_NUMBERS = (float, torch.Tensor, np.ndarray, Real)


class Probe(Selector):
    """Selects one number. What it cannot get, it warns of once.

    With other ranks it waits with that until a report has shown that none of them gets it either.
    """

    def __init__(self, what: str, selector: object, *, is_count: bool) -> None:
        self.label = f"monitor leaves out {what}"
        self._selector = as_selector(selector, f"monitor: the selector for {what}")
        self.reads_batch, self.runs_user_code = self._selector.reads_batch, self._selector.runs_user_code
        self._is_count = is_count
        self._takes_bare_output = not is_count and isinstance(self._selector, Key)
        self._select = self._selector.bind(self)
        self._misses, self._complaint, self._is_settled = 0, "", False
        self._error = ""
        self._owner: Labelled = None

    def __repr__(self) -> str:
        return repr(self._selector)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_select": None, "_owner": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _select=state["_selector"].bind(self))

    def is_alone(self) -> bool:
        return True  # So that its selector raises whatever goes wrong.

    def bind(self, owner: Labelled) -> Callable[[Step], Any]:
        self._owner = owner
        return self.look

    def look(self, step: Step) -> Any:
        """Select this step's value, as a number or as a copy on its accelerator."""
        try:
            # A stock trainer's output is the loss itself.
            is_bare = self._takes_bare_output and type(step.keyed) is not dict and isinstance(step.keyed, _NUMBERS)
            found = step.keyed if is_bare else self._select(step)
            if type(found) is _Tensor and found.is_cpu:
                try:
                    found = found.item()
                except RuntimeError:  # Asking for its shape first would cost as much again.
                    self._number(found)
            if (type(found) is float or type(found) is int) and 0 <= found < 1e300:
                self._misses = -1
                return float(found)
            found = None if found is None else self._number(found)
        except Exception as error:  # Whatever the user's selector or output does, the training goes on.
            found, self._error = None, str(error).removeprefix(f"{self.label}: ")
            if self._misses < 0 or self._owner is None or self._owner.is_alone():
                self._warn()
        if found is not None:
            self._misses = -1
        elif self._misses >= 0 and not self._is_settled:
            self._note_miss(step)
        return found

    def _note_miss(self, step: Step) -> None:
        self._misses += 1
        self._complaint = f"{self!r} gave nothing. The output's keys: {list(entries_of(step.keyed) or ())[:30]}."
        if self._misses == _PATIENCE and not (self._owner and self._owner.is_fed_elsewhere()):
            self._warn()

    def _number(self, found: Any) -> Any:
        if (found := whole(found)) is None:
            return None
        if isinstance(found, torch.Tensor) and found.numel() == 1 and not found.is_cpu and not found.is_complex():
            return found.detach().reshape(()).clone()
        if isinstance(found, torch.Tensor | np.ndarray) and math.prod(found.shape) == 1:
            found = found.item()
        if not isinstance(found, float | int | Real):
            shape = f" of shape {tuple(found.shape)}" if hasattr(found, "shape") else ""
            raise TypeError(f"{self!r} gave a {type(found).__name__}{shape}. Select one number.")
        if self._is_count and not 0 <= float(found) < math.inf:
            raise ValueError(f"{self!r} gave {found}. Select a count of 0 or more.")
        return float(found)

    def end_epoch(self, owner: Labelled) -> None:
        if self._misses > 0 and not owner.is_fed_elsewhere():
            self._warn()

    def _warn(self) -> None:
        if not self._is_settled:
            self._is_settled = True
            warnings.warn(f"{self.label}: {self._error or self._complaint}", stacklevel=2)


class FirstOf(Selector):
    """The first of some probes that gives a number, or else 1."""

    def __init__(self, probes: Sequence[Probe]) -> None:
        self.probes = probes

    def bind(self, owner: object) -> Callable[[Step], Any]:
        return self._select

    def _select(self, step: Step) -> Any:
        for probe in self.probes:
            if (found := probe.look(step)) is not None:
                return found
        return 1.0
