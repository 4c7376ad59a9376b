"""Shows a report's facts, as text that fits the terminal or as HTML."""

import html
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ignite_meters.diagnosis.judging.parts import is_named, title_of
from ignite_meters.diagnosis.judging.units import UNITS, counted, duration, quantity
from ignite_meters.diagnosis.measuring.step_time import StepTime
from ignite_meters.diagnosis.showing.console import encodable
from ignite_meters.tree.formatting import render

_RANKS_SHOWN, _ATTEMPTS_SHOWN, _STALLS_SHOWN = 4, 5, 3
_WIDEST, _NARROWEST = 100, 40
_LEAST_SHARE_SHOWN = 0.005
_BUILT_IN = {
    *("total/samples", "total/tokens", "samples/s", "tokens/s", "eta", "mfu", *StepTime.stats),
    *("straggler/rank", "straggler/excess", "memory/host_gib", "memory/device_gib"),
}


class Page(NamedTuple):
    headline: str
    findings: list[str]
    summary: list[tuple[str, str]]
    account: list[list[str]]  # A table, with its headings first.
    notes: list[str]


def lay_out(facts: Mapping[str, Any]) -> Page:
    findings, is_job = [each["text"] for each in facts["findings"]], "status" in facts
    has_table = bool(facts["time"]) and bool(findings or is_job)
    headline = facts["headline"]
    if is_job:
        healthy = "Its steps until then were healthy:" if _is_stalled(facts) else "Its steps are healthy:"
        headline = f"{_status(facts)}{_lost(facts)} {headline.replace('Healthy:', healthy)}"
    summary = [*(_job_summary(facts) if is_job else []), *_summary({**facts, **facts.get("timed", {})}, has_table)]
    return Page(headline, findings, summary, _account(facts) if has_table else [], facts["notes"])


def _when(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).strftime("%Y-%m-%d %H:%M:%S")


def _is_stalled(facts: Mapping[str, Any]) -> bool:
    began = facts["attempts"][-1]["started"]
    return any(each["lasted"] is None and each["timestamp"] >= began for each in facts["stalls"])


def _status(facts: Mapping[str, Any]) -> str:
    at, ended = f"iteration {facts['iteration']:,}", facts["ended"]
    if ended is None:
        how = "is running" if facts["status"] == "running" else "has crashed or was killed"
        how += ", in a stall" * _is_stalled(facts)
        return f"The job {how}. It was last heard of at {_when(facts['last_seen'])}, after {at}."
    if facts["status"] == "crashed":
        return f"The job has crashed at {at}, with {ended}."
    return f"The job has finished at {at}{'' if ended == 'completed' else f' ({ended})'}."


def _lost(facts: Mapping[str, Any]) -> str:
    """The findings are about the steps, which may be healthy in a job that is not."""
    lost = (
        sum(facts["time"].get(part, 0.0) for part in ("downtime", "start_up", "redone", "unfinished"))
        if facts["restarts"]
        else 0
    )
    share = lost and lost / sum(facts["time"].values())
    return f" Restarts have cost {share:.0%} of its time." if share >= 0.1 else ""


def _job_summary(facts: Mapping[str, Any]) -> list[tuple[str, str]]:
    rows, units = [], [unit for unit in UNITS if facts[f"{unit}_per_second"]]
    if facts["goodput"] is not None:
        redone = f"{counted(facts['restarts'], 'restart')}, and {counted(facts['redone_steps'], 'step')} done twice"
        wall = duration(sum(facts["time"].values()))
        rows.append(("Goodput", f"{facts['goodput']:.0%} of {wall} went to steps that were kept; {redone}"))
    if rates := [f"{facts[unit]:,.0f} {unit} at {quantity(facts[f'{unit}_per_second'])}/s" for unit in units]:
        rows.append(("Whole job", " and ".join(rates)))
    attempts = list(enumerate(facts["attempts"], 1))
    for number, each in attempts[-_ATTEMPTS_SHOWN:] if len(attempts) > 1 else ():
        ended = each["ended"] or ("running" if (number, facts["status"]) == (len(attempts), "running") else "killed")
        span = "no epoch begun"
        if each["from_iteration"] is not None:
            workers = f" on {counted(each['world_size'], 'rank')}" if each["world_size"] else ""
            span = f"iterations {each['from_iteration']:,} to {each['to_iteration']:,}{workers}"
        rows.append((f"Attempt {number}", f"{_when(each['started'])}, {duration(each['seconds'])}, {span}, {ended}"))
    for each in facts["stalls"][-_STALLS_SHOWN:]:
        end = "" if each["lasted"] is None else f" It was over after {duration(each['lasted'])}."
        rows.append(("Stall", f"{_when(each['timestamp'])}, {each['text'].removeprefix('Stall: ')}{end}"))
    return rows


