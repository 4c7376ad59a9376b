"""Decides what is worth acting on, as a function of the evidence. ``wording.py`` puts it into words."""

import statistics
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ignite_meters.diagnosis.judging.evidence import Evidence
from ignite_meters.diagnosis.judging.lag import LEAST_SHARE, Lag
from ignite_meters.diagnosis.judging.memory_growth import PLACES, Growth
from ignite_meters.diagnosis.judging.parts import COMPUTE, OVERLAPPING, is_named, part_of
from ignite_meters.diagnosis.judging.rank_account import RankAccount
from ignite_meters.diagnosis.judging.trend import Trend
from ignite_meters.timing import sections
from ignite_meters.timing.sections import CHECKPOINT, HANDLER, SECTION, VALIDATION, WAITING

# Healthy ranks lose about a tenth to each other, through the exchange itself and through the noise in their steps.
_LEAST_SHARE_BETWEEN_RANKS = 0.15
_LEAST_SHARE_OF_SEVERAL = 0.15  # It takes several changes to gain it.
# Below this, a share only says that the step is tiny.
_LEAST_SECONDS_PER_STEP = 0.0002
_MOST_BACKWARD_PER_FORWARD = 4
_MOST_RANKS_NAMED = 3
SMALL_HANDLERS = "handler"  # Unlike one handler's part, it has no name.
_MAY_COLLECT = (HANDLER, SECTION, CHECKPOINT, VALIDATION)


class Fault(NamedTuple):
    """``part`` is one of the account's, what overlaps them, ``SMALL_HANDLERS``, "imbalance" or "memory_growth"."""

    part: str
    seconds: float  # The most that there is to gain.
    rank: int | None = None
    lag: Lag | None = None  # If that rank is slow in every step.
    trend: Trend | None = None
    growth: tuple[str, Growth] | None = None
    is_unclear: bool = False  # Whether it is on some ranks only, which may be the ones that wait.


def find_faults(evidence: Evidence) -> list[Fault]:
    if evidence.steady_seconds <= 0:
        return []
    overlapping = list(_overlapping(evidence))
    slow_ranks = [fault for lag in evidence.lags[:_MOST_RANKS_NAMED] for fault in _of_slow_rank(evidence, lag)]
    # A rank that collects garbage or compiles is slow in whichever part that falls in.
    slow_ranks = [
        fault
        for fault in slow_ranks
        if not any(each.rank == fault.rank and each.seconds > fault.seconds / 2 for each in overlapping)
    ]
    faults = [*overlapping, *slow_ranks, *_of_parts(evidence, slow_ranks), *_of_compute(evidence, slow_ranks)]
    faults += [] if slow_ranks else _of_small_handlers(evidence)
    faults = [*_with_trend(evidence, faults), *_of_memory(evidence)]
    return sorted(faults, key=lambda fault: -fault.seconds)


def _matters(evidence: Evidence, seconds: float, share: float = LEAST_SHARE) -> bool:
    return seconds >= max(share * evidence.steady_seconds, _LEAST_SECONDS_PER_STEP * evidence.steps) * 0.999


def _standing_out(by_rank: dict[int, float]) -> int | None:
    """Give the rank with the most, if it has at least twice what a usual other rank has."""
    rank = max(by_rank, key=by_rank.__getitem__)
    others = [seconds for other, seconds in by_rank.items() if other != rank]
    return rank if others and by_rank[rank] > 2 * statistics.median(others) else None


def _overlapping(evidence: Evidence) -> Iterator[Fault]:
    for kind in OVERLAPPING:
        by_rank = {each.rank: each.overlapping[kind] for each in evidence.accounts}
        if _matters(evidence, seconds := min(max(by_rank.values()), evidence.steady_seconds)):
            yield Fault(kind, seconds, _standing_out(by_rank))


def _own(evidence: Evidence, part: str, seconds: float) -> float:
    """Take out of a part what overlaps it, which has a finding of its own."""
    seconds -= evidence.added_by("gc", part) + evidence.added_by("compile", part)
    return max(0.0, seconds * (1 - evidence.overlapping["cpu_contention"] / evidence.steady_seconds))


