"""What to try for each fault, given what the user has set already."""

from ignite_meters.diagnosis.judging.evidence import Evidence
from ignite_meters.diagnosis.judging.findings import SMALL_HANDLERS, Fault
from ignite_meters.diagnosis.judging.parts import COMPUTE, OVERLAPPING
from ignite_meters.diagnosis.judging.settings import Settings
from ignite_meters.diagnosis.judging.units import counted

_WHATEVER_IS_SET = {
    "forward": "Look for Python loops, item() calls and preprocessing in it. A frozen backbone explains it too.",
    "backward": "Look for recomputed activations, gradient hooks, and indexing whose gradient is a slow scatter.",
    "section": "Make it cheaper, or move it into the loader's workers if it only prepares data.",
    "handler": "Make it cheaper, or run it less often. If it validates, pass its engine in evaluators=.",
    "checkpoint": "Save less often, to a faster disk, or in the background, as async_save does.",
    "validation": "Validate less often, on fewer samples, or in larger batches.",
    "memory_growth": (
        "Look for a list or a dict that keeps each step's output, or a loss that is added up without detach(). A cache "
        "that is still filling looks the same."
    ),
}
_ON_ONE_RANK = {
    "data": "Check that rank's shard, storage and loader workers.",
    **dict.fromkeys(
        ("forward", "backward"), "Check that rank's device for throttling or sharing, and its batch sizes."
    ),
    "optimizer": "Check that rank's device, and whether it has more parameters to update.",
    "validation": "Validate less often, on fewer samples, or on all ranks.",
}
_SUDDEN = "Look at what changed in it then: the data, a schedule, or other work on the machine."
_DRIFTING = "Look for something in it that grows with the run, such as a list, a kept graph or longer samples."
_UNCLEAR = "If it holds a collective, those ranks only wait in it for the others. Which is so cannot be told."


def advice_for(fault: Fault, evidence: Evidence, settings: Settings) -> str:
    cause = fault.part.partition(":")[0]
    accumulation = [] if settings.accumulation > 1 else ["gradient accumulation"]
    if fault.is_unclear:
        return _UNCLEAR
    if fault.part == SMALL_HANDLERS:
        return "The account has each of them. Run the largest less often, with an every= filter."
    if evidence.comes_once(fault.part):
        return "It comes only at the run's start or end, so it matters less in a longer run."
    if fault.rank is not None and cause in _ON_ONE_RANK:
        return _ON_ONE_RANK[cause]
    if fault.trend is not None and cause in (*COMPUTE, "handler", "section"):
        closer = [_how_to_look_closer(settings)] if cause == "step" else []
        return " ".join([_SUDDEN if fault.trend.is_sudden else _DRIFTING, *closer])
    if cause in ("data", "loader_start"):
        return _loader_advice(cause, settings)
    if cause in OVERLAPPING:
        return _host_advice(cause, len(evidence.accounts), settings)
    if cause == "optimizer":
        return _try(*[] if settings.is_fused else ["fused=True"], *accumulation, "larger batches")
    if cause == "communication":
        return _try(*accumulation, "larger batches", "compressed gradients", "a faster link between the ranks")
    if cause == "imbalance":
        return _try("batches of equal cost, as by grouping samples by length", *accumulation)
    return _how_to_look_closer(settings) if cause == "step" else _WHATEVER_IS_SET[cause]


def _try(*options: str) -> str:
    return f"Try {', '.join(options[:-1])}{', or ' if len(options) > 1 else ''}{options[-1]}."


def _how_to_look_closer(settings: Settings) -> str:
    missing = [
        f"{name}=" for name, has in (("model", settings.has_model), ("optimizer", settings.has_optimizer)) if not has
    ]
    if missing:
        return f"Which part of it cannot be told: pass {' and '.join(missing)} to monitor."
    return "Which part of it cannot be told: use `with run.section(name):`, and pass any other model in model= too."


def _loader_advice(cause: str, settings: Settings) -> str:
    workers = settings.loader_workers
    if cause == "loader_start":
        persistent = ["persistent_workers=True"] if workers and not settings.has_persistent_workers else []
        return _try(*persistent, "longer epochs", "less work before an epoch's first batch")
    options = []
    if workers is None:
        options.append("loading in the background, as a DataLoader's workers do")
    elif workers < settings.cores:
        options.append(f"more loader workers (num_workers is {workers}, with {settings.cores} cores)")
    if workers is not None and settings.is_on_gpu and not settings.pins_memory:
        options.append("pin_memory=True")
    return _try(*options, "cheaper loading and augmentation")


def _host_advice(cause: str, ranks: int, settings: Settings) -> str:
    if cause == "gc":
        return "Call gc.freeze() once the data and the model are built, or raise gc.set_threshold()."
    if cause == "compile":
        return "TORCH_LOGS=recompiles says why. For changing shapes, pad them to a few sizes or pass dynamic=True."
    users = [
        counted(settings.threads, "thread"),
        *([counted(settings.loader_workers, "loader worker")] if settings.loader_workers else []),
    ]
    options = ["fewer threads, with torch.set_num_threads()"] if settings.threads > 1 else []
    options += ["fewer loader workers"] if settings.loader_workers else []
    options += ["fewer ranks on a machine"] if ranks > 1 else []
    advice = _try(*options, "stopping other work on the machine")
    return f"This process has {' and '.join(users)} for {counted(settings.cores, 'core')}. {advice}"


def what_next(evidence: Evidence, settings: Settings) -> str:
    """Say what is left to do for a run with no findings."""
    if not (evidence.mean_parts["forward"] and settings.has_optimizer):
        return ""
    options = ["mixed precision"] if settings.is_on_gpu and not settings.uses_half_precision else []
    options += [] if settings.is_compiled else ["torch.compile"]
    return f"To gain more, the model itself must get cheaper. {_try(*options, 'a profiler')}"