def largest_parts(time: Mapping[str, float], most: int) -> list[str]:
    """List the parts that are worth showing, largest first."""
    least = _LEAST_SHARE_SHOWN * sum(time.values())
    return sorted((part for part, seconds in time.items() if seconds >= least), key=lambda part: -time[part])[:most]


def ranks_shown(facts: Mapping[str, Any], most: int) -> list[Mapping[str, Any]]:
    """Of many ranks, choose those at fault, and then those that wait least."""
    named = {each["rank"] for each in facts["findings"]}
    ranks = sorted(facts["ranks"], key=lambda each: (each["rank"] not in named, each["time"].get("waiting", 0.0)))
    return sorted(ranks[:most], key=lambda each: each["rank"]) if len(ranks) > 1 else []


def _summary(facts: Mapping[str, Any], has_table: bool) -> list[tuple[str, str]]:
    rows, time, ranks, warmup, values = [], facts["time"], facts["world_size"], facts["warmup"], facts["metrics"]
    if facts["steps"]:
        workers, after = f" on {ranks} ranks" if ranks > 1 else "", f", after {warmup} of warm-up" if warmup else ""
        steps = counted(facts["steps"], "step")
        rows.append(("Timed", f"{steps} in {duration(facts['training_seconds'])}{workers}{after}"))
        rows.append(("Step", "{} median, {} p99".format(*map(duration, facts["step_seconds"].values()))))
    if facts["steps"] and not has_table and (wall := sum(time.values())):
        parts = ", ".join(f"{time[part] / wall:.0%} {title_in(part, time)}" for part in largest_parts(time, len(time)))
        rows.append(("Time", f"{duration(wall)}: {parts}"))
    units = [unit for unit in UNITS if facts[f"{unit}_per_second"] is not None]
    totals = " and ".join(f"{facts[unit]:,.0f} {unit}" for unit in units if facts[unit] and "status" not in facts)
    if rates := [f"{quantity(facts[f'{unit}_per_second'])} {unit}/s" for unit in units]:
        rows.append(("Throughput", f"{' and '.join(rates)} over the timed steps{totals and f'; {totals} in all'}"))
    names = facts["losses"]
    if losses := [f"{name} {values[name]:.4g}".removeprefix("loss ") for name in names if values.get(name) is not None]:
        rows.append(("Loss", f"{', '.join(losses)}, the latest running average{'s' * (len(losses) > 1)}"))
    if values.get("mfu") is not None:
        rows.append(("MFU", f"{values['mfu']:.1%}"))
    if places := [place for place in ("host", "device") if f"memory/{place}_gib" in values]:
        rows.append(("Peak memory", ", ".join(f"{values[f'memory/{p}_gib']:.2f} GiB {p}" for p in places)))
    others = [
        key
        for key in facts["metrics"]
        if key not in _BUILT_IN and key.removesuffix("/nonfinite") not in (*names, "loss")
    ]
    rows += [(key, "not finite" if values[key] is None else render(values[key])) for key in others]
    for index, step in enumerate(facts["slow_steps"]):
        where = f" on rank {step['rank']}" if ranks > 1 else ""
        text = f"iteration {step['iteration']:,} took {duration(step['seconds'])}, mostly {step['cause']}{where}"
        rows.append(("" if index else "Slow steps", text))
    return rows