def _of_slow_rank(evidence: Evidence, lag: Lag) -> Iterator[Fault]:
    account = next((each for each in evidence.accounts if each.rank == lag.rank), None)
    if account is None:
        return
    by_part, in_step = Counter[str](), lag.in_step()
    section = _most_beyond_the_others(evidence, account, (SECTION,))
    is_section = section is not None and section[1] / account.steps > sum(in_step.values()) / 2
    for stage, seconds in lag.by_stage.items():
        part = part_of((stage, ""))
        if stage in in_step and section is not None and is_section:
            part = section[0]
        elif stage in (sections.AFTER_STEP, sections.BEFORE_STEP):
            handler = _most_beyond_the_others(evidence, account, _MAY_COLLECT)
            part = handler[0] if handler else f"{HANDLER}(unknown)"
        by_part[part] += seconds  # type: ignore[assignment]
    computing = sum(by_part[part] for part in COMPUTE)
    if min(by_part["forward"], by_part["backward"]) > computing / 6:  # Its whole device is slow, which is one fault.
        slowest = max(COMPUTE, key=by_part.__getitem__)
        by_part = Counter({**by_part, **dict.fromkeys(COMPUTE, 0), slowest: computing})
    for place, (part, seconds) in enumerate(by_part.most_common()):
        if place == 0 or seconds >= LEAST_SHARE * lag.step:
            yield Fault(part, min(seconds * account.steps, evidence.steady_seconds), lag.rank, lag)


def _most_beyond_the_others(evidence: Evidence, own: RankAccount, kinds: tuple[str, ...]) -> tuple[str, float] | None:
    beyond = {part: seconds - evidence.usual(part) for part, seconds in own.parts.items() if part.startswith(kinds)}
    return max(((part, more) for part, more in beyond.items() if more > 0), key=lambda pair: pair[1], default=None)


def _of_parts(evidence: Evidence, slow_ranks: list[Fault]) -> Iterator[Fault]:
    """Judge the parts outside the model by their size, on all ranks alike or on one."""
    on_one_rank = []
    for part in ("data", "loader_start", CHECKPOINT, VALIDATION, *filter(is_named, evidence.mean_parts)):
        by_rank = {each.rank: _own(evidence, part, _seconds_of(each, part)) for each in evidence.accounts}
        if part in ("data", "loader_start"):
            by_rank = {rank: each for rank, each in by_rank.items() if rank not in evidence.waits_for_gpu} or {0: 0.0}
        rank = _standing_out(by_rank)
        if any(fault.part == part for fault in slow_ranks):
            rank, by_rank = None, {0: min(by_rank.values())}
        if rank is None and _matters(evidence, seconds := statistics.median(by_rank.values())):
            yield Fault(part, seconds)
        elif rank is not None and _matters(evidence, by_rank[rank]):
            on_one_rank.append(Fault(part, by_rank[rank], rank))
    # With a collective in it, a handler is long on the rank that waits for what another rank does elsewhere.
    for fault in on_one_rank:
        rivals = [each for each in (*slow_ranks, *on_one_rank) if each.rank != fault.rank]
        rivals = [each for each in rivals if each.seconds > fault.seconds / 2]
        if any(each.lag for each in rivals):
            continue
        # A section in the step that was at fault would have made its rank lag.
        if _cannot_be_waiting(evidence, fault) or not (rivals or fault.part.startswith(SECTION)):
            yield fault
        elif not any(_cannot_be_waiting(evidence, each) for each in rivals):
            yield fault._replace(rank=None, is_unclear=True)


def _of_small_handlers(evidence: Evidence) -> Iterator[Fault]:
    """Handlers of which none matters by itself may do so together."""
    seconds = sum(
        _own(evidence, part, mean)
        for part, mean in evidence.mean_parts.items()
        if part.startswith(HANDLER)
        and not _matters(evidence, max(mean, *(each.parts.get(part, 0.0) for each in evidence.accounts)))
    )
    if _matters(evidence, seconds, _LEAST_SHARE_OF_SEVERAL):
        yield Fault(SMALL_HANDLERS, seconds)


def _cannot_be_waiting(evidence: Evidence, fault: Fault) -> bool:
    if fault.part == VALIDATION:
        return not any(each.parts[VALIDATION] for each in evidence.accounts if each.rank != fault.rank)
    return fault.rank == 0 if fault.part == CHECKPOINT else not is_named(fault.part)  # Rank 0 writes the file.


