"""Which of a guest's keys are somebody else's."""

from collections.abc import Mapping
from typing import Any


class Claims:
    """A key is another metric's, or the step's or a handler's if that has written it before the guest first did."""

    def __init__(self) -> None:
        self.of_metrics: set[str] = set()
        self._of_user: set[str] = set()
        self._own: set[str] = set()
        self._left_over: dict[str, Any] = {}

    @property
    def all(self) -> set[str]:
        return self.of_metrics | self._of_user

    def begin_run(self, metrics: Mapping[str, Any]) -> None:
        self._left_over = dict(metrics)  # By an earlier run or a checkpoint, which claims nothing.

    def unclaimed(self, values: dict[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
        for key in values.keys() - self._own - self.all:
            is_written = key in metrics and metrics[key] is not self._left_over.get(key)
            (self._of_user if is_written else self._own).add(key)
        claimed = self.all
        return {key: value for key, value in values.items() if key not in claimed}
