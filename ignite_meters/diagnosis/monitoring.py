"""One line that measures a run, and says why it is slow."""

import os
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, cast

from ignite.engine import Engine
from torch import nn
from torch.optim import Optimizer

from ignite_meters.diagnosis.bar import Bar, MovingBar
from ignite_meters.diagnosis.eta import ETA
from ignite_meters.diagnosis.memory import Memory
from ignite_meters.diagnosis.mfu import MFU, UnknownPeakError
from ignite_meters.diagnosis.monitor_node import MonitorNode
from ignite_meters.diagnosis.probes import FirstOf, Probe
from ignite_meters.diagnosis.report import Report
from ignite_meters.diagnosis.run_time import RunTime
from ignite_meters.diagnosis.step_hooks import StepHooks, one_or_several
from ignite_meters.diagnosis.step_time import StepTime
from ignite_meters.diagnosis.stragglers import Stragglers
from ignite_meters.distributed.groups import Replicas
from ignite_meters.loop.plan import Every
from ignite_meters.meters.collection import Meters
from ignite_meters.meters.running_average import AverageLeaf, RunningAverage
from ignite_meters.meters.throughput import Throughput
from ignite_meters.states.values import describe
from ignite_meters.timing.sections import SECTION
from ignite_meters.timing.timeline import Clock
from ignite_meters.timing.timer import Timer
from ignite_meters.torch_internals import is_compiling
from ignite_meters.tree.batches import batch_size
from ignite_meters.tree.collection import CollectionNode
from ignite_meters.tree.node import Face, node_of, timers_of
from ignite_meters.tree.options import Spec, SyncLike, check_sync
from ignite_meters.tree.selectors import SelectorLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LIVE_WINDOW = 100


class Monitor(Meters):
    """The ``Meters`` that ``monitor`` returns, with a report and a plot. Only ``monitor`` makes one."""

    _node: MonitorNode

    def __init__(self, run_time: RunTime, hooks: StepHooks, sync: bool) -> None:
        self._node_arguments = run_time, hooks, run_time.timer.warmup_left
        super().__init__(sync=sync)

    def _new_node(self, spec: Spec, face: Face) -> CollectionNode:
        return MonitorNode(spec, face, *self._node_arguments)

    @contextmanager
    def section(self, name: str) -> Iterator[None]:
        """Time a ``with`` block, in the step or in a handler, as a part of the run with a name of its own.

        The innermost name counts, and the model's passes and the optimizer keep their own time. Outside the run, or in
        another thread or process such as a loader's worker, it does nothing.
        """
        if not isinstance(name, str) or not name:
            raise TypeError(f"{self._node.label}: section() needs a name, but got {describe(name)}.")
        node, timer = self._node, self._node.run_time.timer
        if is_compiling() or node.training_thread != (os.getpid(), threading.get_ident()):
            yield
            return
        stage, outer = timer.timeline.open
        timer.timeline.enter(stage, timer.timeline.admit(SECTION + name))
        try:
            yield
        finally:
            timer.timeline.enter(timer.timeline.open[0], outer)
            timer.timeline.mark(())  # Unlike entering, this keeps the queue of marks bounded.

    def report(self) -> Report:
        """Say where the time went, as of the latest published values. Never communicates."""
        with self._node.run_time.timer.timeline.lock:
            readings = self._node.readings()
            return Report(readings.values, readings.visible(), self._node.local())

    def plot(self) -> "Figure":
        """Draw the findings, where the time went, the ranks, and the run's course. Never communicates."""
        try:
            import matplotlib  # noqa: F401
        except ImportError as error:
            raise ImportError("plot() needs matplotlib. Install it, or ignite_meters with its 'plot' extra.") from error
        from ignite_meters.diagnosis.plot import draw

        facts, run_time = self.report().to_dict(), self._node.run_time
        return draw(facts, self._node.history.points, run_time.course.blocks, run_time.host.memory.samples)


