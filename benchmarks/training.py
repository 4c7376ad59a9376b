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
TIMED_STEPS = 4  # Of a turn. One more comes first, since an engine that goes on after an interruption plans anew.
_STALL = 1.3  # A pair of turns that differ by more has met another job on the machine.


class Contender:
    def __init__(self, name, shared_model, shared_optimizer):
        model, optimizer = nn.Sequential(shared_model), torch.optim.Adam(shared_model.parameters())
        optimizer.state = shared_optimizer.state
        self._train_step, self._has_eight = demo.make_train_step(model, optimizer), name in (OURS, IGNITE)
        self._trainer, self._time_off, self._left_at, self.seconds = Engine(self._step), 0.0, time.perf_counter(), []
        self.between_steps = []
        if name == MONITOR:
            monitor(self._trainer, model=model, optimizer=optimizer, tokens="tokens", clock=self._clock)
        elif self._has_eight:
            (attach_ours if name == OURS else attach_ignite)(self._trainer)

    def _clock(self):
        return time.perf_counter() - self._time_off

    def _step(self, engine, batch):
        began = time.perf_counter()
        output = self._train_step(engine, batch)
        self._in_steps += (time.perf_counter() - began) * bool(self._starts)
        return make_output(output["loss"], int(output["tokens"])) if self._has_eight else output

    def _end_turn(self, engine):
        self._starts.append(time.perf_counter())
        if len(self._starts) > TIMED_STEPS:
            self._left_at = self._starts[-1]
            self.seconds.append((self._left_at - self._starts[0]) / TIMED_STEPS)
            self.between_steps.append(self.seconds[-1] - self._in_steps / TIMED_STEPS)
            engine.interrupt()

    def take_turn(self, batches):
        self._starts, self._in_steps = [], 0.0
        self._time_off = self._time_off + time.perf_counter() - self._left_at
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
    short, turns = [line[:14] for line in lines], effort.scaled(effort.repeats * 40)
    rows = _compare("Lines cut to 14 bytes", short, [MONITOR, OURS, IGNITE], 2 * turns)
    rows += _compare("The demo", lines, [MONITOR], turns)
    rows += on_gloo_ranks(2, _compare, "The demo on 2 ranks", lines, [MONITOR], turns)
    explanation = (
        "The demo's model and data. `monitor` has the model, the optimizer and its progress bar; the eight meters "
        f"report on every step. Each figure compares {turns:,} turns of {TIMED_STEPS} whole iterations, or twice as "
        "many on short lines, with the bare turn beside each, and has its 95% interval. The last column has far "
        "less noise, but leaves out the hooks and what the meters do to the step's caches."
    )
    return section("Real training", explanation, ["", "Step, ms", "Slowdown", "Of it between the steps"], rows)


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
    bare = contenders.pop(BARE)
    step = statistics.median(bare.seconds)
    return [
        [f"{title}: {name}", f"{step * 1e3:.1f}", *_slowdowns(each, bare, step)] for name, each in contenders.items()
    ]


def _slowdowns(contender, bare, step):
    pairs = list(zip(contender.seconds, bare.seconds, strict=True))[2:]
    undisturbed = [pair for pair in pairs if max(pair) < _STALL * min(pair)]
    between = [[step + seconds for seconds in each.between_steps[2:]] for each in (contender, bare)]
    figures = paired_slowdown(*zip(*(undisturbed or pairs), strict=True)), paired_slowdown(*between)
    return [f"{mean:+.2%} ± {margin:.2%}" for mean, margin in figures]
