"""How much the meters slow the demo's real training.

Two runs of the same training differ by several percent on a shared machine, which would hide a cost of 1%. But the
machine's speed changes little from one moment to the next. So each contender has an engine of its own around the same
weights, and they take turns of a few steps on the same batches. A contender's clock stands still between its turns.
"""

import contextlib
import io
import itertools
import random
import statistics
import time

import ignite.distributed as idist
import torch
from ignite.engine import Engine, Events
from torch import nn

from benchmarks.markdown import section
from benchmarks.measure import on_gloo_ranks, paired_slowdown
from benchmarks.workload import attach_ignite, attach_ours, make_output
from examples import demo
from ignite_meters import monitor

BARE, CONTROL, MONITOR, OURS, IGNITE = "nothing", "nothing (the control)", "monitor", "eight meters", "Ignite's eight"
TIMED_STEPS = 2  # Of a turn.
_STALL = 1.3  # A pair of turns that differ by more has met another job on the machine.


class Contender:
    def __init__(self, name, shared_model, shared_optimizer):
        model, optimizer = nn.Sequential(shared_model), torch.optim.Adam(shared_model.parameters())
        optimizer.state = shared_optimizer.state
        self._train_step, self._has_eight = demo.make_train_step(model, optimizer), name in (OURS, IGNITE)
        self._trainer, self._time_off, self._left_at, self.seconds = Engine(self._step), 0.0, time.perf_counter(), []
        if name == MONITOR:
            monitor(self._trainer, model=model, optimizer=optimizer, tokens="tokens", clock=self._clock)
        elif self._has_eight:
            (attach_ours if name == OURS else attach_ignite)(self._trainer)

    def _clock(self):
        return time.perf_counter() - self._time_off

    def _step(self, engine, batch):
        self._began = self._began or time.perf_counter()
        output = self._train_step(engine, batch)
        return make_output(output["loss"], int(output["tokens"])) if self._has_eight else output

    def _end_turn(self, engine):
        if self._began and engine.state.iteration % TIMED_STEPS == 1 % TIMED_STEPS:
            self._left_at = time.perf_counter()
            self.seconds.append((self._left_at - self._began) / TIMED_STEPS)
            engine.interrupt()

    def take_turn(self, batches):
        self._began, self._time_off = None, self._time_off + time.perf_counter() - self._left_at
        if self.seconds:
            self._trainer.run()
        else:
            self._trainer.add_event_handler(Events.ITERATION_STARTED, self._end_turn)
            self._trainer.run(itertools.cycle(batches), epoch_length=10**6)

    def stop(self):
        self._trainer.terminate()
        self._trainer.run()


def slowdown(effort):
    lines = demo.read_lines()
    short, turns = [line[:12] for line in lines], effort.scaled(effort.repeats * 60)
    rows = _compare("Lines cut to 12 bytes", short, [MONITOR, OURS, IGNITE], 2 * turns)
    rows += _compare("The demo", lines, [MONITOR], turns)
    rows += on_gloo_ranks(2, _compare, "The demo on 2 ranks", lines, [MONITOR], turns)
    explanation = (
        "The demo's model and data. `monitor` has the model, the optimizer and its progress bar; the eight meters "
        f"report on every step. Each figure compares {turns:,} turns of {TIMED_STEPS} whole iterations, or twice as "
        "many on short lines, with the bare turn beside each."
    )
    return section("Real training", explanation, ["", "Step, ms", "Slowdown, with its 95% interval"], rows)


def _compare(title, lines, names, turns):
    torch.manual_seed(0)
    model, batches, order = demo.CharModel(), demo.make_batches(lines), random.Random(0)
    model = nn.parallel.DistributedDataParallel(model) if idist.get_world_size() > 1 else model
    optimizer = torch.optim.Adam(model.parameters())
    with contextlib.redirect_stderr(io.StringIO()):
        contenders = {name: Contender(name, model, optimizer) for name in [BARE, CONTROL, *names]}
        for _ in range(turns + 2):
            for contender in order.sample(list(contenders.values()), len(contenders)):
                contender.take_turn(batches)
        for contender in contenders.values():
            contender.stop()
    bare, rows = contenders.pop(BARE).seconds[2:], []
    for name, contender in contenders.items():
        pairs = list(zip(contender.seconds[2:], bare, strict=True))
        undisturbed = [pair for pair in pairs if max(pair) < _STALL * min(pair)]
        mean, margin = paired_slowdown(*zip(*(undisturbed or pairs), strict=True))
        rows.append([f"{title}: {name}", f"{statistics.median(bare) * 1e3:.1f}", f"{mean:+.2%} ± {margin:.2%}"])
    return rows
