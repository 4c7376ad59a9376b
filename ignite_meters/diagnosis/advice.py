"""Puts a fault into words: the evidence, the most there is to gain, and what to try."""

from dataclasses import dataclass

from ignite_meters.diagnosis.evidence import Evidence
from ignite_meters.diagnosis.findings import Fault
from ignite_meters.diagnosis.parts import COMPUTE, OVERLAPPING, is_named, title_of
from ignite_meters.diagnosis.settings import Settings
from ignite_meters.diagnosis.units import duration, gain, size


@dataclass(frozen=True)
class Finding:
    """Something worth acting on. The manual's page on diagnosis lists the causes.

    Attributes:
        cause: What is at fault, such as ``"data"`` or ``"handler"``.
        name: The handler's or the section's name, or None.
        rank: The rank at fault, or None when all are alike or it cannot be told.
        since: The iteration at which it began, or None if it was always so.
        share: The part of the wall time that it costs.
        text: The evidence, the most there is to gain, and what to try.
    """

    cause: str
    name: str | None
    rank: int | None
    since: int | None
    share: float
    text: str


_SUBJECTS = {
    "data": "waiting for data",
    "loader_start": "starting the loader",
    "forward": "the forward pass",
    "backward": "the backward pass",
    "communication": "exchanging gradients",
    "optimizer": "the optimizer",
    "validation": "validation",
    "checkpoint": "saving checkpoints",
    "gc": "garbage collection",
    "compile": "compiling again after warm-up",
    "cpu_contention": "waiting for a free core",
    "imbalance": "waiting for whichever rank is slowest this time",
}


def describe(fault: Fault, evidence: Evidence, settings: Settings, wall: float) -> Finding:
    cause, _, name = fault.part.partition(":")
    since = fault.trend.since if fault.trend else (fault.growth and fault.growth[1].since) or None
    sentences = [*_evidence_of(fault, evidence, settings, wall), _advice_for(fault, evidence, settings)]
    text = " ".join(each[0].upper() + each[1:] for each in sentences)
    return Finding(cause, name or None, fault.rank, since, min(1.0, fault.seconds / wall), text)


def _subject_of(part: str, evidence: Evidence) -> str:
    if part == "step":
        known = [title_of(each) for each in COMPUTE[:-1] if evidence.mean_parts[each]]
        return (
            f"the step's work outside {' and '.join([', '.join(known[:-1]), known[-1]][len(known) < 2 :])}"
            if known
            else "the step"
        )
    return f"the {title_of(part)}" if is_named(part) else _SUBJECTS.get(part, title_of(part))


def _evidence_of(fault: Fault, evidence: Evidence, settings: Settings, wall: float) -> list[str]:
    where = "" if fault.rank is None else f" on rank {fault.rank}"
    if fault.growth is not None:
        place, (rate, since, held) = fault.growth
        start = f" since about iteration {since:,}" if since else ""
        return [f"{place} memory{where} keeps growing{start}, by {size(rate)} a step, and is now at {size(held)}."]
    subject, faster = _subject_of(fault.part, evidence), gain(fault.seconds / evidence.steady_seconds)
    history = []
    if (trend := fault.trend) is not None:
        change = f"from {duration(trend.before)} to {duration(trend.after)}"
        how = f"went {change} at" if trend.is_sudden else f"has drifted {change} since"
        history = [f"a step {how} about iteration {trend.since:,}, and what grew most is {subject}{where}."]
        if fault.seconds == trend.lost and fault.lag is None:
            return [*history, f"at its earlier pace the run would have been {faster}."]
    if fault.lag is not None:
        extra = fault.seconds / evidence.steps if trend is None else trend.after - trend.before
        where_most = subject if fault.part == "data" else f"in {subject}"
        claim = f"rank {fault.rank} holds the others up: its own work takes {duration(extra)} more per step"
        return [f"{claim}, mostly {where_most}; if it kept pace the run would be {faster}.", *history]
    if fault.part in ("forward", "backward"):
        forward, backward = (duration(evidence.usual(part) / evidence.steps) for part in ("forward", "backward"))
        claim = (
            f"the forward pass takes {forward} and the backward pass {backward}, which is usually 1 to 4 times as long"
        )
        return [f"{claim}; with {subject} in proportion the run would be {faster}.", *history]
    count = max(each.recompiles if fault.part == "compile" else each.loader_starts for each in evidence.accounts)
    each = f"{duration(fault.seconds / evidence.steps)} a step"
    if fault.part in ("compile", "loader_start"):
        each = f"{count:,.0f} time(s)"
    elif fault.part in ("checkpoint", "validation") or is_named(fault.part):
        each = f"{duration(fault.seconds)} in all"
    where = " on some ranks" if fault.is_unclear else where
    claim = f"{subject} takes {min(1.0, fault.seconds / wall):.0%} of the run{where} ({each})"
    more = ", or more if its other threads wait too" if fault.part == "cpu_contention" and settings.threads > 1 else ""
    return [f"{claim}; without that the run would be {faster}{more}.", *history]


