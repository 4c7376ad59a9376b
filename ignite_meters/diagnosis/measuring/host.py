"""What happens to the training thread in any part of the run: collections, compiling, and waits for a core."""

import contextlib
import gc
import threading
import time
from collections import defaultdict
from typing import Any

from ignite_meters.diagnosis.judging.parts import part_of
from ignite_meters.diagnosis.measuring.memory_course import MemoryCourse
from ignite_meters.timing.position import Listener, Position
from ignite_meters.timing.sections import Section
from ignite_meters.timing.step_timer import StepTimer
from ignite_meters.torch_internals import watch_compiles

_WALL_CLOCK = time.perf_counter
_WORTH_A_QUERY = 0.001


class Host(Listener):
    """Its callbacks last as long as a run. What it measures starts anew with each process."""

    def __init__(self, timer: StepTimer) -> None:
        self._timer, self._warmup = timer, max(1, timer.warmup_left)
        self._unwatch_compiles: Any = None
        self._thread: int | None = None
        self._steps = self._iteration = 0
        self._began: dict[str, tuple[float, Section]] = {}
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_unwatch_compiles": None, "_thread": None}

    def reset(self) -> None:
        self.memory, self._next_sample = MemoryCourse(), self._warmup + 1
        self.seconds = dict.fromkeys(("gc", "compile"), 0.0)
        # What they have added to the steps after warm-up, by kind and by the part that they fell in.
        self.in_steps = defaultdict[tuple[str, str], float](float)
        self.recompiles, self._core_wait, self._core_wait_before = 0, 0.0, self._read_core_wait()

    def core_wait(self) -> float:
        return self._core_wait + max(0.0, self._read_core_wait() - self._core_wait_before)

    def _read_core_wait(self) -> float:
        if self._thread is not None and self._timer.timeline.clock is _WALL_CLOCK:
            # Only Linux tells.
            with contextlib.suppress(OSError), open(f"/proc/self/task/{self._thread}/schedstat", "rb") as file:
                return int(file.read().split()[1]) / 1e9
        return 0.0

    def run_started(self, position: Position) -> None:
        self.run_left(position)
        gc.callbacks.append(self._collecting)
        self._unwatch_compiles = watch_compiles(self._compiling)
        self._resume()

    def _resume(self) -> None:
        self._thread = threading.get_native_id() if self._steps >= self._warmup else None
        self._core_wait_before = self._read_core_wait()

    def epoch_started(self, position: Position) -> None:
        self._iteration = position.iteration
        self._unwatch_compiles = self._unwatch_compiles or watch_compiles(self._compiling)

    def step_ended(self, position: Position) -> None:
        self._steps, self._iteration = self._steps + max(1, position.iteration - self._iteration), position.iteration
        if self._steps >= self._next_sample:
            self._next_sample = self._steps + self.memory.sample(position.iteration, self._timer.timeline)
        elif self._steps == self._warmup:
            self._resume()
            self.epoch_started(position)  # The first step may be what imports the compiler.
        self.steps_to_sleep = self._next_sample - self._steps - 1 if self._steps > self._warmup else 0

    def run_left(self, position: Position) -> None:
        if self._collecting in gc.callbacks:
            gc.callbacks.remove(self._collecting)
        if self._unwatch_compiles is not None:
            self._unwatch_compiles()
        self._core_wait, self._thread, self._unwatch_compiles = self.core_wait(), None, None

    def _collecting(self, phase: str, _: object) -> None:
        self.guard.around(self._time)("gc", phase == "start")

    def _compiling(self, begins: bool) -> None:
        self.guard.around(self._time)("compile", begins)

    def _time(self, kind: str, begins: bool) -> None:
        timeline = self._timer.timeline
        if begins:
            self._began[kind] = timeline.clock(), timeline.open
        elif (began := self._began.pop(kind, None)) and not (kind == "gc" and "compile" in self._began):
            seconds, section = timeline.clock() - began[0], began[1]
            self.seconds[kind] += seconds
            # A device that still has work has lost nothing.
            is_felt = timeline.device is None or (seconds > _WORTH_A_QUERY and not timeline.is_behind_host())
            if is_felt and self._steps >= self._warmup and not self._timer.is_paused:
                self.in_steps[kind, part_of(section)] += seconds
                self.recompiles += kind == "compile"
