"""Everything that relies on Ignite's private parts. ``tests/test_ignite_internals.py`` checks each reliance."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import ignite
import torch
from ignite.engine import Engine, Events
from ignite.metrics import Metric

from ignite_meters.adapter.events import name_of
from ignite_meters.states.values import describe

IGNITE_STATES_KEY = "__metric_state_per_rank"

Entry: TypeAlias = tuple[Callable[..., object], Sequence[object], Mapping[str, object]]  # A handler and its arguments.

_RUN_METHODS = ("_internal_run", "_internal_run_legacy")
_NEEDED = (*_RUN_METHODS, "_event_handlers", "_allowed_events", "_internal_run_generator", "_init_iter")
_WATCHERS = "_ignite_meters_watchers"


def require_engine(engine: object, label: str) -> None:
    """Refuse what is no engine, and an engine whose private parts are not the ones that this file knows."""
    if not isinstance(engine, Engine):
        raise TypeError(f"{label}: needs an ignite.engine.Engine, such as the trainer, but got {describe(engine)}.")
    changed = [name for name in _NEEDED if not hasattr(engine, name)]
    if not changed and not _keeps_handlers_as_triples(engine):
        changed = ["_event_handlers"]
    if changed:
        raise RuntimeError(
            f"{label}: cannot work with this engine, of Ignite {ignite.__version__}, because its private "
            f"{' and '.join(changed)} is missing or has changed. Upgrade ignite_meters, or install Ignite 0.5.5."
        )


def _keeps_handlers_as_triples(engine: Engine) -> bool:
    def probe() -> None:
        """Never called."""

    handlers = engine._event_handlers
    if not isinstance(handlers, dict):
        return False
    before = handlers.get(Events.STARTED, [])
    try:
        handlers[Events.STARTED] = []  # Another list, since the engine may be in the middle of this one.
        engine.add_event_handler(Events.STARTED, probe)
        return [len(entry) for entry in handlers[Events.STARTED]] == [3]
    finally:
        handlers[Events.STARTED] = before


def handlers_of(engine: Engine, event: object) -> Sequence[Entry]:
    return engine._event_handlers.get(event, ())


def set_handlers(engine: Engine, event: object, entries: list[Entry]) -> None:
    engine._event_handlers[event] = entries


class RunWatcher(Protocol):
    """Called around each ``run()``."""

    def run_entered(self, engine: Engine) -> None: ...
    def run_left(self, engine: Engine, failed: bool) -> None: ...


def watch_runs(engine: Engine, watcher: RunWatcher) -> None:
    """Events cannot do this: none fires when an interrupted run goes on, and a handler for errors swallows them."""
    # Not through vars(engine): once its dict has been asked for, each iteration of an engine takes a quarter longer.
    if not hasattr(engine, _WATCHERS):
        setattr(engine, _WATCHERS, [])
        for method in _RUN_METHODS:
            setattr(engine, method, _WatchedRun(engine, method))
    getattr(engine, _WATCHERS).append(watcher)


def unwatch_runs(engine: Engine, watcher: RunWatcher) -> None:
    watchers = getattr(engine, _WATCHERS)
    watchers.remove(watcher)
    if not watchers:
        for name in (_WATCHERS, *_RUN_METHODS):
            delattr(engine, name)


class _WatchedRun:
    """Stands in for one engine's run method. It holds the engine weakly, so that it can be freed at once."""

    def __init__(self, engine: Engine, method: str) -> None:
        self._engine: Callable[[], Any] = weakref.ref(engine)
        self._method = method

    def __reduce__(self) -> tuple[Any, ...]:
        return _WatchedRun, (self._engine(), self._method)  # A copy of the engine runs itself.

    def __call__(self) -> object:
        engine, failed, entered = self._engine(), True, []
        try:
            for watcher in list(getattr(engine, _WATCHERS)):
                watcher.run_entered(engine)
                entered.append(watcher)
            state = getattr(type(engine), self._method)(engine)
            failed = False
            return state
        finally:
            for watcher in reversed(entered):
                watcher.run_left(engine, failed)


def is_running(engine: Engine) -> bool:
    return bool(getattr(engine._internal_run_generator, "gi_running", False))


def is_interrupted(engine: Engine) -> bool:
    return not is_running(engine) and getattr(engine._internal_run_generator, "gi_frame", None) is not None


def done_before_first_epoch(engine: Engine) -> int:
    """Give how many iterations of its first epoch a starting run takes as done. After ``terminate()`` it is none."""
    state = engine.state
    if engine._init_iter is not None:
        return engine._init_iter
    return state.iteration % state.epoch_length if state.epoch_length else 0


def knows_event(engine: Engine, event: object) -> bool:
    return event in engine._allowed_events


def event_named(engine: Engine, name: str) -> Any:
    return next((event for event in engine._allowed_events if name_of(event) == name), None)


def device_of(metric: Metric) -> torch.device:
    return metric._device


def cached_result(metric: Any) -> object:
    """Give what ``reinit__is_reduced`` clears."""
    return metric._result


def cache_result(metric: Any, result: object) -> None:
    metric._result = result


def local_state_of(metric: Metric) -> dict[str, Any]:
    return dict(metric._state_dict_per_rank())


def load_local_state(metric: Metric, state: Mapping[str, Any]) -> None:
    metric._load_state_dict_per_rank(state)