def title_in(part: str, time: Mapping[str, object]) -> str:
    return "the step" if part == "step" and not time.keys() & {"forward", "optimizer"} else title_of(part)


def _account(facts: Mapping[str, Any]) -> list[list[str]]:
    # The ranks' own accounts are those of one attempt.
    time, ranks = facts["time"], [] if facts.get("restarts") else ranks_shown(facts, _RANKS_SHOWN)
    wall, shown = sum(time.values()), largest_parts(time, 16)

    def row(title: str, seconds: float, by_rank: Sequence[float | None] = ()) -> list[str]:
        cells = ["" if each is None else duration(each) for each in by_rank or [None] * len(ranks)]
        return [title, f"{seconds / wall:.0%}", duration(seconds), *cells]

    table = [["Where the time went", "share", "mean" if ranks else "time", *(f"rank {each['rank']}" for each in ranks)]]
    for part in shown:
        by_rank = [each["time"].get(part, None if is_named(part) else 0.0) for each in ranks]
        table.append(row(title_in(part, time), time[part], by_rank))
    if rest := sum(seconds for part, seconds in time.items() if part not in shown):
        table.append(row("all else", rest))
    table.append(row("the whole job" if "status" in facts else "the whole run", wall))
    overlapping = {kind: each for kind, each in facts["overlapping"].items() if each >= 2 * _LEAST_SHARE_SHOWN * wall}
    return table + [row(f"  of it {title_of(kind)}", seconds) for kind, seconds in overlapping.items()]


def printable(text: str) -> str:
    """Users name their keys and sections, and a name must not be able to steer the terminal."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def _for_stdout(text: str) -> str:
    return encodable(printable(text), sys.stdout)


def as_text(page: Page) -> str:
    width = max(_NARROWEST, min(_WIDEST, shutil.get_terminal_size((_WIDEST, 24)).columns))

    def fill(text: str, first: str = "") -> str:
        indents = {"initial_indent": first, "subsequent_indent": " " * min(len(first), 13)}
        return textwrap.fill(_for_stdout(text), width, break_on_hyphens=False, **indents)  # type: ignore[arg-type]

    blocks = [fill(page.headline), *(fill(text, f"{number}. ") for number, text in enumerate(page.findings, 1))]
    blocks.append("\n".join(fill(text, f"{_for_stdout(name)[: width // 2]:<12} ") for name, text in page.summary))
    if page.account:
        first = min(
            max(len(_for_stdout(row[0])) for row in page.account), max(width // 3, width - 9 * len(page.account[0]) + 9)
        )
        columns = 1 + (width - first) // 9
        lines = (
            f"{_for_stdout(title)[:first]:<{first}}"
            + "".join(f"{_for_stdout(cell):>9}" for cell in cells[: columns - 1])
            for title, *cells in page.account
        )
        blocks.append("\n".join(line.rstrip() for line in lines))
    return "\n\n".join(filter(None, [*blocks, *map(fill, page.notes)]))


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def as_html(page: Page) -> str:
    findings = "".join(f"<li>{_escaped(text)}</li>" for text in page.findings)
    head = f"<p><b>{_escaped(page.headline)}</b></p>" + (f"<ol>{findings}</ol>" if findings else "")
    notes = "".join(f"<p>{_escaped(text)}</p>" for text in page.notes)
    return f"<div>{head}{_html_table(page.summary, False)}{_html_table(page.account, True)}{notes}</div>"


def _html_table(rows: Sequence[Sequence[str]], has_header: bool) -> str:
    def cell(text: str, row: int, column: int) -> str:
        tag = "th" if (row if has_header else column) == 0 else "td"
        return f'<{tag} style="text-align: {"right" if has_header and column else "left"}">{_escaped(text)}</{tag}>'

    lines = ["".join(cell(text, index, column) for column, text in enumerate(row)) for index, row in enumerate(rows)]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>" if rows else ""
