"""Counts the samples in a batch."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from ignite_meters.states.values import MAX_DEPTH, describe
from ignite_meters.tree.selectors import Function, Labelled, Select, Step, entries_of

_ARRAYS = (torch.Tensor, np.ndarray)
_ATOMS = (str, bytes, Number, np.generic)
_CHANNELS = (1, 3)

Sizes = tuple[int, ...] | None  # The batch sizes that a part allows, likeliest first, or None if it says nothing.


def count_samples(batch: Any) -> int:
    """Count the samples, or raise ValueError where the batch's parts disagree or say nothing."""
    sizes = _read(batch, 0)
    # A list of images also reads as a few fields, with the channels for a batch size. Any other doubt is real.
    if sizes and (len(sizes) == 1 or {sizes[0], *_CHANNELS}.issuperset(sizes)):
        return sizes[0]
    reason = "it has no part with a length" if sizes is None else "the lengths of its parts leave the answer unclear"
    raise ValueError(
        f"cannot count the samples in the batch, {describe(batch)}: {reason}. "
        "Say how to count with from_batch, as in from_batch(lambda batch: len(batch['labels']))."
    )


def _read(part: Any, depth: int) -> Sizes:
    if isinstance(part, _ARRAYS):
        return (part.shape[0],) if part.ndim else None
    if depth > MAX_DEPTH:
        return None
    if type(part) not in (list, tuple):
        if isinstance(part, PackedSequence):
            return (int(part.batch_sizes[0]),)
        if isinstance(graphs := getattr(part, "num_graphs", None), int):
            return (graphs,)
        if (entries := entries_of(part)) is not None:
            return _read_fields(entries.values(), depth)
    return _read_sequence(part, depth) if isinstance(part, list | tuple) else None


def _read_fields(fields: Iterable[Any], depth: int) -> Sizes:
    agreed: Sizes = None
    for field in fields:
        sizes = _read(field, depth + 1)
        if agreed is None:
            agreed = sizes
        elif sizes is not None and sizes != agreed:
            agreed = tuple(size for size in agreed if size in sizes)
    return agreed


def _read_sequence(items: Sequence[Any], depth: int) -> Sizes:
    """A sequence holds either one item for each sample, or fields such as ``(x, y)``."""
    if not items:
        return None if depth else (0,)
    if all(isinstance(item, _ATOMS) or (isinstance(item, _ARRAYS) and not item.ndim) for item in items):
        return (len(items),)
    if all(isinstance(item, Mapping) for item in items):
        same_keys = all(item.keys() == items[0].keys() for item in items)
        if same_keys and (depth or isinstance(items, list)):
            return (len(items),)
    as_fields = _read_fields(items, depth)
    if not depth:
        return as_fields
    # Inside a batch it may be one image per sample, or several views of all samples: the other fields decide.
    return (len(items), *(as_fields or ()))


class _BatchSize(Function):
    """Selects the number of samples in the batch, as the loader gave it. It can also be called on a batch."""

    name = "samples"
    runs_user_code = False

    def __init__(self) -> None:
        super().__init__(count_samples, reads_batch=True)

    def __repr__(self) -> str:
        return "batch_size"

    def bind(self, owner: Labelled) -> Select:
        count_any = super().bind(owner)

        def select(step: Step) -> Any:
            batch = step.batch
            shape = batch.shape if type(batch) is torch.Tensor else None
            return shape[0] if shape else count_any(step)

        return select

    def explain(self, source: Any, error: Exception) -> str:
        return str(error)


batch_size: Function = _BatchSize()
"""The selector that counts the samples in the batch. It can also be called on a batch."""
