"""All that is known of a run, as plain data, with each rank's waiting taken out of the parts that it hid in."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ignite_meters.diagnosis.judging.lag import Lag, Standings, usual
from ignite_meters.diagnosis.judging.parts import COMPUTE, OVERLAPPING, TITLES, Spent, is_named
from ignite_meters.diagnosis.judging.rank_account import RankAccount
from ignite_meters.diagnosis.judging.rank_time import RankTime, rank_times
from ignite_meters.timing.sections import METERS, SECTION, WAITING

_HIDE_WAITING = (*COMPUTE, "communication")
_UNTIMED = ("start_up", "warm_up")


class Evidence(NamedTuple):
    times: list[RankTime]
    accounts: list[RankAccount]
    mean_parts: dict[str, float]  # Over the ranks. Unlike an account, it has every handler and section.
    overlapping: dict[str, float]  # Also means over the ranks.
    once: dict[str, float]  # As much of those parts as came before the first epoch or after the last.
    sums: Mapping[str, float]
    lags: Sequence[Lag]  # These three are the `Standings`.
    turn_taking: float
    waits_for_gpu: Sequence[int]

    @property
    def steps(self) -> float:
        return max((each.steps for each in self.accounts), default=0.0)

    @property
    def wall(self) -> float:
        return sum(self.mean_parts.values())

    @property
    def steady_seconds(self) -> float:
        """The time that would grow with a longer run. A short trial must not hide its faults behind its warm-up."""
        return self.wall - sum(self.mean_parts.get(part, 0.0) for part in _UNTIMED)

    def added_by(self, kind: str, part: str) -> float:
        """Give a rank's mean seconds of garbage collection, or of compiling, in one part."""
        return self.sums.get(f"{kind} in {part}", 0.0) / len(self.accounts)

    def comes_once(self, part: str) -> bool:
        """Say whether a part is mostly that of the run's start or end."""
        return self.once.get(part, 0.0) > self.mean_parts.get(part, 0.0) / 2

    def usual(self, part: str) -> float:
        """Give a part's seconds on a rank that is not at fault."""
        return float(usual(np.array([each.parts.get(part, 0.0) for each in self.accounts])))


def gather_evidence(values: Mapping[str, Any], own: Spent) -> Evidence:
    """Read the hidden values of a monitor's latest report. ``own`` is this rank's account up to now."""
    times, sums = rank_times(values.get("_time/rows", {})), values.get("_time/sums", {})
    named = [part for part in sums if is_named(part)]
    accounts = [RankAccount.of(each, named) for each in times]
    # What this rank has done since, such as its COMPLETED handlers, only it knows.
    sent = values.get("_time/own", Spent())
    since, once_since = _beyond(own.parts, sent.parts), _beyond(own.once, sent.once)
    # The rows were made on the way into that report, where all then waited for the last to come.
    last = max((each.wall - each.parts["start_up"] for each in accounts), default=0.0)
    own_wait = last - sum(sent.parts.values()) + sent.parts.get("start_up", 0.0)
    since[WAITING] = max(0.0, since.get(WAITING, 0.0) - own_wait) if len(accounts) > 1 else 0.0
    accounts = [_with(each, {WAITING: last - (each.wall - each.parts["start_up"])}) for each in accounts]

    standings: Standings = values.get("_work/standings", Standings())
    if len(accounts) > 1:
        _move_waiting(accounts, standings.lags, standings.turn_taking)
    mean_parts = {part: sum(each.parts[part] for each in accounts) / len(accounts) for part in TITLES if accounts}
    mean_parts.update({part: sums[part] / len(accounts) for part in named})
    for part, seconds in since.items() if accounts else ():
        mean_parts[part] = mean_parts.get(part, 0.0) + seconds
    # The others may not have done the same, so these seconds make no rank stand out.
    accounts = [_with(each, since) for each in accounts]
    once = {part: sums.get(f"once in {part}", 0.0) / len(accounts) + once_since.get(part, 0.0) for part in mean_parts}
    once = _with_waiting(once, accounts, mean_parts) if accounts else {}
    return Evidence(times, accounts, mean_parts, _mean_overlapping(accounts, sums), once, sums, *standings)


def _with_waiting(
    once: dict[str, float], accounts: Sequence[RankAccount], means: Mapping[str, float]
) -> dict[str, float]:
    """The ranks wait for one's handler of the run's start in their first step, which is usually warm-up."""
    handlers = [part for part in once if is_named(part) and once[part] > means[part] / 2]
    waited = sum(max(0.0, *(each.parts.get(part, 0.0) - means[part] for each in accounts)) for part in handlers)
    in_warm_up = min(waited, means["warm_up"] - min(each.parts["warm_up"] for each in accounts))
    once = {**once, "warm_up": in_warm_up, WAITING: once[WAITING] + waited - in_warm_up}
    return {part: min(seconds, means[part]) for part, seconds in once.items()}


def _beyond(now: Mapping[str, float], before: Mapping[str, float]) -> dict[str, float]:
    return {part: max(0.0, seconds - before.get(part, 0.0)) for part, seconds in now.items()}


def _mean_overlapping(accounts: Sequence[RankAccount], sums: Mapping[str, float]) -> dict[str, float]:
    seconds = {kind: sums.get(kind, 0.0) / max(1, len(accounts)) for kind in OVERLAPPING}
    waits = [each.overlapping["cpu_contention"] for each in accounts]
    return {**seconds, "cpu_contention": statistics.fmean(waits or [0.0])}


def _with(account: RankAccount, more: Mapping[str, float]) -> RankAccount:
    names = (*account.parts, *filter(more.get, more))
    parts = {part: account.parts.get(part, 0.0) + more.get(part, 0.0) for part in names}
    return account._replace(parts=parts, wall=account.wall + sum(more.values()))


def _move_waiting(accounts: Sequence[RankAccount], lags: Sequence[Lag], turns: float) -> None:
    """A rank's step has waited for as long as another rank has done more work, and as far as it took longer."""
    # The rank that came last to a report waited for nobody, so that much of every report is the meters' own.
    exchange = min(each.shortest_meeting for each in accounts)
    slow_in_step = {lag.rank: sum(lag.in_step().values()) for lag in lags}
    work = [
        each.wall
        - sum(each.parts[part] for part in (*_HIDE_WAITING, *_UNTIMED, WAITING))
        - sum(seconds for part, seconds in each.parts.items() if part.startswith(SECTION))  # It may be a wait itself.
        + slow_in_step.get(each.rank, 0.0) * each.steps
        for each in accounts
    ]
    table = np.array([[each.parts[part] for part in _HIDE_WAITING] for each in accounts])
    most_work, usual_seconds, least_exchange = max(work), usual(table), table[:, -1].min()
    for account, own_work, seconds in zip(accounts, work, table, strict=True):
        parts = account.parts
        _move(parts, WAITING, METERS, exchange * account.meetings)
        _move(parts, "communication", WAITING, seconds[-1] - max(0.0, least_exchange - turns * account.steps))
        longer = (seconds - usual_seconds).clip(0)[:-1]
        if (unexplained := most_work - own_work - parts[WAITING]) > 0 and longer.any():
            for part, waited in zip(COMPUTE, longer * min(1.0, unexplained / longer.sum()), strict=True):
                _move(parts, part, WAITING, waited)


def _move(parts: dict[str, float], source: str, target: str, seconds: float) -> None:
    seconds = min(float(seconds), parts[source])
    parts[source], parts[target] = parts[source] - seconds, parts[target] + seconds
