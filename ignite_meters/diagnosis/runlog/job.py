"""Adds a job's attempts up to the facts of one report, with the time that was lost between and in them."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ignite_meters.diagnosis.facts import Local, facts_of
from ignite_meters.diagnosis.runlog.file import NAME, LogFile, Record
from ignite_meters.diagnosis.runlog.process import is_alive
from ignite_meters.diagnosis.trend import Block
from ignite_meters.timing.sections import CHECKPOINT, VALIDATION

_NO_STEPS = ("start_up", VALIDATION, CHECKPOINT, "paused", "downtime", "redone")
_COUNTS = ("steps", "samples", "tokens")
# A job on another machine is taken to be running until it has been silent for this long, or for five of its steps.
_LONGEST_SILENCE = 600.0


class Courses(NamedTuple):
    """What a plot needs beside the facts."""

    history: Sequence[Sequence[float]]
    blocks: Sequence[Block]
    memory: Sequence[Sequence[float]]


def _in_steps(seconds: Mapping[str, float]) -> float:
    return sum(spent for part, spent in seconds.items() if part not in _NO_STEPS)


class _Attempt:
    def __init__(self, head: Record) -> None:
        self.head, self.records, self.first = head, [head], head["iteration"]

    def of_kind(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record["kind"] in kinds]

    def close(self) -> None:
        self.progress = self.of_kind("progress")
        self.latest = self.progress[-1] if self.progress else {**self.head, "seconds_by_part": {}}
        self.ended: str | None = next((record["ended"] for record in self.of_kind("end")), None)
        self.last_seen: float = max(record["timestamp"] for record in self.records)

    def stalls(self) -> list[Record]:
        """Give the last that was said of each stall."""
        told = [*self.of_kind("stall", "stall over"), {"kind": "stall over"}]
        return [said for said, after in pairwise(told) if (said["kind"], after["kind"]) == ("stall", "stall over")]

    def at(self, iteration: int, numbers: Sequence[float], start: float) -> float:
        """Give what a number of each progress record was at an iteration, as first reported."""
        iterations = [self.first, *(each["iteration"] for each in self.progress)]
        distinct, firsts = np.unique(iterations, return_index=True)
        return float(np.interp(iteration, distinct, np.array([start, *numbers])[firsts]))

    def seconds(self, kept_until: float) -> dict[str, float]:
        """Give its time by part, with that of the steps which a later attempt has done again apart."""
        seconds = self.latest["seconds_by_part"]
        if kept_until >= self.latest["iteration"] or not (whole := _in_steps(seconds)):
            return dict(seconds)
        kept = self.at(int(kept_until), [_in_steps(each["seconds_by_part"]) for each in self.progress], 0.0)
        scaled = {part: spent * (1 if part in _NO_STEPS else kept / whole) for part, spent in seconds.items()}
        return {**scaled, "redone": whole - kept}


def read_job(folder: Path) -> tuple[dict[str, Any], Courses]:
    log = LogFile(folder.parent if folder.name == NAME and folder.is_file() else folder)
    if not log.path.is_file():
        raise FileNotFoundError(f"There is no run log at {log.path}. Pass the output_dir that monitor was given.")
    records, damaged = log.read()
    attempts: list[_Attempt] = []
    for record in records:
        attempts.append(_Attempt(record)) if record["kind"] == "attempt" else attempts[-1].records.append(record)
    if not attempts:
        raise ValueError(f"{log.path} has no records yet.")
    try:
        for attempt in attempts:
            attempt.close()
        return _facts(attempts, damaged), _courses(attempts)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{log.path} is damaged: a record lacks what its kind must have ({error}).") from None


def _latest_report(attempts: Sequence[_Attempt]) -> Record:
    """An attempt that died in its warm-up has nothing to say of the steps."""
    reports = [record for attempt in attempts for record in attempt.of_kind("report")]
    nothing = {"report": facts_of({}, {}, Local()), "iteration": 0, "blocks": [], "memory": []}
    return next((record for record in reversed(reports) if record["report"]["steps"]), nothing)


def _kept_until(attempts: Sequence[_Attempt]) -> list[float]:
    return [min((later.first for later in attempts[index:]), default=np.inf) for index in range(1, len(attempts) + 1)]


def _facts(attempts: Sequence[_Attempt], damaged: Sequence[int]) -> dict[str, Any]:
    last, report, seconds, redone = attempts[-1], _latest_report(attempts), Counter[str](), 0
    for attempt, until in zip(attempts, _kept_until(attempts), strict=True):
        seconds.update(attempt.seconds(until))
        redone += int(max(0, attempt.latest["iteration"] - max(until, attempt.first)))
    for before, after in pairwise(attempts):
        gap = max(0.0, after.head["timestamp"] - before.latest["timestamp"])
        is_new_process = after.head["process_started"] > before.head["process_started"]
        starting = min(gap, max(0.0, after.head["timestamp"] - after.head["process_started"])) * is_new_process
        seconds.update({"start_up": starting, "downtime": gap - starting})
    wall, counts = sum(seconds.values()), {key: _count(attempts, key) for key in _COUNTS}
    facts = {
        **report["report"],
        **counts,
        "steps": round(counts["steps"] or 0),
        **{
            f"{unit}_per_second": (counts[unit] or 0) / wall if counts[unit] and wall else None
            for unit in ("samples", "tokens")
        },
        "time": {part: spent for part, spent in seconds.items() if spent > 0},
        "ended": last.ended,
        "status": _status(last, report["report"]["step_seconds"].get("p99") or 0.0),
        "iteration": last.latest["iteration"],
        "last_seen": last.last_seen,
        "restarts": len(attempts) - 1,
        "redone_steps": redone,
        "goodput": _in_steps(seconds) / wall if wall else None,
        "attempts": [
            {
                "started": each.head["timestamp"],
                "seconds": sum(each.latest["seconds_by_part"].values()),
                "world_size": each.head["world_size"],
                "from_iteration": each.first,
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
    if damaged:
        notes.append(f"{len(damaged)} damaged line(s) of the log were passed over, from line {damaged[0]} on.")
    return {**facts, "notes": notes}


def _count(attempts: Sequence[_Attempt], key: str) -> float | None:
    """Count over the steps that were kept. A monitor that was not restored has begun again at 0."""
    if all(each.get(key) is None for attempt in attempts for each in attempt.progress):
        return None
    starts: list[tuple[_Attempt, float, float]] = []  # With the job's count at its start, and what its own lacks.
    total = 0.0
    for attempt in attempts:
        source, began, lacks = next(
            (each for each in reversed(starts) if each[0].first < attempt.first), (None, 0.0, 0.0)
        )
        if source is not None:
            began = source.at(attempt.first, [lacks + (each[key] or 0.0) for each in source.progress], began)
        lacks = lacks if attempt.head["carries_on"] else began
        starts.append((attempt, began, lacks))
        total = lacks + (attempt.latest[key] or 0.0) if attempt.progress else began
    return total


def _status(last: _Attempt, slow_step: float) -> str:
    if last.ended is not None:
        return "finished" if last.ended in ("completed", "stopped early", "detached") else "crashed"
    is_recent = time.time() - last.last_seen < max(_LONGEST_SILENCE, 5 * slow_step)
    return "running" if (is_recent if (alive := is_alive(last.head)) is None else alive) else "crashed"


def _courses(attempts: Sequence[_Attempt]) -> Courses:
    report = _latest_report(attempts)
    loss = next(iter(report["report"]["losses"]), "loss")
    history = [
        [each["iteration"], *(np.nan if number is None else number for number in (each.get(loss), *rates))]
        for attempt, until in zip(attempts, _kept_until(attempts), strict=True)
        for each in attempt.progress
        if each["iteration"] <= until
        for rates in [[each.get(key) if each["steps"] else None for key in ("samples/s", "tokens/s")]]
    ]
    blocks = [Block(first).take(seconds, steps) for first, steps, seconds in report["blocks"]]
    return Courses(history, blocks, report["memory"])
