"""Where a run is, and the turns that it takes."""

from typing import NamedTuple


class Position(NamedTuple):
    """Where a run is. Epochs and iterations count from 1, and what is not known yet is None."""

    epoch: int
    iteration: int
    epoch_length: int | None
    max_epochs: int | None
    max_iters: int | None
    epoch_start: int
    """The iteration before this epoch's first."""
    in_epoch: bool

    @property
    def steps_left_in_epoch(self) -> int:
        if not (self.epoch_length and self.in_epoch):
            return 0
        return max(0, self.epoch_start + self.epoch_length - self.iteration)

    @property
    def steps_left(self) -> int | None:
        if self.max_iters is not None:
            return max(0, self.max_iters - self.iteration)
        if self.epoch_length is None or self.max_epochs is None:
            return None
        return self.steps_left_in_epoch + max(0, self.max_epochs - self.epoch) * self.epoch_length


class Listener:
    """Follows a run. A method that a subclass leaves as it is costs nothing, since it is never called."""

    def run_started(self, position: Position) -> None:
        """A run begins, or is already under way when this listener joins it."""

    def epoch_started(self, position: Position) -> None:
        """An epoch begins, or is already under way when this listener joins it."""

    def step_ended(self, position: Position) -> None:
        """The step has returned, and none of its handlers has run yet."""

    def epoch_ended(self, position: Position) -> None:
        """The epoch is over, however it ended, and its last report is next."""

    def run_ended(self, position: Position) -> None:
        """The run is over, and its last report is next."""

    def run_failed(self, position: Position) -> None:
        """The run is raising an error. ``run_left`` follows."""

    def run_left(self, position: Position) -> None:
        """The run is returning or raising for good, or goes on without this listener. ``suspended`` follows."""

    def suspended(self, position: Position) -> None:
        """Nothing runs from now on, be it only because the run was interrupted."""

    def resumed(self, position: Position) -> None:
        """An interrupted run goes on."""

    def listens_to(self, turn: str) -> bool:
        return getattr(type(self), turn) is not getattr(Listener, turn)