def _seconds_of(account: RankAccount, part: str) -> float:
    """A loader's start includes one usual fetch, which is data wait like any other."""
    fetches = max(1.0, account.steps - account.loader_starts)
    first_fetches = min(account.parts["loader_start"], account.parts["data"] / fetches * account.loader_starts)
    return account.parts.get(part, 0.0) + {"data": first_fetches, "loader_start": -first_fetches}.get(part, 0.0)


def _perhaps_waiting(evidence: Evidence) -> float:
    """Give what even the luckiest rank may have waited unseen, if ranks were held up outside the step by turns."""
    parts = ("data", "loader_start", CHECKPOINT, *(part for part in evidence.mean_parts if part.startswith(HANDLER)))
    longest = {part: max(each.parts.get(part, 0.0) for each in evidence.accounts) for part in parts}
    unseen = (
        sum(longest[part] - each.parts.get(part, 0.0) for part in parts) - each.parts[WAITING]
        for each in evidence.accounts
    )
    return max(0.0, min(unseen))


def _of_compute(evidence: Evidence, slow_ranks: list[Fault]) -> Iterator[Fault]:
    """Judge the step by its proportions, since it is meant to take most of the time."""
    forward, backward, optimizer, rest = (_own(evidence, part, evidence.usual(part)) for part in COMPUTE)
    turns = evidence.turn_taking * evidence.steps
    exchange = evidence.usual("communication") - _perhaps_waiting(evidence)
    candidates = {"optimizer": optimizer, "step": rest - _perhaps_waiting(evidence) if forward and backward else 0.0}
    if forward and backward:
        candidates.update(forward=forward - backward, backward=backward - _MOST_BACKWARD_PER_FORWARD * forward)
    yield from (Fault(part, seconds) for part, seconds in candidates.items() if _matters(evidence, seconds))
    for part, seconds in {"communication": exchange, "imbalance": turns}.items():
        if _matters(evidence, seconds, _LEAST_SHARE_BETWEEN_RANKS) and not (part == "imbalance" and slow_ranks):
            yield Fault(part, seconds)


def _with_trend(evidence: Evidence, faults: list[Fault]) -> list[Fault]:
    """Date the faults that have grown, and add a part that has grown without being out of proportion."""
    trends = {each.rank: each.trend for each in evidence.accounts if each.trend is not None}
    if any(fault.lag and fault.rank in trends for fault in faults):
        # The other ranks' steps have grown by their waiting for this one.
        return [_dated(fault, trends[fault.rank]) if fault.lag and fault.rank in trends else fault for fault in faults]
    growing = [trend for trend in trends.values() if trend.part not in (WAITING, "engine")]
    if not growing:
        return faults
    # Where the ranks differ, those whose step has grown may be waiting for the one whose loader or handler has.
    counts = Counter(trend.part for trend in growing)
    part = max(counts, key=lambda part: (part not in (*COMPUTE, "communication"), counts[part]))
    trend = next(trend for trend in growing if trend.part == part)
    causes = [kind for kind in ("gc", "compile") if evidence.added_by(kind, part) > trend.lost / 2]
    causes += ["cpu_contention"] if evidence.overlapping["cpu_contention"] > trend.lost / 2 else []
    causes += ["imbalance"] if part == "communication" and any(each.part == "imbalance" for each in faults) else []
    part = next(iter(causes), part)
    if not any(fault.part == part for fault in faults):
        faults = [*faults, Fault(part, 0.0)]
    return [_dated(fault, trend) if fault.part == part else fault for fault in faults]


def _dated(fault: Fault, trend: Trend) -> Fault:
    return fault._replace(trend=trend, seconds=max(fault.seconds, trend.lost))


def _of_memory(evidence: Evidence) -> Iterator[Fault]:
    for column, place in enumerate(PLACES):
        growths = {each.rank: growth for each in evidence.accounts if (growth := each.growths[column])}
        if growths:
            fastest = max(growths, key=lambda rank: growths[rank].bytes_per_step)
            is_alone = len(growths) == 1 and len(evidence.accounts) > 1
            yield Fault("memory_growth", 0.0, fastest if is_alone else None, growth=(place, growths[fastest]))
