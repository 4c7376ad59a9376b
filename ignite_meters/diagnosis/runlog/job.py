"""Adds a job's attempts up to the facts of one report, with the time that was lost between and in them."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ignite_meters.diagnosis.judging.facts import Courses, Local, facts_of
from ignite_meters.diagnosis.judging.trend import StepBlock
from ignite_meters.diagnosis.judging.units import UNITS, counted
from ignite_meters.diagnosis.runlog.file import NAME, LogFile, Record
from ignite_meters.diagnosis.runlog.process import is_alive
from ignite_meters.timing.sections import CHECKPOINT, VALIDATION

_NO_STEPS = ("start_up", VALIDATION, CHECKPOINT, "paused", "downtime", "redone", "unfinished")
_COUNTS = ("steps", *UNITS)
# A job on another machine is taken to be running until it has been silent for this long, or for five of its steps.
_LONGEST_SILENCE = 600.0


def _in_steps(seconds: Mapping[str, float]) -> float:
    return sum(spent for part, spent in seconds.items() if part not in _NO_STEPS)


class _Attempt:
    def __init__(self, records: Sequence[Record]) -> None:
        self.records, self.head = records, records[0]
        self.progress, self.last_seen = self.of_kind("progress"), max(record["timestamp"] for record in records)
        # One that never got to an epoch has undone nothing.
        self.start = next(iter(self.of_kind("start")), {"iteration": None, "world_size": None, "carries_on": False})
        self.first: float = math.inf if self.start["iteration"] is None else self.start["iteration"]
        self.kept_until = math.inf  # The iteration from which a later attempt went on.
        self.end: Record = next(iter(self.of_kind("end")), {"ended": None, "unfinished_seconds": 0.0})
        self.ended: str | None = self.end["ended"]
        starting = {"start_up": self.last_seen - self.head["timestamp"]}
        without_steps = {"iteration": self.start["iteration"], "timestamp": self.last_seen, "seconds_by_part": starting}
        self.latest = self.progress[-1] if self.progress else without_steps

    def of_kind(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record["kind"] in kinds]

    def stalls(self) -> list[Record]:
        """Give the last that was said of each stall."""
        told = [*self.of_kind("stall", "stall over"), {"kind": "stall over"}]
        return [said for said, after in pairwise(told) if (said["kind"], after["kind"]) == ("stall", "stall over")]

    def course(self, number_of: Callable[[Record], float | None], start: float) -> dict[float, float]:
        """Give a number of the progress records by iteration, as it was first reported."""
        known = {self.first: start}
        for record in self.progress:
            if (number := number_of(record)) is not None:
                known.setdefault(record["iteration"], number)
        return known

    def seconds(self) -> dict[str, float]:
        """Give its time by part, with that of the steps which failed, or which a later attempt did again, apart."""
        seconds = self.latest["seconds_by_part"]
        if not (whole := _in_steps(seconds)):
            return dict(seconds)
        kept = finished = max(0.0, whole - self.end["unfinished_seconds"])
        if self.kept_until < self.latest["iteration"]:
            kept = min(kept, _at(self.kept_until, self.course(lambda each: _in_steps(each["seconds_by_part"]), 0.0)))
        scaled = {part: spent * (1 if part in _NO_STEPS else kept / whole) for part, spent in seconds.items()}
        return {**scaled, "redone": finished - kept, "unfinished": whole - finished}


def _at(iteration: float, course: Mapping[float, float]) -> float:
    """Interpolate, or go on beyond the last iteration at the mean rate."""
    iterations, numbers = list(course), list(course.values())
    rate = (numbers[-1] - numbers[0]) / max(1, iterations[-1] - iterations[0])
    return float(np.interp(iteration, iterations, numbers)) + max(0, iteration - iterations[-1]) * rate


def read_job(place: Path) -> tuple[dict[str, Any], Courses]:
    log = LogFile(place if place.is_file() else place / NAME)
    if not log.path.is_file():
        raise FileNotFoundError(f"There is no run log at {log.path}. Pass the output_dir that monitor was given.")
    records, damaged = log.read()
    if not (starts := [index for index, record in enumerate(records) if record["kind"] == "attempt"]):
        raise ValueError(f"{log.path} has no records yet.")
    try:
        attempts = [_Attempt(records[start:end]) for start, end in pairwise([*starts, len(records)])]
        for attempt, following in reversed(list(pairwise(attempts))):
            attempt.kept_until = min(following.first, following.kept_until)
        report = _latest_report(attempts)
        return _facts(attempts, report, damaged), _courses(attempts, report)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{log.path} is damaged: a record lacks what its kind must have ({error}).") from None


def _latest_report(attempts: Sequence[_Attempt]) -> Record:
    """An attempt that died in its warm-up has nothing to say of the steps."""
    reports = [record for attempt in attempts for record in attempt.of_kind("report")]
    nothing = {"report": facts_of({}, {}, Local()), "iteration": 0, "blocks": [], "memory": []}
    return next((record for record in reversed(reports) if record["report"]["steps"]), nothing)


def _facts(attempts: Sequence[_Attempt], report: Record, damaged: Sequence[int]) -> dict[str, Any]:
    last, seconds, redone = attempts[-1], Counter[str](), 0
    for attempt in attempts:
        seconds.update(attempt.seconds())
        redone += int(max(0, (attempt.latest["iteration"] or 0) - max(attempt.kept_until, attempt.first)))
    for before, after in pairwise(attempts):
        gap = max(0.0, after.head["timestamp"] - before.latest["timestamp"])
        is_new_process = after.head["process_started"] > before.head["process_started"]
        starting = min(gap, max(0.0, after.head["timestamp"] - after.head["process_started"])) * is_new_process
        seconds.update({"start_up": starting, "downtime": gap - starting})
    wall, totals = sum(seconds.values()), {key: _count(attempts, key) for key in _COUNTS}
    counts = {key: count for key, (count, _) in totals.items()}
    reached = (each.latest["iteration"] for each in reversed(attempts) if each.latest["iteration"] is not None)
    rates = {f"{unit}_per_second": count / wall if (count := counts[unit]) and wall else None for unit in UNITS}
    facts = {
        **report["report"],
        **counts,
        "steps": round(counts["steps"] or 0),
        **rates,
        "time": {part: spent for part, spent in seconds.items() if spent > 0},
        "ended": last.ended,
        "status": _status(last, report["report"]["step_seconds"].get("p99") or 0.0),
        "iteration": next(reached, 0),
        "last_seen": last.last_seen,
        "restarts": len(attempts) - 1,
        "redone_steps": redone,
        "goodput": _in_steps(seconds) / wall if wall else None,
        "attempts": [
            {
                "started": each.head["timestamp"],
                "seconds": sum(each.latest["seconds_by_part"].values()),
                "world_size": each.start["world_size"],
                "from_iteration": each.start["iteration"],
                "to_iteration": each.latest["iteration"],
                "ended": each.ended,
            }
            for each in attempts
        ],
        "stalls": [stall for attempt in attempts for stall in attempt.stalls()],
        "timed": {key: report["report"][key] for key in ("steps", "samples_per_second", "tokens_per_second")},
    }
    notes = [*facts["notes"]]
    if report["report"]["steps"] and report["iteration"] != facts["iteration"]:
        notes.append(f"The findings and the step times are as of iteration {report['iteration']:,}.")
    if (stalls := last.of_kind("stall", "stall over")) and stalls[-1]["kind"] == "stall":
        notes.append(f"This was not seen to end. {stalls[-1]['text']}")
    if any(before.ended == "completed" and not after.first for before, after in pairwise(attempts)):
        notes.append(
            "A run that had completed was begun again, so its steps count as done twice. Give each job an output_dir."
        )
    if not all(is_exact for _, is_exact in totals.values()):
        notes.append("The counts are estimates around a restart. For exact ones, put the monitor in the checkpoint.")
    if damaged:
        notes.append(f"Passed over {counted(len(damaged), 'damaged line')} of the log, from line {damaged[0]} on.")
    return {**facts, "notes": notes}


def _count(attempts: Sequence[_Attempt], key: str) -> tuple[float | None, bool]:
    """Count over the steps that were kept, and say if that is exact. A monitor that was not restored began at 0."""
    # For each attempt so far: the job's count by iteration, what the monitor's own lacks, and whether that is exact.
    chain: list[tuple[dict[float, float], float, bool]] = []
    total, is_exact, beginning = None, True, (dict[float, float]({0: 0.0}), 0.0, True)
    for attempt in (each for each in attempts if each.progress):
        before, lacks, is_exact = next((each for each in reversed(chain) if min(each[0]) < attempt.first), beginning)
        began = _at(attempt.first, before)
        if not attempt.start["carries_on"]:
            lacks, is_exact = began, is_exact and (attempt.first in before or not chain)
        course = attempt.course(partial(_counted, key, lacks), began)
        chain.append((course, lacks, is_exact))
        if len(course) > 1 or total is not None:
            total = course[max(course)]
    return total, is_exact


def _counted(key: str, lacks: float, record: Record) -> float | None:
    return None if record[key] is None else float(lacks + record[key])


def _status(last: _Attempt, slow_step: float) -> str:
    if last.ended is not None:
        return "finished" if last.ended in ("completed", "stopped early", "detached") else "crashed"
    is_recent = time.time() - last.last_seen < max(_LONGEST_SILENCE, 5 * slow_step)
    return "running" if (is_recent if (alive := is_alive(last.head)) is None else alive) else "crashed"


def _courses(attempts: Sequence[_Attempt], report: Record) -> Courses:
    loss = next(iter(report["report"]["losses"]), "loss")
    history = []
    for attempt in attempts:
        for each in (each for each in attempt.progress if each["iteration"] <= attempt.kept_until):
            rates = [each.get(f"{unit}/s") if each["steps"] else None for unit in UNITS]  # Not those of the warm-up.
            history.append([each["iteration"], *(np.nan if one is None else one for one in (each.get(loss), *rates))])
    blocks = [StepBlock(first).take(seconds, steps) for first, steps, seconds in report["blocks"]]
    return Courses(history, blocks, report["memory"])
