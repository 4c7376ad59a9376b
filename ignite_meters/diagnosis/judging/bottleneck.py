"""The coarse verdict: whether data, compute, handlers or one rank bound the steps."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ignite_meters.diagnosis.judging.evidence import Evidence
from ignite_meters.diagnosis.judging.rank_time import RankTime, shares_of, undisturbed
from ignite_meters.diagnosis.judging.units import gain, speedup
from ignite_meters.timing.sections import AFTER_STEP, BEFORE_STEP

Bottleneck = Literal["data", "compute", "handlers", "straggler"]

_WORTH_A_MENTION = 0.15
_STANDS_OUT = 0.1

_EVIDENCE = {"data": "waits for data", "compute": "is the step's own work", "handlers": "goes to event handlers"}
_WITHOUT = {"data": "without that wait", "handlers": "without them"}


class Verdict(NamedTuple):
    """``speedup`` is how many times faster the steps would be without the bottleneck, or for compute, all else."""

    bottleneck: Bottleneck | None
    text: str
    speedup: float | None = None
    straggler: int | None = None


def judge(evidence: Evidence) -> Verdict:
    times = [each for each in evidence.times if each.data + each.compute + each.handlers > 0]
    if not times:
        return Verdict(None, "No step has been timed yet. Run the trainer for more steps than the warm-up.")
    if not evidence.lags:
        return _by_shares([each for each in undisturbed(times) if each.rank not in evidence.waits_for_gpu] or times)
    lag = evidence.lags[0]
    is_handler = max(lag.by_stage, key=lag.by_stage.__getitem__) in (AFTER_STEP, BEFORE_STEP)
    text = _by_shares(times).text if is_handler else ""
    return Verdict("handlers" if is_handler else "straggler", text, speedup(lag.seconds / lag.step), lag.rank)


def _by_shares(times: Sequence[RankTime]) -> Verdict:
    shares, where = shares_of(times), ""
    # Waiting for a rank shows as compute on the others, so the rank with the least of it tells the truth.
    pace = min(times, key=lambda each: shares_of([each])["compute"])
    if shares["compute"] - shares_of([pace])["compute"] > _STANDS_OUT:
        shares, where = shares_of([pace]), f" on rank {pace.rank}"
    causes: list[Bottleneck] = ["compute", "data", "handlers"]
    cause, *lesser = sorted(causes, key=lambda cause: -shares[cause])
    sentences = [_sentence(cause, shares[cause], f"{shares[cause]:.0%} of each step{where}")]
    for other in lesser:
        if other != "compute" and shares[other] >= _WORTH_A_MENTION:
            sentences.append(_sentence(other, shares[other], f"Another {shares[other]:.0%}"))
    return Verdict(cause, " ".join(sentences), speedup(1 - shares[cause] if cause == "compute" else shares[cause]))


def _sentence(cause: str, share: float, subject: str) -> str:
    without = "" if cause == "compute" else f"; {_WITHOUT[cause]} the run would be {gain(share)}"
    return f"{subject} {_EVIDENCE[cause]}{without}."
