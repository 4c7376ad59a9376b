"""The report of a monitored run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from ignite_meters.diagnosis import page
from ignite_meters.diagnosis.advice import what_next
from ignite_meters.diagnosis.bottleneck import Bottleneck, judge
from ignite_meters.diagnosis.evidence import gather_evidence
from ignite_meters.diagnosis.findings import find_faults
from ignite_meters.diagnosis.parts import TITLES
from ignite_meters.diagnosis.settings import Settings
from ignite_meters.diagnosis.step_time import CAUSES, shares_of, undisturbed, without_waiting
from ignite_meters.diagnosis.wording import Finding, describe

_OUTLIER_FACTOR = 3
_FEWEST_STEPS = 5


class Local(NamedTuple):
    """What this rank knows beyond the latest published values."""

    parts: Mapping[str, float]  # Its account up to now.
    settings: Settings
    warmup: int
    iteration: int
    ended: str | None  # How the run ended, if it has.
    faults: Sequence[str]  # Why parts of the monitor are off.


class Report:
    """Where a run's time went, and what to do about it. Get one from ``monitor(...).report()``.

    ``print`` it, show it in a notebook, or store ``to_dict()``.

    Attributes:
        findings: What is worth acting on, costliest first, and empty for a healthy run. Each has a ``cause``, a
            ``name``, a ``rank``, ``since``, a ``share`` and a ``text``.
        bottleneck: What bounds the steps: ``"data"``, ``"compute"``, ``"handlers"`` or ``"straggler"``. None before
            any step is timed.
        straggler: The slow rank, or None.
        verdict: The first finding and the bottleneck, in words.
    """

    def __init__(self, values: Mapping[str, Any], shown: Mapping[str, Any], local: Local) -> None:
        self._values, self._shown, self._local = dict(values), dict(shown), local
        evidence = self._evidence = gather_evidence(values, local.parts)
        parts = (
            {**evidence.mean_parts, "start_up": local.parts.get("start_up", 0.0)} if evidence.accounts else local.parts
        )
        self._time = {part: parts[part] for part in {**TITLES, **parts} if parts.get(part)}
        wall, self._verdict = sum(self._time.values()), judge(evidence)
        self.findings: list[Finding] = [
            describe(each, evidence, local.settings, wall) for each in find_faults(evidence)
        ]
        self.bottleneck: Bottleneck | None = self._verdict.bottleneck
        self.straggler: int | None = self._verdict.straggler
        self.verdict: str = " ".join(filter(None, [*(each.text for each in self.findings[:1]), self._verdict.text]))

    def to_dict(self) -> dict[str, Any]:
        """Give everything as plain values that ``json.dumps`` takes. Times are in seconds."""
        evidence, counted = self._evidence, undisturbed(self._evidence.times)
        training = max((each.total for each in counted), default=0.0)
        report = {
            "findings": [asdict(finding) for finding in self.findings],
            "bottleneck": self.bottleneck,
            "straggler": self.straggler,
            "verdict": self.verdict,
            "max_speedup": self._verdict.speedup,
            "ended": self._local.ended,
            "time": self._time,
            "overlapping": dict(evidence.overlapping),
            "steps": int(evidence.steps),
            "training_seconds": training,
            "validation_seconds": max((each.parts["validation"] for each in evidence.accounts), default=0.0),
            "shares": shares_of(counted),
            **{unit: self._values.get(f"_all_{unit}") for unit in ("samples", "tokens")},
            **{f"{unit}_per_second": self._rate(unit, training) for unit in ("samples", "tokens")},
            "metrics": self._shown,
            "ranks": self._ranks(),
            "slow_steps": self._slow_steps(),
            "notes": self._notes(),
        }
        ready: dict[str, Any] = _json_ready(report)
        return ready

    def _rate(self, unit: str, training: float) -> float | None:
        """A rate's own time ends with the last step, and leaves out the handlers after it."""
        rate, count = self._values.get(f"_{unit}/rate"), self._values.get(f"_{unit}/count")
        return min(rate, count / training) if rate and count and training else rate

    def _ranks(self) -> list[dict[str, Any]]:
        ranks = []
        for each, account in zip(without_waiting(self._evidence.times), self._evidence.accounts, strict=True):
            per_step = {cause: getattr(each, cause) / each.steps for cause in CAUSES}
            time = {part: seconds for part, seconds in account.parts.items() if seconds}
            if (others := account.wall - sum(time.values())) > 1e-9 * account.wall:
                time["other handlers and sections"] = others
            forward = account.parts["forward"] / each.steps or None
            ranks.append(
                {"rank": each.rank, "step": each.total / each.steps, **per_step, "forward": forward, "time": time}
            )
        return ranks

    def _slow_steps(self) -> list[dict[str, Any]]:
        """List the slowest steps that stand out, each from the rank that shows its cause best."""
        evidence, limit = self._evidence, _OUTLIER_FACTOR * self._values.get("_time/step/p50", math.inf)
        if (accumulation := self._local.settings.accumulation) > 1 and evidence.steps:
            # A step with the optimizer's update, and all that goes with it, is meant to be longer than the median.
            mean = max(each.total / each.steps for each in evidence.times)
            limit += 1.5 * accumulation * max(0.0, mean - limit / _OUTLIER_FACTOR)
        steps = [
            (step, each.rank) for each in undisturbed(evidence.times) for step in each.slowest if step.seconds > limit
        ]
        found: dict[int, dict[str, Any]] = {}
        # The other ranks see a stall as compute, in the same iteration or, after a handler, in the next.
        for step, rank in sorted(steps, key=lambda pair: (CAUSES[int(pair[0].cause)] == "compute", -pair[0].seconds)):
            iteration, cause = int(step.iteration), CAUSES[int(step.cause)]
            before = found.get(iteration - 1, {})
            if not (cause == "compute" and before.get("cause") == "handlers" and before["rank"] != rank):
                facts = {"iteration": iteration, "seconds": step.seconds, "cause": cause, "rank": rank}
                found.setdefault(iteration, facts)
        return sorted(found.values(), key=lambda step: -step["seconds"])[:3]

    def _notes(self) -> list[str]:
        evidence, local, notes = self._evidence, self._local, list(self._local.faults)
        for name in self._values.get("_losses", ()):
            if nonfinite := self._values.get(f"{name}/nonfinite"):
                notes.append(f"The {name} was non-finite {nonfinite:.0f} time(s); those values are not in its average.")
        if not evidence.accounts:
            return notes
        covered = int(max(each.iteration for each in evidence.accounts))
        if local.ended not in (None, "completed"):
            covers = (
                f" The ranks last met at iteration {covered:,}, where all but the time ends."
                if 0 < covered < local.iteration and len(evidence.accounts) > 1
                else ""
            )
            notes.append(f"The run ended at iteration {local.iteration:,}: {local.ended}.{covers}")
        for rank in evidence.waits_for_gpu[:1]:
            notes.append(
                f"Rank {rank}'s loader is no slower than the others', but its GPU stands idle meanwhile. Something "
                "there waits for the GPU in each step, such as loss.item()."
            )
        if not evidence.mean_parts["forward"]:
            unseen = (
                "Ranks were compared by their handlers and data wait only"
                if len(evidence.accounts) > 1
                else "The step was not looked into"
            )
            if local.settings.has_model:
                notes.append(
                    f"{unseen}, since the model's hooks were never called. Pass the module that the step calls, "
                    "from outside compiled code."
                )
            else:
                notes.append(f"{unseen}. For that, pass model= and optimizer= to monitor.")
        return notes

    def _headline(self) -> str:
        if self.bottleneck is None:
            return self.verdict
        if self.findings:
            return f"{len(self.findings)} finding{'s' * (len(self.findings) > 1)}. Bottleneck: {self.bottleneck}."
        if self._evidence.steps < _FEWEST_STEPS:
            return f"Too few steps were timed to judge. Bottleneck: {self.bottleneck}."
        if self._local.faults and not self._evidence.mean_parts["forward"] and self._local.settings.has_model:
            return f"Nothing was found, but the step could not be looked into. Bottleneck: {self.bottleneck}."
        healthy = f"Healthy: nothing that was measured is worth acting on. Bottleneck: {self.bottleneck}."
        return f"{healthy} {what_next(self._evidence, self._local.settings)}".strip()

    def _page(self) -> page.Page:
        return page.lay_out(self._headline(), self.to_dict(), self._values, self._local.warmup)

    def __str__(self) -> str:
        return page.as_text(self._page())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return page.as_html(self._page())


def _json_ready(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _json_ready(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_ready(item) for item in value]
    if hasattr(value, "tolist"):
        return _json_ready(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
