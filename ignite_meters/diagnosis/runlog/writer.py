"""Writes a monitored run into the run log."""

import math
import os
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ignite_meters.diagnosis.facts import json_ready, time_of
from ignite_meters.diagnosis.monitor_node import MonitorNode
from ignite_meters.diagnosis.page import largest_parts, ranks_shown
from ignite_meters.diagnosis.parts import is_named
from ignite_meters.diagnosis.runlog.file import FORMAT, VERSION, LogFile, Record
from ignite_meters.diagnosis.runlog.process import is_alive, this_process
from ignite_meters.diagnosis.throttle import Throttle
from ignite_meters.distributed.world import rank_and_size
from ignite_meters.loop.publishing import Sink
from ignite_meters.timing.position import Position

# A short job logs every report. A long one gets 10 MB a week, which leaves room for many restarts.
_FREE_BYTES, _BYTES_PER_SECOND = 1_000_000, 16
_MOST_NAMED_PARTS, _MOST_METRICS, _MOST_RANKS, _MOST_STALLS = 16, 48, 16, 200
_OTHERS = "handler:(others)"


def _shortened(seconds: Mapping[str, float], most_named: int) -> dict[str, float]:
    named = sorted(filter(is_named, seconds), key=lambda part: -seconds[part])
    short = Counter[str]()
    for part, spent in seconds.items():
        short[_OTHERS if part in named[most_named:] else part] += spent  # type: ignore[assignment]
    return {part: round(spent, 6) for part, spent in short.items() if spent > 0}


class LogWriter(Sink):
    """Rank 0 writes each ``run()`` as an attempt. Any rank may add a stall, since rank 0 may be frozen."""

    def __init__(self, node: MonitorNode, folder: Path) -> None:
        self._node, self._file, self._clock = node, LogFile(folder), node.run_time.timer.timeline.clock
        self._attempt: int | None = None
        self._stalls = 0

    def run_started(self, position: Position) -> None:
        self._attempt, self._began, self._stalls = None, (time.time(), self._clock()), 0

    def epoch_started(self, position: Position) -> None:
        # Not at the run's start, whose handlers may make the process group or load a checkpoint.
        if self._attempt is not None or rank_and_size()[0] != 0:
            return
        records = self._file.read()[0] if self._file.path.exists() else []
        attempts = [record for record in records if record["kind"] == "attempt"]
        if attempts and records[-1]["kind"] != "end" and attempts[-1]["pid"] != os.getpid() and is_alive(attempts[-1]):
            raise RuntimeError(f"process {attempts[-1]['pid']} is still writing {self._file.path}")
        self._file.prepare()
        self._job_began = records[0]["timestamp"] if records else self._began[0]
        self._size, self._reporting = self._file.path.stat().st_size, Throttle(self._clock)
        self._first, self._reported_at = position.iteration, position.iteration

        # A monitor that was loaded, or goes on, has the earlier attempts' time too.
        own, start_up = self._node.own_parts(), self._clock() - self._began[1]
        carries_on = any(self._node.readings().values.get(key) for key in ("_all_samples", "_all_tokens", "_time/rows"))
        self._own_before: Mapping[str, float] | None = own if carries_on else None
        self._start_up = start_up if carries_on else 0.0
        self._before: Mapping[str, float] = {}
        self._attempt = len(attempts) + 1
        head = {"format": FORMAT, "version": VERSION, **self._record("attempt", position), "timestamp": self._began[0]}
        self._size += self._file.append(
            {**head, "world_size": rank_and_size()[1], "carries_on": carries_on, **this_process()}
        )
        self._node.notes["restarts"] = (
            f"This run has {len(attempts)} earlier attempt(s). For the time that they lost, and the whole job's rates, "
            f"run `ignite-meters report {self._file.path.parent}`."
        ) * bool(attempts)

    def _record(self, kind: str, position: Position) -> Record:
        where = {"epoch": position.epoch, "iteration": position.iteration}
        return {"kind": kind, "attempt": self._attempt, "timestamp": time.time(), **where}

    def write(self, position: Position, values: Mapping[str, Any]) -> None:
        if self._attempt is None:
            return
        progress = self._progress(position, values)
        if self._size <= _FREE_BYTES + _BYTES_PER_SECOND * (progress["timestamp"] - self._job_began):
            self._size += self._file.append(progress)
        else:
            self._file.replace_newest(progress)
        if self._reporting.is_due() or position.iteration - self._first > 4 * (self._reported_at - self._first):
            with self._reporting:
                self._file.replace_newest(self._report(position))

    def _progress(self, position: Position, values: Mapping[str, Any]) -> Record:
        own = self._node.own_parts()
        seconds = time_of(values, own)
        if self._own_before is not None:  # The ranks' mean from before this attempt is known from its first report on.
            self._before = {
                part: spent - own.get(part, 0.0) + self._own_before.get(part, 0.0) for part, spent in seconds.items()
            }
            self._own_before = None
        seconds = {part: spent - self._before.get(part, 0.0) for part, spent in seconds.items()}
        seconds["start_up"] = max(0.0, seconds.get("start_up", 0.0)) + self._start_up
        # More of the earlier time may be found to have been waiting, which must not add to this attempt's.
        scale = sum(seconds.values()) / max(1e-9, sum(spent for spent in seconds.values() if spent > 0))
        numbers = [
            (key, each) for key, each in values.items() if isinstance(each, int | float) and not key.startswith("_")
        ]
        return {
            **{key: float(f"{each:.6g}") if math.isfinite(each) else None for key, each in numbers[:_MOST_METRICS]},
            **self._record("progress", position),
            "steps": max((int(row[0]) for row in values.get("_time/rows", {}).values()), default=0),
            **{unit: values.get(f"_all_{unit}") for unit in ("samples", "tokens")},
            "seconds_by_part": _shortened({part: scale * spent for part, spent in seconds.items()}, _MOST_NAMED_PARTS),
        }

    def _report(self, position: Position) -> Record:
        facts, run_time, self._reported_at = self._node.facts(), self._node.run_time, position.iteration
        facts["ranks"] = ranks_shown(facts, _MOST_RANKS) or facts["ranks"]
        facts["metrics"] = dict(list(facts["metrics"].items())[:_MOST_METRICS])
        facts["notes"] = [note for note in facts["notes"] if note != self._node.notes["restarts"]]
        most_named = sum(map(is_named, largest_parts(facts["time"], _MOST_NAMED_PARTS)))
        blocks = [[each.first, each.steps, _shortened(each.seconds, most_named)] for each in run_time.course.blocks]
        courses = {"blocks": blocks, "memory": [list(sample) for sample in run_time.host.memory.samples]}
        return {**self._record("report", position), "report": facts, **json_ready(courses)}

    def run_left(self, position: Position) -> None:
        if self._attempt is not None and not self.guard.is_off:
            self._file.append(self._progress(position, self._node.readings().values))
            self._file.append(self._report(position))
            self._file.append({**self._record("end", position), "ended": self._node.record.ended or "detached"})
            self._file.drop_newest()
        self._attempt = None

    def add_stall(self, stall: Mapping[str, Any]) -> None:
        self._stalls += 1
        is_open = self._attempt is not None or rank_and_size()[0] != 0
        if is_open and self._stalls <= _MOST_STALLS and not self.guard.is_off:
            with suppress(OSError):  # Another rank's machine may not have the folder.
                self._file.append({**stall, "attempt": self._attempt, "timestamp": time.time()})