def _advice_for(fault: Fault, evidence: Evidence, settings: Settings) -> str:
    cause = fault.part.partition(":")[0]
    if fault.is_unclear:
        return (
            "It may only be waiting, in a collective, for another finding's handler; which is the cause cannot be told."
        )
    if fault.growth is not None:
        return (
            "Look for a list or a dict that keeps each step's output, or a loss that is added up without detach(). A "
            "cache that is still filling looks the same."
        )
    if fault.lag is not None and cause in ("data", "forward", "backward"):
        suspects = (
            "shard, storage and loader workers"
            if cause == "data"
            else "device for throttling or sharing, and its batch sizes"
        )
        return f"Check that rank's {suspects}."
    if fault.trend is not None and cause in (*COMPUTE, "handler", "section"):
        growing = "Look for something in it that grows with the run, such as a list, a kept graph or longer samples"
        hint = f" {_how_to_look_closer(settings)}" if cause == "step" else ""
        return (
            "Look at what changed in it then: the data, a schedule, or other work on the machine"
            if fault.trend.is_sudden
            else growing
        ) + f".{hint}"
    if cause in ("data", "loader_start"):
        return _loader_advice(cause, settings)
    if cause in OVERLAPPING:
        return _host_advice(cause, len(evidence.accounts), settings)
    accumulate = [] if settings.accumulation > 1 else ["gradient accumulation"]
    return {
        "forward": "Look for Python loops, item() calls and preprocessing in it. A frozen backbone explains it too.",
        "backward": "Look for recomputed activations, gradient hooks, and indexing whose gradient is a slow scatter.",
        "optimizer": _try(*[] if settings.is_fused else ["fused=True"], *accumulate, "larger batches"),
        "step": _how_to_look_closer(settings),
        "section": "Make it cheaper, or move it into the loader's workers if it only prepares data.",
        "handler": "Run it less often, or make it cheaper. If it validates, pass its engine in evaluators=.",
        "checkpoint": "Save less often, to a faster disk, or in the background, as async_save does.",
        "validation": "Validate less often, on fewer samples, or "
        + ("in larger batches." if fault.rank is None else "on all ranks."),
        "communication": _try(
            *[f"{each} under no_sync" for each in accumulate],
            "larger batches",
            "compressed gradients",
            "a faster link between the ranks",
        ),
        "imbalance": "The ranks take turns at being slowest. "
        + _try("batches of equal cost, as by grouping samples by length", *accumulate),
    }[cause]


def _try(*options: str) -> str:
    return f"Try {', '.join(options[:-1])}{', or ' if len(options) > 1 else ''}{options[-1]}."


def _how_to_look_closer(settings: Settings) -> str:
    missing = [
        f"{name}=" for name, has in (("model", settings.has_model), ("optimizer", settings.has_optimizer)) if not has
    ]
    if missing:
        return f"Which part of it cannot be told: pass {' and '.join(missing)} to monitor."
    return "Which part of it cannot be told: put the suspects in `with run.section(name):`."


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
        f"{settings.threads} thread(s)",
        *([f"{settings.loader_workers} loader worker(s)"] if settings.loader_workers else []),
    ]
    options = ["fewer threads, with torch.set_num_threads()"] if settings.threads > 1 else []
    options += ["fewer loader workers"] if settings.loader_workers else []
    options += ["fewer ranks on a machine"] if ranks > 1 else []
    advice = _try(*options, "stopping other work on the machine")
    return f"This process has {' and '.join(users)} for {settings.cores} core(s). {advice}"


def what_next(evidence: Evidence, settings: Settings) -> str:
    """Say what is left to do for a run with no findings."""
    if not (evidence.mean_parts["forward"] and settings.has_optimizer):
        return ""
    options = ["mixed precision"] if settings.is_on_gpu and not settings.uses_half_precision else []
    options += [] if settings.is_compiled else ["torch.compile"]
    return f"To gain more, the model itself must get cheaper. {_try(*options, 'a profiler')}"
