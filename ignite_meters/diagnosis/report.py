"""The report of a monitored run."""

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from ignite_meters.diagnosis.step_time import CAUSES, StepTime, rank_times, shares_of, undisturbed, without_waiting
from ignite_meters.diagnosis.stragglers import rank_work
from ignite_meters.diagnosis.units import duration, quantity
from ignite_meters.diagnosis.verdict import Bottleneck, judge
from ignite_meters.tree.formatting import render

_OUTLIER_FACTOR = 3
_RANKS_SHOWN = 8
_WIDTH = 100
_BUILT_IN = {
    *("loss", "loss/nonfinite", "samples/s", "tokens/s", "eta", "mfu", *StepTime.stats),
    *("straggler/rank", "straggler/excess", "memory/host_gib", "memory/device_gib"),
}


class Report:
    """Where a run's time went, and what to do about it. Get one from ``monitor(...).report()``.

    ``print`` it, show it in a notebook, or store ``to_dict()``.

    Attributes:
        bottleneck: ``"data"``, ``"compute"``, ``"handlers"`` or ``"straggler"``. None before any step is timed.
        straggler: The slow rank, or None.
        verdict: The finding in words.
    """

    def __init__(self, values: Mapping[str, Any], shown: Mapping[str, Any], warmup: int) -> None:
        self._values, self._shown, self._warmup = dict(values), dict(shown), warmup
        self._times = rank_times(values["_time/rows"]) if "_time/rows" in values else []
        self._work = rank_work(values["_work/rows"]) if "_work/rows" in values else {}
        self._verdict = judge(self._times, self._work)
        self.bottleneck: Bottleneck | None = self._verdict.bottleneck
        self.straggler: int | None = self._verdict.straggler
        self.verdict: str = self._verdict.text

    def to_dict(self) -> dict[str, Any]:
        """Give everything as plain values that ``json.dumps`` takes. Times are in seconds."""
        values, counted = self._values, undisturbed(self._times)
        report = {
            "bottleneck": self.bottleneck,
            "straggler": self.straggler,
            "verdict": self.verdict,
            "max_speedup": self._verdict.speedup,
            "steps": int(max((each.steps for each in self._times), default=0)),
            "training_seconds": max((each.total for each in counted), default=0.0),
            "validation_seconds": max((each.excluded for each in self._times), default=0.0),
            "shares": shares_of(counted),
            "samples_per_second": values.get("_samples"),
            "tokens_per_second": values.get("_tokens"),
            "metrics": self._shown,
            "ranks": self._ranks(),
            "slow_steps": self._slow_steps(),
            "notes": self._notes(),
        }
        ready: dict[str, Any] = _json_ready(report)
        return ready

    def _ranks(self) -> list[dict[str, Any]]:
        ranks = []
        for each in without_waiting(self._times):
            work = self._work.get(each.rank)
            per_step = {cause: getattr(each, cause) / each.steps for cause in CAUSES}
            forward = work.forward if work and work.forward else None
            ranks.append({"rank": each.rank, "step": each.total / each.steps, **per_step, "forward": forward})
        return ranks

    def _slow_steps(self) -> list[dict[str, Any]]:
        """List the slowest steps that stand out, each from the rank that shows its cause best."""
        limit = _OUTLIER_FACTOR * self._values.get("_time/step/p50", math.inf)
        steps = [
            (step, each.rank) for each in undisturbed(self._times) for step in each.slowest if step.seconds > limit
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
        notes = []
        if nonfinite := self._values.get("loss/nonfinite"):
            notes.append(f"The loss was non-finite {nonfinite:.0f} time(s); those values are not in its average.")
        if len(self._times) > 1 and not any(work.forward for work in self._work.values()):
            notes.append(
                "Ranks were compared by their data wait only. To compare their forward passes too, pass model= "
                "(compiled inside DDP, if at all)."
            )
        return notes

    def _summary(self) -> list[tuple[str, str]]:
        facts, values = self.to_dict(), self._values
        rows = []
        if facts["steps"]:
            workers = f" on {len(self._times)} ranks" if len(self._times) > 1 else ""
            after = f", after {self._warmup} of warm-up" if self._warmup else ""
            rows.append(("Timed", f"{facts['steps']:,} steps in {duration(facts['training_seconds'])}{workers}{after}"))
            median, p99 = duration(values["_time/step/p50"]), duration(values["_time/step/p99"])
            rows.append(("Step", f"{median} median, {p99} p99"))
        if facts["shares"]:
            rows.append(("Time", ", ".join(f"{share:.0%} {cause}" for cause, share in facts["shares"].items())))
        units = [unit for unit in ("samples", "tokens") if f"_{unit}" in values]
        if rates := [f"{quantity(values[f'_{unit}'])} {unit}/s" for unit in units]:
            rows.append(("Throughput", f"{' and '.join(rates)} over the whole run"))
        if "loss" in values:
            rows.append(("Loss", f"{values['loss']:.4g}, the latest running average"))
        if "mfu" in values:
            rows.append(("MFU", f"{values['mfu']:.1%}"))
        if seconds := facts["validation_seconds"]:
            share = seconds / (seconds + facts["training_seconds"])
            rows.append(("Validation", f"{duration(seconds)}, {share:.0%} of the run, left out of the figures above"))
        if places := [place for place in ("host", "device") if f"memory/{place}_gib" in values]:
            rows.append(("Peak memory", ", ".join(f"{values[f'memory/{p}_gib']:.2f} GiB {p}" for p in places)))
        rows += [(key, render(value)) for key, value in self._shown.items() if key not in _BUILT_IN]
        for index, step in enumerate(facts["slow_steps"]):
            where = f" on rank {step['rank']}" if len(self._times) > 1 else ""
            text = f"iteration {step['iteration']:,} took {duration(step['seconds'])}, mostly {step['cause']}{where}"
            rows.append(("" if index else "Slow steps", text))
        return rows

    def _rank_table(self) -> list[list[str]]:
        """Give seconds per step for each rank or, with many, for those with the most work of their own."""
        ranks = self._ranks()
        if len(ranks) < 2:
            return []
        busiest = sorted(ranks, key=lambda rank: -rank["data"] - (rank["forward"] or 0))[:_RANKS_SHOWN]
        headings = {"step": "step", "data": "data", "handlers": "handlers", "compute": "compute"}
        if any(rank["forward"] for rank in ranks):
            headings["forward"] = "of it forward"
        shown = [rank for rank in ranks if rank in busiest]
        rows = [[str(rank["rank"]), *(f"{1000 * (rank[name] or 0):,.1f} ms" for name in headings)] for rank in shown]
        return [["rank", *headings.values()], *rows]

    def __str__(self) -> str:
        ranks = (f"{rank:<6}" + "".join(f"{cell:>15}" for cell in cells) for rank, *cells in self._rank_table())
        blocks = ["\n".join(f"{name:<12} {text}" for name, text in self._summary()), "\n".join(ranks)]
        headline = f"Bottleneck: {self.bottleneck}. " if self.bottleneck else ""
        blocks += [textwrap.fill(text, _WIDTH) for text in (headline + self.verdict, *self._notes())]
        return "\n\n".join(filter(None, blocks))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        headline = f"<b>Bottleneck: {self.bottleneck}.</b> " if self.bottleneck else ""
        paragraphs = [headline + html.escape(self.verdict), *map(html.escape, self._notes())]
        tables = _html_table(self._summary(), False) + _html_table(self._rank_table(), True)
        return f"<div>{tables}{''.join(f'<p>{text}</p>' for text in paragraphs)}</div>"


def _html_table(rows: Sequence[Sequence[str]], has_header: bool) -> str:
    def cell(text: str, is_heading: bool) -> str:
        tag = "th" if is_heading else "td"
        return f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>'

    lines = [
        "".join(cell(text, index == 0 if has_header else column == 0) for column, text in enumerate(row))
        for index, row in enumerate(rows)
    ]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>" if rows else ""


def _json_ready(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _json_ready(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_ready(item) for item in value]
    if hasattr(value, "tolist"):
        return _json_ready(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
