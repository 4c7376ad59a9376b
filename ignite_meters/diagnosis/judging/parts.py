"""The parts of a run's wall time, which are the keys of a report's ``time``."""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from ignite_meters.timing import sections as s
from ignite_meters.timing.sections import Section

# With what the report calls them. Each handler and each of the user's sections is a part too.
TITLES = {
    "start_up": "start-up",
    "warm_up": "warm-up",
    "loader_start": "loader starts",
    "data": "data",
    "forward": "forward",
    "backward": "backward",
    "communication": "gradient exchange",
    "optimizer": "optimizer",
    "step": "rest of the step",
    s.WAITING: "waiting for other ranks",
    s.VALIDATION: "validation",
    s.CHECKPOINT: "checkpoints",
    "paused": "paused",
    s.METERS: "the meters",
    "engine": "Ignite itself",
}
OVERLAPPING = {"gc": "garbage collection", "compile": "compiling", "cpu_contention": "waiting for a core"}
_OF_A_JOB = {"redone": "steps done twice", "unfinished": "the step that failed"}
COMPUTE = ("forward", "backward", "optimizer", "step")
_OF_STAGE = {
    **dict.fromkeys(s.IN_STEP, "step"),
    s.BEFORE_RUN: "start_up",
    s.WARM_UP: "warm_up",
    s.LOADER_START: "loader_start",
    s.DATA: "data",
    s.FORWARD: "forward",
    s.BACKWARD: "backward",
    s.EXCHANGE: "communication",
    s.OPTIMIZER: "optimizer",
    s.PAUSED: "paused",
}


def part_of(section: Section) -> str:
    stage, label = section
    return "start_up" if section == (s.BEFORE_RUN, s.WAITING) else label or _OF_STAGE.get(stage, "engine")


def is_named(part: str) -> bool:
    return part.startswith((s.HANDLER, s.SECTION))


def by_part(seconds_by_section: Mapping[Section, float]) -> dict[str, float]:
    parts = defaultdict[str, float](float)
    for section, seconds in seconds_by_section.items():
        parts[part_of(section)] += seconds
    return parts


class Spent(NamedTuple):
    """Seconds by part."""

    parts: Mapping[str, float] = {}
    once: Mapping[str, float] = {}  # Of those, what came before the first epoch or after the last.

    @classmethod
    def of(cls, seconds_by_section: Mapping[Section, float]) -> "Spent":
        outside = {section: seconds for section, seconds in seconds_by_section.items() if section[0] in s.OUTSIDE}
        return cls(by_part(seconds_by_section), by_part(outside))


def title_of(part: str) -> str:
    return TITLES.get(part) or OVERLAPPING.get(part) or _OF_A_JOB.get(part) or part.replace(":", " ", 1)


@lru_cache(maxsize=1024)
def number_of(part: str) -> float:
    """Give what stands for a part in a rank's row, which holds numbers only."""
    return float(zlib.crc32(part.encode(errors="replace")))
