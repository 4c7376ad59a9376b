"""What a read sees."""

from ignite_meters.states.state import Summary
from ignite_meters.states.values import Value

ZERO_WITHOUT_DATA = ("sum", "count", "nonfinite")


class View:
    """The state of one meter, on one rank or merged, with the counts of the input that it flagged."""

    __slots__ = ("from_tensors", "negative", "nonfinite", "stat_of_state", "state")

    def __init__(self, state: Summary, nonfinite: float, negative: float, from_tensors: bool) -> None:
        self.nonfinite, self.negative, self.from_tensors = nonfinite, negative, from_tensors
        # Looking the method up at each read is slow, since one loop reads states of many classes.
        self.state, self.stat_of_state = state, state.stat

    @property
    def is_empty(self) -> bool:
        return not (self.state.count or self.nonfinite)

    def stat(self, name: str) -> Value | None:
        """Give a stat, or None if it is undefined or nothing has come in."""
        state = self.state
        if state.count and name != "nonfinite":
            return state.stat(name)
        if self.is_empty or name not in ZERO_WITHOUT_DATA:
            return None
        return self.nonfinite if name == "nonfinite" else 0.0
