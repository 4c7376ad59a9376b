"""The parts of a step over the run, in bounded memory, and when they began to grow."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ignite_meters.diagnosis.judging.parts import by_part
from ignite_meters.states.percentiles import median
from ignite_meters.states.saved import Saved, dump_table
from ignite_meters.states.values import Array
from ignite_meters.timing.sections import BETWEEN_EPOCHS, LOADER_START, METERS, PAUSED, VALIDATION, Section

_MOST_BLOCKS = 64
_FEWEST_BLOCKS, _FEWEST_ON_A_SIDE = 16, 5
# A shared machine's speed wanders by a tenth or more, for no reason of the job's.
_LEAST_GROWTH = 0.2
_LEAST_SECONDS = 0.0005
_STANDARD_ERRORS = 6


class Trend(NamedTuple):
    """A step that has become slower. Times are seconds per step."""

    part: str  # The one that has grown most.
    since: int
    is_sudden: bool
    before: float
    after: float
    lost: float  # Seconds, over all steps since.


class StepBlock:
    """Some consecutive steps, from iteration ``first`` on."""

    def __init__(self, first: int) -> None:
        self.first, self.steps = first, 0
        self.seconds = defaultdict[str, float](float)

    def take(self, seconds: Mapping[str, float], steps: int) -> "StepBlock":
        self.steps += steps
        for part, spent in seconds.items():
            self.seconds[part] += spent
        return self


class Course:
    """Blocks of about equally many steps, which are joined in pairs whenever they become too many."""

    def __init__(self) -> None:
        self.blocks: list[StepBlock] = []
        self._size, self._open, self._sections = 1, StepBlock(0), defaultdict[Section, float](float)
        self._trend: Trend | None = None
        self._is_judged = True

    def add(self, iteration: int, steps: int, sections: Mapping[Section, float]) -> None:
        block, held = self._open, self._sections
        block.first, block.steps = block.first or iteration - steps + 1, block.steps + steps
        for section, seconds in sections.items():
            held[section] += seconds
        if block.steps < self._size:
            return
        # What comes once in an epoch, or is the meters' own, says nothing about the steps.
        apart = (PAUSED, BETWEEN_EPOCHS, LOADER_START)
        kept = {key: spent for key, spent in held.items() if key[0] not in apart and key[1] not in (METERS, VALIDATION)}
        blocks = [*self.blocks, block.take(by_part(kept), 0)]
        if len(blocks) == _MOST_BLOCKS:
            blocks = [a.take(b.seconds, b.steps) for a, b in zip(blocks[::2], blocks[1::2], strict=True)]
            self._size = sum(each.steps for each in blocks) // len(blocks)
        self.blocks, self._open, self._sections, self._is_judged = blocks, StepBlock(0), defaultdict(float), False

    def trend(self) -> Trend | None:
        if not self._is_judged:
            self._trend, self._is_judged = find_trend(self.blocks), True
        return self._trend

    def dump(self) -> dict[str, Any]:
        parts = sorted({part for block in self.blocks for part in block.seconds})
        rows = [[each.first, each.steps, *(each.seconds.get(part, 0.0) for part in parts)] for each in self.blocks]
        return {"steps_per_block": self._size, "parts": parts, "blocks": dump_table(rows, len(parts) + 2)}

    @classmethod
    def load(cls, saved: Saved) -> "Course":
        course, parts = cls(), saved.take("parts", list)
        course._size, course._is_judged = max(1, int(saved.count("steps_per_block"))), False
        rows = saved.table("blocks", len(parts) + 2)
        saved.require(all(isinstance(part, str) for part in parts) and len(rows) < _MOST_BLOCKS, "its parts do not fit")
        saved.require(all(0 <= row[0] < np.inf and 1 <= row[1] < np.inf for row in rows), "a block has no steps")
        for first, steps, *seconds in rows:
            course.blocks.append(StepBlock(int(first)).take(dict(zip(parts, seconds, strict=True)), int(steps)))
        return course


def find_trend(blocks: list[StepBlock]) -> Trend | None:
    """Fit a level followed by a jump or by a ramp, whichever is closer, and keep it if the rise is beyond doubt."""
    if (count := len(blocks)) < _FEWEST_BLOCKS:
        return None
    steps = np.array([block.steps for block in blocks])
    measured = np.array([sum(block.seconds.values()) for block in blocks]) / steps
    # A save, or any other stall, lifts one block or two, and is no trend.
    padded = np.concatenate([measured[3:1:-1], measured, measured[-3:-5:-1]])
    smooth = np.sort(np.lib.stride_tricks.sliding_window_view(padded, 5), axis=1)[:, 2]
    ends = steps.cumsum()
    ramps = (ends - ends[: count - _FEWEST_ON_A_SIDE, None]).clip(0)
    shapes: Array = np.concatenate([ramps / ramps[:, -1:], ramps[_FEWEST_ON_A_SIDE - 1 :] > 0])
    centred = shapes - shapes.mean(1, keepdims=True)
    spreads = (centred**2).sum(1)
    rises = centred @ smooth / spreads
    best = int((rises * np.abs(rises) * spreads).argmax())
    shape, rise = shapes[best], float(rises[best])
    before, start = float((smooth - rise * shape).mean()), int((shape > 0).argmax())
    noise = 1.5 * float(median(np.abs(measured - before - rise * shape))) / float(np.sqrt(spreads[best]))
    is_still_so = median(measured[-_FEWEST_ON_A_SIDE:]) > before + rise / 2
    if before <= 0 or not is_still_so or rise < max(_LEAST_GROWTH * before, _LEAST_SECONDS, _STANDARD_ERRORS * noise):
        return None
    parts = sorted({part for block in blocks for part in block.seconds})
    by_block = np.array([[block.seconds.get(part, 0.0) for part in parts] for block in blocks]) / steps[:, None]
    early, late = by_block[: max(start, _FEWEST_ON_A_SIDE)], by_block[-max(_FEWEST_ON_A_SIDE, (count - start) // 4) :]
    grown = (median(late) - median(early)).clip(0)
    if not grown.any():
        return None
    is_sudden, lost = best >= len(ramps), rise * float(shape @ steps)
    return Trend(parts[int(grown.argmax())], blocks[start].first, is_sudden, before, before + rise, lost)
