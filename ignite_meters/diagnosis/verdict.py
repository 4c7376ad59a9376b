"""Names the bottleneck, with the evidence, the most there is to gain, and what to try."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ignite_meters.diagnosis.step_time import RankTime, shares_of, undisturbed
from ignite_meters.diagnosis.stragglers import RankWork, find_straggler
from ignite_meters.diagnosis.units import duration

Bottleneck = Literal["data", "compute", "handlers", "straggler"]

_WORTH_A_MENTION = 0.15
_STANDS_OUT = 0.1

_EVIDENCE = {"data": "waits for data", "compute": "is the step's own work", "handlers": "goes to event handlers"}
_WITHOUT = {"data": "without that wait", "handlers": "without them"}
_ADVICE = {
    "data": "Try more loader workers (num_workers, persistent_workers=True), or cheaper loading and augmentation.",
    "handlers": (
        "Try logging and checkpointing less often. If a handler runs validation, pass its engine in evaluators=."
    ),
    "compute": "To gain more, make the step cheaper: try mixed precision or torch.compile, and profile it.",
}


class Verdict(NamedTuple):
    """``speedup`` is how many times faster the run would be without the bottleneck, or for compute, all else."""

    bottleneck: Bottleneck | None
    text: str
    speedup: float | None = None
    straggler: int | None = None


def judge(times: Sequence[RankTime], work: Mapping[int, RankWork]) -> Verdict:
    times = [each for each in times if each.total > 0]
    if not times:
        return Verdict(None, "No step has been timed yet. Run the trainer for more steps than the warm-up.")
    rank, excess = find_straggler(work)
    return _blame_rank(rank, excess, work) if rank >= 0 else _blame_phase(undisturbed(times))


def _speedup(share: float) -> float:
    return 1 / max(1 - share, 1e-3)


def _gain(share: float) -> str:
    speedup = _speedup(share)
    return f"up to {speedup:.1f} times faster" if speedup >= 1.5 else f"up to {speedup - 1:.0%} faster"


def _blame_rank(rank: int, excess: float, work: Mapping[int, RankWork]) -> Verdict:
    slow, fastest = work[rank], min(work.values(), key=lambda each: each.own)
    if slow.data - fastest.data >= slow.forward - fastest.forward:
        where, suspects = "waiting for data", "shard, storage and loader workers"
    else:
        where, suspects = "in the forward pass", "device for throttling or sharing, and its batch sizes"
    share = excess / max(each.step for each in work.values())
    text = (
        f"Rank {rank} holds the others up: its own work takes {duration(excess)} more per step, mostly {where}; "
        f"if it kept pace the run would be {_gain(share)}. Check that rank's {suspects}."
    )
    return Verdict("straggler", text, _speedup(share), rank)


def _blame_phase(times: Sequence[RankTime]) -> Verdict:
    shares, where = shares_of(times), ""
    # Waiting for a rank shows as compute on the others, so the rank with the least of it tells the truth.
    pace = min(times, key=lambda each: each.compute / each.total)
    if shares["compute"] - pace.compute / pace.total > _STANDS_OUT:
        shares, where = shares_of([pace]), f" on rank {pace.rank}"
    causes: list[Bottleneck] = ["compute", "data", "handlers"]
    cause, *lesser = sorted(causes, key=lambda cause: -shares[cause])
    sentences = [_sentence(cause, shares[cause], f"{shares[cause]:.0%} of each step{where}")]
    for other in lesser:
        if other != "compute" and shares[other] >= _WORTH_A_MENTION:
            sentences.append(_sentence(other, shares[other], f"Another {shares[other]:.0%}"))
    return Verdict(cause, " ".join(sentences), _speedup(1 - shares[cause] if cause == "compute" else shares[cause]))


def _sentence(cause: str, share: float, subject: str) -> str:
    if cause != "compute":
        gain = f"{_WITHOUT[cause]} the run would be {_gain(share)}"
    elif share > 0.995:
        gain = "data and handlers cost next to nothing"
    else:
        gain = f"with no data wait and no handlers the run would be {_gain(1 - share)}"
    return f"{subject} {_EVIDENCE[cause]}; {gain}. {_ADVICE[cause]}"
