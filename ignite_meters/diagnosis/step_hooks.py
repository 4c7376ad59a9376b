"""Marks the stages of a step, through hooks on the model and the optimizers that last as long as a run."""

import contextlib
import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from ignite_meters.distributed.world import has_peers
from ignite_meters.timing import sections
from ignite_meters.timing.position import Listener, Position
from ignite_meters.timing.sections import AFTER_BACKWARD, BACKWARD, EXCHANGE, FORWARD, OPTIMIZER, STEP, Section
from ignite_meters.timing.step_timer import LONGEST_FIRST_ROUND, StepTimer
from ignite_meters.torch_internals import after_backward, is_compiling
from ignite_meters.tree.selectors import entries_of

# Where a stage can begin. An optimizer may call the model itself, through a closure.
_IN_THE_OPEN = frozenset((STEP, sections.AFTER_FORWARD, AFTER_BACKWARD, sections.AFTER_OPTIMIZER, OPTIMIZER))
_MOST_OUTPUTS = 8
_COST_SHARE = 0.001
_FIRST_STEPS, _MOST_SKIPPED = 32, 64


class _Hook:
    """Calls back, except in compiled code and in copies of the model, such as a saved one or a moving average."""

    def __init__(self, callback: Callable[[Any], None] | None = None) -> None:
        self._callback = callback

    def __call__(self, *arguments: object) -> None:
        if not is_compiling() and self._callback is not None:
            self._callback(arguments[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()


def check_optimizers(given: object) -> list[Optimizer]:
    several = given.values() if isinstance(given, Mapping) else given if isinstance(given, Iterable) else [given]
    optimizers: list[Any] = [] if given is None else list(several)
    for each in optimizers:
        if not isinstance(each, Optimizer):
            raise TypeError(
                f"monitor: optimizer must be a torch.optim.Optimizer or a list of them, but got {type(each).__name__}."
            )
    return list(dict.fromkeys(optimizers))


def _graph_nodes(output: Any, depth: int = 3) -> Iterator[Any]:
    if isinstance(output, torch.Tensor):
        if output.grad_fn is not None:
            yield output.grad_fn
    elif depth:
        parts = output if isinstance(output, list | tuple) else (entries_of(output) or {}).values()
        for part in islice(parts, 4 * _MOST_OUTPUTS):
            yield from _graph_nodes(part, depth - 1)


class StepHooks(Listener):
    """The hooks return nothing and compute nothing. A pass of the model outside the step is not marked."""

    def __init__(self, model: nn.Module | None, optimizers: Sequence[Optimizer], timers: Sequence[StepTimer]) -> None:
        self.model, self.optimizers, self._timer = model, optimizers, timers[0]
        self.uses_autocast = False
        for timer in timers:
            timer.counts_updates = bool(optimizers)
        self._handles = defaultdict[str, list[RemovableHandle]](list)
        self._was_called: set[str] = set()
        self._timers, self._random = timers, random.Random(0)
        self._next_split, self._is_split, self._is_in_a_section = 0, True, False
        self._gradient_handles: dict[int, RemovableHandle] = {}
        self._last_gradient: int | None = None
        self._interrupted: dict[str, Section] = {}  # By the stages that are open, what each has interrupted.
        self._steps = self._steps_since_update = 0
        self._rounds: deque[int] = deque(maxlen=3)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_handles": defaultdict(list), "_gradient_handles": {}}

    @property
    def accumulation(self) -> int:
        """The steps of a usual round, or 0 if none was seen. A gradient scaler may skip an update now and then."""
        return min(self._rounds, default=0)

    def is_mid_round(self) -> bool:
        """Say whether gradients are being accumulated, so that the ranks are not together."""
        return 0 < self._steps_since_update < (self.accumulation or LONGEST_FIRST_ROUND)

    def run_started(self, position: Position) -> None:
        self.run_left(position)
        self._steps = self._steps_since_update = 0
        self._rounds.clear()
        self._was_called.clear()
        self._next_split, self._is_split, self._is_in_a_section = 0, True, False
        self._hook(FORWARD, OPTIMIZER)

    def _hook(self, *stages: str) -> None:
        # TorchScript modules take no hooks, and neither does an optimizer that only wraps another.
        if FORWARD in stages and self.model is not None:
            with contextlib.suppress(RuntimeError):
                before = self.model.register_forward_pre_hook(_Hook(partial(self._begin, FORWARD)))
                self._handles[FORWARD] += [before, self.model.register_forward_hook(_Hook(self._end_forward))]
        for optimizer in self.optimizers if OPTIMIZER in stages else ():
            with contextlib.suppress(AttributeError):
                before = optimizer.register_step_pre_hook(_Hook(partial(self._begin, OPTIMIZER)))
                self._handles[OPTIMIZER] += [before, optimizer.register_step_post_hook(_Hook(self._end_update))]

    def _unhook(self, *stages: str) -> None:
        for handle in (handle for stage in stages for handle in self._handles.pop(stage, ())):
            handle.remove()

    def step_ended(self, position: Position) -> None:
        self._steps, self._steps_since_update = self._steps + 1, self._steps_since_update + 1
        if not self._is_split:
            if self._steps >= self._next_split and not self.is_mid_round():
                self._set_split(True)
            return
        self._interrupted.clear()
        if self._last_gradient is not None and len(self._gradient_handles) > 1:
            for index in self._gradient_handles.keys() - {self._last_gradient}:
                self._gradient_handles.pop(index).remove()
        if not self.is_mid_round() and (skipped := self._steps_to_skip()):
            self._next_split = self._steps + skipped
            self._set_split(False)

    def _steps_to_skip(self) -> int:
        """The hooks cost about what the meters take of a step otherwise. Where that is felt, most steps go without."""
        # Without the hooks, a section around the model would get the model's time.
        if self._steps < _FIRST_STEPS or self._is_in_a_section or not self._timer.is_warm:
            return 0
        totals = self._timer.account.totals.copy()
        in_steps = sum(seconds for (stage, _), seconds in totals.items() if stage in sections.IN_STEP)
        wanted = totals[sections.AFTER_STEP, sections.METERS] / max(in_steps, 1e-9) / _COST_SHARE
        most = min(wanted * max(1, self.accumulation), self._steps / _FIRST_STEPS * 2, _MOST_SKIPPED)
        return int(most * self._random.uniform(0.5, 1.5))  # At random, or a cycle in the steps might always be missed.

    def _set_split(self, is_split: bool) -> None:
        # Compiled code may have guards on its hooks. And the optimizer's hook tells where a round of several ends.
        stages = self._was_called - ({OPTIMIZER} if self.accumulation > 1 else set())
        if is_split:
            self._hook(*(self._was_called - self._handles.keys()))
            self._steps_since_update = 0 if OPTIMIZER in stages else self._steps_since_update
        else:
            self._unhook(*stages)
        self._is_split = is_split
        self._timer.timeline.mark([timer.set_split for timer in self._timers], is_split)

    def run_left(self, position: Position) -> None:
        self._unhook(FORWARD, OPTIMIZER)
        while self._gradient_handles:
            self._gradient_handles.popitem()[1].remove()
        self._last_gradient = None

    def _begin(self, stage: str, _: object = None) -> None:
        timeline = self._timer.timeline
        if self._is_split and timeline.open[0] in _IN_THE_OPEN and stage not in self._interrupted:
            self._interrupted[stage] = timeline.open
            self._is_in_a_section |= bool(timeline.open[1])
            self._was_called.add(stage)
            timeline.enter(stage)

    def _end(self, stage: str, following: str) -> bool:
        if (before := self._interrupted.pop(stage, None)) is not None:
            self._timer.timeline.enter(OPTIMIZER if before[0] == OPTIMIZER else following, before[1])
        return before is not None

    def _end_forward(self, output: Any) -> None:
        if not self._end(FORWARD, sections.AFTER_FORWARD):
            return
        if self._steps == 0:
            self.uses_autocast |= torch.is_autocast_enabled()
            self._watch_gradients()
        # Unlike a hook on the module, these change nothing in the graph, and they go with it.
        for node in islice(_graph_nodes(output), _MOST_OUTPUTS):
            node.register_prehook(self._begin_backward)

    def _watch_gradients(self) -> None:
        """Hook every parameter for one backward pass, to find the one whose gradient comes last."""
        if self.model is not None and has_peers() and not self._gradient_handles:
            for index, parameter in enumerate(self.model.parameters()):
                if parameter.requires_grad and type(parameter) is nn.Parameter:  # A sharded one gets its own later.
                    hook = _Hook(partial(self._gradient_done, index))
                    self._gradient_handles[index] = parameter.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]

    def _begin_backward(self, _: object) -> None:
        if not is_compiling() and BACKWARD not in self._interrupted:
            self._begin(BACKWARD)
            after_backward(self._gradients_done)

    def _gradient_done(self, index: int, _: object) -> None:
        self._last_gradient = index
        if len(self._gradient_handles) == 1:
            self._begin_exchange()

    def _begin_exchange(self) -> None:
        if self._timer.timeline.open[0] == BACKWARD:
            self._timer.timeline.enter(EXCHANGE)

    def _gradients_done(self) -> None:
        # This was queued before the callback in which DDP waits for the others. What it queues comes after that.
        if self._gradient_handles:
            self._begin_exchange()
        after_backward(partial(self._end, BACKWARD, AFTER_BACKWARD))

    def _end_update(self, _: object) -> None:
        self._end(OPTIMIZER, sections.AFTER_OPTIMIZER)
        timeline = self._timer.timeline
        timeline.mark([timer.count_update for timer in self._timers])
        if self._steps_since_update >= 0:  # Or else another optimizer has stepped in this step already.
            is_in_step = timeline.open[0] in sections.IN_STEP
            self._rounds.append(max(1, self._steps_since_update + is_in_step))
            self._steps_since_update = -is_in_step
