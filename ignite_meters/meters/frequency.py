"""The replacement for Ignite's ``Frequency``."""

from typing import Any

import torch
from ignite.engine import Engine
from typing_extensions import Unpack

from ignite_meters.adapter.events import Usage
from ignite_meters.loop.schedule import Every
from ignite_meters.meters.formula import method_of_result
from ignite_meters.meters.throughput import Throughput
from ignite_meters.states.saved import Saved
from ignite_meters.tree.checkpoint import Snapshot, take_snapshot
from ignite_meters.tree.node import node_of
from ignite_meters.tree.options import TimeOptions
from ignite_meters.tree.selectors import SelectorLike


class Frequency(Throughput):
    """A ``Throughput`` with the arguments of ``ignite.metrics.Frequency``, whose count is the step's output.

    Unlike Ignite's, the rate is a float, its time is the longest rank's, and with no data ``compute()`` raises.

    Examples:
        >>> from ignite.engine import Engine, Events
        >>> trainer = Engine(lambda engine, batch: {"words": len(batch)})
        >>> Frequency(lambda output: output["words"]).attach(trainer, "wps", Events.ITERATION_COMPLETED(every=2))
        >>> trainer.run(["a b c".split()] * 4).metrics["wps"] > 0
        True

    Args:
        output_transform: Selects the count.
        device: Accepted for compatibility. Counts stay wherever they are.
        skip_unrolling: Accepted for compatibility. Nothing is ever unrolled.
        **options: Those of ``Throughput``.
    """

    def __init__(
        self,
        output_transform: SelectorLike | None = None,
        device: str | torch.device = "cpu",
        skip_unrolling: bool = False,
        *,
        window: int | None = None,
        warmup: int = 0,
        **options: Unpack[TimeOptions],
    ) -> None:
        super().__init__(output_transform, window=window, warmup=warmup, **options)
        self._device = torch.device(device)

    def attach(  # type: ignore[override]
        self,
        engine: Engine,
        name: str | None = None,
        event_name: Usage = None,
        *,
        usage: Usage = None,
        every: Every = 1,
    ) -> None:
        """Attach as any meter. ``event_name`` is the event, perhaps filtered, at which to publish."""
        if event_name is not None and usage is not None:
            raise ValueError(f"{self._node.label}: got both event_name={event_name!r} and usage={usage!r}. Pass one.")
        super().attach(engine, name, usage if event_name is None else event_name, every=every)

    def __getattr__(self, attr: str) -> Any:
        return method_of_result(self, attr)

    def _from_ignite(self, saved: Saved) -> Snapshot:
        saved.require(not saved.entries, "there are entries, and Ignite's Frequency saves none")
        return take_snapshot(node_of(Throughput(window=self._window, clock=self._clock, sync=False)))
