"""How a node reaches its public meter, which is an Ignite metric."""

from collections.abc import Callable, Mapping
from typing import Any

from ignite_meters.adapter.ignite_internals import IGNITE_STATES_KEY, cache_result, cached_result
from ignite_meters.states.saved import Saved
from ignite_meters.tree.checkpoint import Snapshot, pack_state

_PACKAGE = __name__.partition(".")[0]


class MetricFace:
    """The cache is Ignite's ``_result``, which ``reinit__is_reduced`` clears at each update and reset."""

    def __init__(self, meter: Any, from_ignite: Callable[[Saved], Snapshot]) -> None:
        self.meter, self._from_ignite = meter, from_ignite

    def overrides(self, method: str) -> bool:
        """Say whether the method is a user's own."""
        return method in vars(self.meter) or getattr(type(self.meter), method).__module__.partition(".")[0] != _PACKAGE

    def updater(self) -> Callable[..., object]:
        """Give the meter's ``update``, in a form that takes None for no value."""
        return self._update_unless_none if self.overrides("update") else self.meter.update

    def _update_unless_none(self, value: object, *arguments: object, **options: object) -> None:
        # The cache goes either way. Ranks that differ in having one would differ in whether compute() communicates.
        self.cache(None)
        if value is not None:
            self.meter.update(value, *arguments, **options)

    def cache(self, result: object) -> None:
        cache_result(self.meter, result)

    def compute_afresh(self, keep_cache: bool) -> Any:
        """Call the meter's ``compute`` past whatever it has cached."""
        before = cached_result(self.meter)
        self.cache(None)
        try:
            return self.meter.compute()
        finally:
            if not keep_cache or cached_result(self.meter) is None:
                self.cache(before)

    def translate(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Give a saved state in this package's format, if it is in Ignite's."""
        if IGNITE_STATES_KEY not in state:
            return state
        ranks = [self._from_ignite(Saved(each)) for each in Saved(state).take(IGNITE_STATES_KEY, list)]
        return pack_state(ranks, len(ranks), None)
