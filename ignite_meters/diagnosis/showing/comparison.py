"""Says how much faster or slower a run's steps are than another's, and in which parts."""

import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from ignite_meters.diagnosis.judging.units import UNITS, duration, quantity
from ignite_meters.diagnosis.judging.wording import Finding
from ignite_meters.diagnosis.showing import page
from ignite_meters.timing.sections import METERS, WAITING

Facts = Mapping[str, Any]

# The noise within a run is less than that between runs, which a single pair cannot show. So a change must be well
# beyond the first, and be a share both of its part and of the step.
_STANDARD_ERRORS = 5
_LEAST_OF_PART, _LEAST_OF_STEP, _LEAST_SECONDS = 0.06, 0.005, 0.0002
# For parts that come too seldom for their noise to be known.
_LEAST_OF_STEP_IF_RARE = 0.03
_LARGE = 0.1  # Of the step.
_ABSENT = {"seconds": 0.0, "error": 0.0}
_FEWEST_STEPS = 16


def _step_of(facts: Facts) -> float:
    return float(sum(each["seconds"] for each in facts["per_step"].values()))


def _is_beyond_noise(new: Mapping[str, Any], old: Mapping[str, Any], step: float) -> bool:
    errors = new["error"], old["error"]
    noise = _LEAST_OF_STEP_IF_RARE * step if None in errors else _STANDARD_ERRORS * math.hypot(*errors)
    least = max(noise, _LEAST_OF_PART * min(new["seconds"], old["seconds"]), _LEAST_OF_STEP * step, _LEAST_SECONDS)
    return bool(abs(new["seconds"] - old["seconds"]) > least)


def _change(new: float, old: float) -> str:
    return "new" if not old or new > 1000 * old else f"{new / old - 1:+.1%}" if new < 2 * old else f"x{new / old:.1f}"


