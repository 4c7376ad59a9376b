"""Padded shards get one warning, and unpadded ones the exact value."""

import warnings

import pytest
import torch
from ignite.engine import Engine
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from ignite_meters import Mean, batch_size
from tests.support.ranks import run_ranks

pytestmark = pytest.mark.usefixtures("shared_ranks")

LOSSES = torch.tensor([10.0, 1.0, 1.0])
LOADERS = {
    "padded": lambda rank: DataLoader(LOSSES, sampler=DistributedSampler(LOSSES, shuffle=False)),
    "in batches": lambda rank: DataLoader(
        LOSSES, batch_sampler=BatchSampler(DistributedSampler(LOSSES, shuffle=False), 2, False)
    ),
    "exact": lambda rank: DataLoader(LOSSES, batch_size=2, sampler=range(rank, 3, 2)),
    "even": lambda rank: DataLoader(LOSSES, sampler=DistributedSampler(LOSSES[:2], shuffle=False)),
    "shuffled": lambda rank: DataLoader(torch.ones(3), sampler=DistributedSampler(LOSSES)),
}


def validate_twice(rank, kind):
    evaluator = Engine(lambda engine, batch: batch.mean())
    Mean(weight=batch_size).attach(evaluator, "loss", usage="epoch_wise")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            loss = evaluator.run(LOADERS[kind](rank)).metrics["loss"]
    return loss, ["repeats 1 of the 3 samples" in str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("kind", "loss", "warned"),
    [("padded", 5.5, [True]), ("in batches", 5.5, [True]), ("exact", 4, []), ("even", 5.5, []), ("shuffled", 1, [])],
)
def test_only_padding_is_warned_of(kind, loss, warned):
    assert run_ranks(validate_twice, 2, kind) == [(loss, warned)] * 2
