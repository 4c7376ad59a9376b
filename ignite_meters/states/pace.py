"""Which ranks' times can be trusted."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def paused_most(ranks: Iterable[T], pauses_of: Callable[[T], float]) -> list[T]:
    """Keep the ranks that paused most often.

    While one rank validates with its meters paused, the others wait for it, and cannot tell that from work.
    """
    ranks = list(ranks)
    most = max(map(pauses_of, ranks), default=0.0)
    return [rank for rank in ranks if pauses_of(rank) == most]
