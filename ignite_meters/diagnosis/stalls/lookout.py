"""Follows one rank's progress from occasional looks at it."""

from typing import NamedTuple

from ignite_meters.diagnosis.judging.parts import COMPUTE, part_of
from ignite_meters.diagnosis.stalls.stack import Activity, Stack
from ignite_meters.timing.sections import CHECKPOINT, VALIDATION, Section

LEAST_AUTO = 60.0
_LEAST_AUTO_COMPILING = 900.0
_WELL_ABOVE = 3
_LOOKS_OF_A_WAIT = 4


class Whereabouts(NamedTuple):
    """Where a rank is that has not finished a step for a while."""

    rank: int
    iteration: int
    stage: str
    part: str
    line: str
    activity: Activity
    is_on_gpu: bool
    seconds: float  # Since it last made any progress.
    limit: float  # From when on that is a stall.


class Lookout:
    """Progress is a new section, a new iteration of any engine, or the end of a wait. None stands for "auto"."""

    def __init__(self, stall_after: float | None) -> None:
        self._stall_after = stall_after
        self._longest: dict[str, float] = {}
        self._section: Section = "", ""
        self._stack, self._iteration, self._kind = Stack("", "own", ()), -1, ""
        self._looks_in_collective = 0
        self.seconds = self.seconds_in_iteration = 0.0

    def has_stepped(self, iteration: int, seconds: float) -> bool:
        """Let time pass, and say whether the trainer has got to another iteration."""
        has_stepped, self._iteration = iteration != self._iteration, iteration
        self.seconds_in_iteration = 0.0 if has_stepped else self.seconds_in_iteration + seconds
        self.seconds += seconds
        if has_stepped:
            self._moved()
        return has_stepped

    def look(self, rank: int, section: Section, stack: Stack, is_on_gpu: bool) -> Whereabouts:
        # Each entry into a section makes a new tuple.
        if section is not self._section or stack.iterations != self._stack.iterations:
            self._moved()
        # One look says nothing, since code that is stuck may poll the other ranks.
        if stack.activity != "collective" and self._looks_in_collective >= _LOOKS_OF_A_WAIT:
            self._moved()
        self._looks_in_collective = (self._looks_in_collective + 1) * (stack.activity == "collective")
        part = VALIDATION if len(stack.iterations) > 1 else part_of(section)
        if (stack.activity == "compiling") != (self._kind == "compile") and self._kind:
            self._moved()
        self._section, self._stack = section, stack
        self._kind = (
            "compile" if stack.activity == "compiling" else "step" if part in (*COMPUTE, "communication") else part
        )
        position = rank, self._iteration, section[0], part
        return Whereabouts(*position, stack.line, stack.activity, is_on_gpu, self.seconds, self._limit())

    def _moved(self) -> None:
        self._longest[self._kind] = max(self.seconds, self._longest.get(self._kind, 0.0))
        self.seconds, self._kind = 0.0, ""

    def _limit(self) -> float:
        usual = _WELL_ABOVE * self._longest.get(self._kind, 0.0)
        if self._stall_after is None:
            return max(usual, _LEAST_AUTO_COMPILING if self._kind == "compile" else LEAST_AUTO)
        return max(self._stall_after, usual if self._kind in (CHECKPOINT, VALIDATION) else 0.0)
