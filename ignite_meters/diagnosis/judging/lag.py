"""Tells a rank that works longer from one that waits for it, as a function of plain numbers.

When one rank is slow in some stage, all others are slow in another: the one in which they next need it. So a longer
stage proves nothing. Two things can tell which is the cause.

- Some stages are less likely to hold a collective than others. A loader hardly ever does, and the exchange is one.
- All ranks leave a report together, so the time from there to a later step's end says who is ahead. A rank that enters
  a stage ahead of the others by as much as it then takes longer has waited in it.

The first decides unless the second contradicts it. Where neither can tell, nobody is named.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ignite_meters.states.per_rank import ByRank
from ignite_meters.states.percentiles import median
from ignite_meters.states.values import Array
from ignite_meters.timing import sections
from ignite_meters.timing.sections import AFTER_STEP, BEFORE_STEP, DATA, EXCHANGE, PAUSED, STEP, WAITING

# One round, from a step's end, with how likely each stage is to hold a collective. PAUSED also has the time between
# epochs, and WAITING the meters' own.
_LOADER, _RARELY, _OFTEN, _ALWAYS = range(4)
_ROUND = {
    AFTER_STEP: _RARELY,
    PAUSED: _LOADER,
    WAITING: _ALWAYS,
    DATA: _LOADER,
    BEFORE_STEP: _RARELY,
    **dict.fromkeys(sections.IN_STEP, _OFTEN),
    EXCHANGE: _ALWAYS,
    sections.OPTIMIZER: _RARELY,
    sections.AFTER_OPTIMIZER: _RARELY,
}
STAGES = tuple(_ROUND)
COLUMN = {stage: column for column, stage in enumerate(STAGES)}
ARRIVALS_KEPT = 3

_TIERS = np.array(list(_ROUND.values()))
_LOWER = (_TIERS[:, None] < _TIERS).astype(float)
_EQUAL = (_TIERS[:, None] == _TIERS) - np.eye(len(STAGES))
_BLAMEABLE = (_TIERS != _ALWAYS) & (np.array(STAGES) != PAUSED)
_FEWEST_ROUNDS = 5
# A rank is named when its excess is both worth having and too large to be noise.
LEAST_SHARE = 0.1
_LEAST_SECONDS = 0.001
_STANDARD_ERRORS = 4


class Work(NamedTuple):
    """The recent rounds of some ranks, one to a row. Times are the mean seconds of a round."""

    ranks: list[int]
    rounds: Array
    steps_per_round: Array
    host_fetch: Array  # What the loader takes of the host's time, of which a busy device may feel nothing.
    shortest_wait: Array  # In the exchange and in reports, of the rounds in which this rank came last.
    unrest: Array  # The standard deviation of the rest of a round.
    iteration: Array  # Of the latest arrival.
    means: Array
    deviations: Array
    arrivals: Array  # From leaving one report to the last step's end before the next. NaN where there is none yet.

    @classmethod
    def of(cls, rows: ByRank) -> "Work":
        ranks = [rank for rank, row in rows.items() if row[0] >= _FEWEST_ROUNDS]
        table = np.array([rows[rank] for rank in ranks]).reshape(len(ranks), 6 + 2 * len(STAGES) + ARRIVALS_KEPT)
        return cls(ranks, *table[:, :6].T, *np.split(table[:, 6:], [len(STAGES), 2 * len(STAGES)], axis=1))


class Lag(NamedTuple):
    """How much longer one rank works than the others, in seconds per step."""

    rank: int
    by_stage: dict[str, float]
    step: float  # The whole step's seconds.

    @property
    def seconds(self) -> float:
        return sum(self.by_stage.values())

    def in_step(self) -> dict[str, float]:
        return {stage: seconds for stage, seconds in self.by_stage.items() if stage in sections.IN_STEP}


class Standings(NamedTuple):
    """What comparing the ranks' recent rounds shows."""

    lags: Sequence[Lag] = ()  # The slowest first.
    turn_taking: float = 0.0  # Seconds per step.
    waits_for_gpu: Sequence[int] = ()  # The ranks whose loader would be hidden, if they did not wait for their device.


def compare_ranks(rows: ByRank) -> Standings:
    if len(rows) < 2 or len((work := Work.of(rows)).ranks) < 2:
        return Standings()
    is_exposed = _exposed_fetches(work) > LEAST_SHARE * work.means.sum(1)
    return Standings(_find_lags(work), _turn_taking(work), [work.ranks[row] for row in np.flatnonzero(is_exposed)])