def monitor(
    trainer: Engine,
    *,
    model: nn.Module | Iterable[nn.Module] | None = None,
    optimizer: Optimizer | Iterable[Optimizer] | None = None,
    evaluators: Iterable[Engine] | Engine = (),
    loss: SelectorLike | None = "loss",
    tokens: SelectorLike | None = None,
    flops_per_step: float | SelectorLike | None = None,
    peak_flops: float | None = None,
    warmup: int = 2,
    every: Every = "auto",
    sync: SyncLike = True,
    progress_bar: bool = True,
    clock: Clock = time.perf_counter,
) -> Monitor:
    """Attach the meters that show how a run is going and why it is slow. Call it on every rank.

    What it cannot measure it leaves out, with one warning. Non-finite losses are skipped and counted.

    Examples:
        >>> import torch
        >>> trainer = Engine(lambda engine, batch: {"loss": batch.mean()})
        >>> run = monitor(trainer, progress_bar=False)
        >>> trainer.run([torch.ones(4)] * 10).metrics["loss"]
        1.0
        >>> run.report().to_dict()["steps"]
        8

    Args:
        trainer: The engine to watch.
        model: The module that the step calls, or several. It splits the step into the forward and the backward pass.
        optimizer: One or several. It splits off their time, and lets reports fall on their steps under accumulation.
        evaluators: Engines whose runs are validation, and are left out of the rates and step times.
        loss: Selects the loss, or is None for no loss. An output that is one number is the loss.
        tokens: Selects a step's number of tokens. It weights the loss, which otherwise the batch size does.
        flops_per_step: One rank's FLOPs in a step, or a selector of them, for ``mfu``.
        peak_flops: One rank's peak FLOP/s, if the device is not a known one.
        warmup: How many first steps in this process to leave out of all timings.
        every: How often to publish, as in ``attach``.
        sync: Whose samples and tokens are added up: a list of ranks, a process group or a mesh, such as
            ``mesh["dp"]``. Times, the loss and stragglers still cover all ranks. ``False`` watches this process alone.
        progress_bar: Whether rank 0 draws a bar.
        clock: A function that returns seconds.
    """
    counts = {"samples": Probe("samples/s", batch_size, is_count=True)}
    if tokens is not None:
        counts["tokens"] = Probe("tokens/s", tokens, is_count=True)
    step_time, stragglers = RunTime(warmup=warmup, clock=clock), Stragglers(warmup=warmup, clock=clock)
    models = one_or_several(model, nn.Module, "monitor: model")
    timers: Any = timers_of(node_of(step_time), node_of(stragglers))
    hooks = StepHooks(models, one_or_several(optimizer, Optimizer, "monitor: optimizer"), timers)
    counted = check_sync("monitor", sync)
    run = Monitor(step_time, hooks, sync=counted is not False)
    node_of(run).listeners += [Bar() if every == "auto" else MovingBar()] if progress_bar else []
    rate = partial(Throughput, warmup=warmup, nonfinite="skip", clock=clock)
    if not isinstance(counted, bool):
        rate = partial(rate, sync=Replicas(counted))
    if loss is not None:
        weight = FirstOf(list(reversed(counts.values())))
        average = RunningAverage(Probe("the loss", loss, is_count=False), weight=weight, debias=True, nonfinite="skip")
        cast(AverageLeaf, node_of(average)).publishes_nonfinite = True
        node_of(average).listeners.append(Timer(clock, "auto"))
        cast(MonitorNode, node_of(run)).weights = list(weight.probes)
        run.add("loss", average)
    for unit, probe in counts.items():
        run.add(f"{unit}/s", rate(probe, window=_LIVE_WINDOW))
        run.add(f"_{unit}", rate(probe, stat=("rate", "count")))
        run[f"_{unit}"].period = "run"
    run.add("_time", step_time)
    for stat in StepTime.stats:
        run.derive(stat, itemgetter(f"_time/{stat}"))
    run.add("eta", ETA(warmup=warmup, clock=clock))
    run.add("_work", stragglers)
    node_of(step_time).spec.stat = (*StepTime.stats, "recent", "rows", "sums", "own")  # For the bar and the report.
    node_of(stragglers).spec.stat = (*Stragglers.stats, "rows")
    for stat in Stragglers.stats:
        run.derive(f"straggler/{stat}", itemgetter(f"_work/{stat}"))
    if flops_per_step is not None:
        is_selector = isinstance(flops_per_step, str) or callable(flops_per_step)
        per_step = Probe("the MFU", flops_per_step, is_count=True) if is_selector else flops_per_step
        try:
            run.add("mfu", MFU(per_step, peak_flops, warmup=warmup, nonfinite="skip", clock=clock))
        except UnknownPeakError as error:
            warnings.warn(f"monitor leaves out the {error}", stacklevel=2)
    run.add("memory", Memory())

    excluded = [evaluators] if isinstance(evaluators, Engine) else list(evaluators)
    if any(engine is trainer for engine in excluded):
        raise ValueError("monitor: the trainer is among the evaluators. Pass only the engines that validate.")
    for evaluator in excluded:
        run.exclude(evaluator)
    run.attach(trainer, every=every)
    return run