class Comparison:
    """A run beside a baseline. Get one from ``report.compare(baseline)``, and ``print`` it or show it in a notebook.

    Attributes:
        ratio: This run's seconds per step over the baseline's, with validation and saves, but without warm-up and
            the handlers of the run's start and end.
        findings: The parts that have changed beyond the noise, the largest change first. Each has a report finding's
            fields. Its ``share`` is the change over the baseline's step, and negative for a part that is faster.
        text: What ``print`` shows.
    """

    def __init__(self, facts: Facts, baseline: Facts) -> None:
        for name, each in (("The run", facts), ("The baseline", baseline)):
            if not _step_of(each):
                raise ValueError(f"{name} has no timed steps to compare. Run it for more steps than the warm-up.")
        self._new, self._old = facts, baseline
        self.ratio: float = _step_of(facts) / _step_of(baseline)
        self._parts = _common_parts(facts["per_step"], baseline["per_step"])
        self._is_short = min(each.get("timed", each)["steps"] for each in (facts, baseline)) < _FEWEST_STEPS
        found = [] if self._is_short else sorted(self._changes(), key=lambda finding: -abs(finding.share))
        # The ranks' waiting changes with whatever they wait for.
        self.findings: list[Finding] = [each for each in found if each.cause != WAITING] or found

    def _changes(self) -> Iterator[Finding]:
        step = _step_of(self._old)
        for part, (new, old) in self._parts.items():
            if part != METERS and _is_beyond_noise(new, old, step):  # A finding is about the user's code.
                rank, change = self._rank_of(part), new["seconds"] - old["seconds"]
                title, more = page.title_in(part, self._parts), "more" if change > 0 else "less"
                where = "" if rank is None else f" in the mean of the ranks, and mostly on rank {rank}"
                text = (
                    f"{title[0].upper()}{title[1:]} takes {duration(abs(change))} {more} per step{where}: "
                    f"{duration(new['seconds'])} against {duration(old['seconds'])}."
                )
                cause, _, name = part.partition(":")
                yield Finding(cause, name or None, rank, None, change / step, text)

    def _rank_of(self, part: str) -> int | None:
        new, old = (
            {each["rank"]: each["time"].get(part, 0.0) / each["steps"] for each in facts["ranks"]}
            for facts in (self._new, self._old)
        )
        changes = sorted((abs(new[rank] - old[rank]), rank) for rank in new.keys() & old.keys())
        stands_out = len(changes) > 1 and changes[-1][0] > 3 * statistics.median(each for each, _ in changes[:-1])
        return changes[-1][1] if stands_out and part != WAITING else None

    def _headline(self) -> str:
        steps = f"A step takes {duration(_step_of(self._new))} against the baseline's {duration(_step_of(self._old))}"
        if self._is_short:
            return f"{steps}, but fewer than {_FEWEST_STEPS} timed steps are too few to tell a change from noise."
        is_ours = METERS in self._parts and _is_beyond_noise(*self._parts[METERS], _step_of(self._old))
        if not self.findings and is_ours:
            new, old = (duration(each["seconds"]) for each in self._parts[METERS])
            return f"{steps}. Only the meters' own time has changed beyond the noise, from {old} to {new} a step."
        if not self.findings:
            return f"{steps}. The difference ({self.ratio - 1:+.1%}) is within the noise of each part."
        factor = max(self.ratio, 1 / self.ratio)
        size = f"{factor:.1f} times" if factor >= 1.5 else f"{factor - 1:.1%}"
        return f"{steps}: this run is {size} {'slower' if self.ratio >= 1 else 'faster'}."

    def _page(self) -> page.Page:
        pairs = {part: (new["seconds"], old["seconds"]) for part, (new, old) in self._parts.items()}
        shown = page.largest_parts({part: max(pair) for part, pair in pairs.items()}, 16)
        rows = {page.title_in(part, pairs): pairs[part] for part in shown}
        table = [["Per step", "baseline", "this run", "change"]]
        for title, (new, old) in {**rows, "all of it": (_step_of(self._new), _step_of(self._old))}.items():
            table.append([title, duration(old), duration(new), _change(new, old)])
        summary = []
        for unit in UNITS:
            rates = [each.get("timed", each)[f"{unit}_per_second"] for each in (self._new, self._old)]
            summary += [(f"{unit.capitalize()}/s", " against ".join(map(quantity, rates)))] if all(rates) else []
        sizes = self._new["world_size"], self._old["world_size"]
        notes = []
        if sizes[0] != sizes[1]:
            notes.append(f"The runs have {sizes[0]} and {sizes[1]} ranks, so their steps may not be the same work.")
        for part, (new, old) in () if self._is_short else pairs.items():
            is_large = abs(new - old) > _LARGE * (step := _step_of(self._old))
            if is_large and not _is_beyond_noise(*self._parts[part], step):
                notes.append(
                    f"The time of {page.title_in(part, pairs)} varies too much within a run to call it changed."
                )
        return page.Page(self._headline(), [finding.text for finding in self.findings], summary, table, notes)

    def to_dict(self) -> dict[str, Any]:
        """Give the ratio, the findings, the headline and each part's seconds per step, as plain values."""
        parts = {part: {"run": new["seconds"], "baseline": old["seconds"]} for part, (new, old) in self._parts.items()}
        return {
            "ratio": self.ratio,
            "findings": list(map(asdict, self.findings)),
            "headline": self._headline(),
            "parts": parts,
        }

    @property
    def text(self) -> str:
        return page.as_text(self._page())

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return page.as_html(self._page())


def _common_parts(new: Facts, old: Facts) -> dict[str, tuple[Any, Any]]:
    """Pair the parts up. What only one run has split off, as by ``model=``, goes back into the step."""
    inside = [part for part in ("forward", "backward", "communication", "optimizer") if (part in new) != (part in old)]
    inside = inside if set(inside) - {"communication"} else []
    new, old = (_joined(parts, inside) for parts in (new, old))
    return {part: (new.get(part, _ABSENT), old.get(part, _ABSENT)) for part in {**old, **new}}


def _joined(parts: Facts, inside: list[str]) -> Facts:
    pieces = [parts[part] for part in ("step", *inside) if part in parts]
    step = {"seconds": sum(each["seconds"] for each in pieces), "error": sum(each["error"] or 0.0 for each in pieces)}
    return {**{part: each for part, each in parts.items() if part not in inside}, "step": step} if inside else parts