def usual(values: Array) -> Array:
    """Give the lower quartile over the ranks, which is still a healthy one's when most of them are not."""
    return np.sort(values, axis=0)[(len(values) - 1) // 4]  # type: ignore[no-any-return]


def _exposed_fetches(work: Work) -> Array:
    """Give each rank's data wait beyond the others' that is not its loader's fault, but that of a wait for its GPU."""
    data = work.means[:, COLUMN[DATA]]
    excess = data - usual(data)
    return np.where(work.host_fetch - usual(work.host_fetch) < excess / 2, excess, 0.0).clip(0)


def _find_lags(work: Work) -> list[Lag]:
    """List the ranks that clearly hold the others up, the slowest first."""
    excess, whole = (work.means - usual(work.means)).clip(0), float(median(work.means.sum(1)))
    has_arrivals = np.ptp(work.iteration) == 0  # Ranks that run different numbers of steps are not ahead or behind.
    arrivals = [each for each in work.arrivals.T if has_arrivals and not np.isnan(each).any()]
    behind = np.where(_is_work(work, excess, arrivals), excess, 0.0)
    behind[:, COLUMN[DATA]] = (behind[:, COLUMN[DATA]] - _exposed_fetches(work)).clip(0)

    errors = work.deviations**2 / work.rounds[:, None]
    noise = np.sqrt(((errors + median(errors)) * (behind > 0)).sum(1))
    least = np.maximum(max(LEAST_SHARE * whole, _LEAST_SECONDS), _STANDARD_ERRORS * noise)
    is_slow = behind.sum(1) > least
    if len(arrivals) == ARRIVALS_KEPT and not work.means[:, COLUMN[sections.BACKWARD]].any():
        # An undivided step is as long on all ranks, even if one is slow after their exchange, except in the steps after
        # a report. But that rank is late at the end of every step.
        step, late = COLUMN[STEP], np.array([each - usual(each) for each in arrivals])
        least_late = late.min(0)
        is_late = (least_late > max(2 * LEAST_SHARE * whole, _LEAST_SECONDS)) & (least_late > 0.75 * late.max(0))
        is_steadily_slow = behind[:, step] > 2 * work.deviations[:, step].max()
        has_other_cause = is_slow & (is_steadily_slow | (behind[:, step] < behind.sum(1) / 2))
        is_late &= (least_late <= 1.1 * work.means[:, step]) & ~has_other_cause.any()
        behind[is_late, step] = np.minimum(least_late, work.means[:, step])[is_late]
        is_slow |= is_late
    lags = []
    for row in np.flatnonzero(is_slow):
        steps = work.steps_per_round[row]
        by_stage = {
            stage: float(seconds / steps) for stage, seconds in zip(STAGES, behind[row], strict=True) if seconds
        }
        lags.append(Lag(work.ranks[row], by_stage, float(whole / steps)))
    return sorted(lags, key=lambda lag: -lag.seconds)


def _is_work(work: Work, excess: Array, arrivals: Sequence[Array]) -> Array:
    """Say for each rank and stage whether its excess is work."""
    enough = excess / 2
    has_lower_rival, has_equal_rival = (_largest_surplus(excess @ tiers) >= enough for tiers in (_LOWER, _EQUAL))
    is_work = ~(has_lower_rival | has_equal_rival)
    is_work[:, COLUMN[DATA]] = True
    if arrivals:
        starts = np.array(arrivals)[:, :, None] + (work.means.cumsum(1) - work.means)
        was_ahead = starts.max(1, keepdims=True) - starts >= enough
        # A few arrivals speak for the usual round, and not for what happens only now and then.
        is_steady = excess >= 2 * work.deviations
        is_proven = is_steady & ~was_ahead.any(0)
        is_refuted = is_steady & was_ahead.all(0)
        is_refuted[:, 0] |= was_ahead[:, :, 0].any(0) & ~is_steady[:, 0]  # This lead is measured, and not worked out.
        # A clock that stands still in a collective cannot show that the ranks leave it together.
        if work.means[:, COLUMN[WAITING]].any():
            is_work = is_proven | (is_work & ~is_refuted)
        else:
            is_work |= is_proven & ~has_lower_rival
    return is_work & _BLAMEABLE  # type: ignore[no-any-return]


def _largest_surplus(seconds: Array) -> Array:
    return seconds.max(0) - seconds  # type: ignore[no-any-return]


def _turn_taking(work: Work) -> float:
    """Give the seconds per step that even the rank that waits least loses because another one is slowest each time."""
    waits = work.means[:, [COLUMN[EXCHANGE], COLUMN[WAITING]]].sum(1)
    # The slowest of n is at most √(n-1) standard deviations behind the mean. Any more is the exchange's own unrest.
    explained = median(work.unrest) * np.sqrt(len(work.ranks) - 1)
    return float(max(0.0, min(waits.min() - work.shortest_wait.min(), explained)) / work.steps_per_round.max())
