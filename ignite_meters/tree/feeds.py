"""The innermost part of feeding, which runs for every meter on every step."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from ignite_meters.tree.selectors import Feed, Key, Labelled, Selector, Step

_NO_KEY = object()
_NO_ENTRIES: dict[Any, Any] = {}


class ValueFeed:
    """The ``Feed`` of a value without a weight: select, and then update."""

    def __init__(self, selector: Selector, owner: Labelled, update: Callable[[Any], object]) -> None:
        self.selector, self.update, self._select = selector, update, selector.bind(owner)

    def __call__(self, step: Step) -> None:
        self.update(self._select(step))


class Feeds:
    """Some feeds that get the same step."""

    def __init__(self, feeds: Iterable[Feed]) -> None:
        self._rows: list[tuple[object, Any, Any, Feed]] = []
        for feed in feeds:
            if isinstance(feed, ValueFeed) and isinstance(feed.selector, Key):
                self._rows.append((feed.selector.key, feed.selector, feed.update, feed))
            else:
                self._rows.append((_NO_KEY, None, None, feed))

    def run(self, output: Any, make_step: Callable[[], Step]) -> None:
        """``output`` is that of the step, which is only made if a feed needs it."""
        entries, step = output if type(output) is dict else _NO_ENTRIES, None
        for key, selector, update, feed in self._rows:
            # What a ValueFeed does with a key that it has found before, without its two calls.
            if key in entries and selector.was_found:
                update(entries[key])
            else:
                feed(step := step or make_step())

    def run_without_grad(self, output: Any, make_step: Callable[[], Step]) -> None:
        with torch.set_grad_enabled(False):
            self.run(output, make_step)
