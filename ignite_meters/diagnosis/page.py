"""Shows a report's facts, as text that fits the terminal or as HTML."""

import html
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ignite_meters.diagnosis.console import encodable
from ignite_meters.diagnosis.parts import is_named, title_of
from ignite_meters.diagnosis.step_time import StepTime
from ignite_meters.diagnosis.units import duration, quantity
from ignite_meters.tree.formatting import render

_RANKS_SHOWN = 4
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


def lay_out(headline: str, facts: Mapping[str, Any], values: Mapping[str, Any], warmup: int) -> Page:
    findings = [each["text"] for each in facts["findings"]]
    return Page(
        headline, findings, _summary(facts, values, warmup), _account(facts) if findings else [], facts["notes"]
    )


def largest_parts(time: Mapping[str, float], most: int) -> list[str]:
    """List the parts that are worth showing, largest first."""
    least = _LEAST_SHARE_SHOWN * sum(time.values())
    return sorted((part for part, seconds in time.items() if seconds >= least), key=lambda part: -time[part])[:most]


def ranks_shown(facts: Mapping[str, Any], most: int) -> list[Mapping[str, Any]]:
    """Of many ranks, choose those at fault, and then those that wait least."""
    named = {each["rank"] for each in facts["findings"]}
    ranks = sorted(facts["ranks"], key=lambda each: (each["rank"] not in named, each["time"].get("waiting", 0.0)))
    return sorted(ranks[:most], key=lambda each: each["rank"]) if len(ranks) > 1 else []


def _summary(facts: Mapping[str, Any], values: Mapping[str, Any], warmup: int) -> list[tuple[str, str]]:
    rows, time, ranks = [], facts["time"], len(facts["ranks"])
    if facts["steps"]:
        workers, after = f" on {ranks} ranks" if ranks > 1 else "", f", after {warmup} of warm-up" if warmup else ""
        steps = f"{facts['steps']:,} step{'s' * (facts['steps'] > 1)}"
        rows.append(("Timed", f"{steps} in {duration(facts['training_seconds'])}{workers}{after}"))
        rows.append(("Step", f"{duration(values['_time/step/p50'])} median, {duration(values['_time/step/p99'])} p99"))
    if facts["steps"] and not facts["findings"] and (wall := sum(time.values())):
        parts = ", ".join(f"{time[part] / wall:.0%} {title_in(part, time)}" for part in largest_parts(time, len(time)))
        rows.append(("Time", f"{duration(wall)}: {parts}"))
    units = [unit for unit in ("samples", "tokens") if facts[f"{unit}_per_second"] is not None]
    totals = " and ".join(f"{facts[unit]:,.0f} {unit}" for unit in units if facts[unit] is not None)
    if rates := [f"{quantity(facts[f'{unit}_per_second'])} {unit}/s" for unit in units]:
        rows.append(("Throughput", f"{' and '.join(rates)} over the timed steps{totals and f'; {totals} in all'}"))
    names = values.get("_losses", ())
    if losses := [f"{name} {values[name]:.4g}".removeprefix("loss ") for name in names if name in values]:
        rows.append(("Loss", f"{', '.join(losses)}, the latest running average{'s' * (len(losses) > 1)}"))
    if "mfu" in values:
        rows.append(("MFU", f"{values['mfu']:.1%}"))
    if places := [place for place in ("host", "device") if f"memory/{place}_gib" in values]:
        rows.append(("Peak memory", ", ".join(f"{values[f'memory/{p}_gib']:.2f} GiB {p}" for p in places)))
    others = [key for key in facts["metrics"] if key not in _BUILT_IN and key.removesuffix("/nonfinite") not in names]
    rows += [(key, render(values.get(key, facts["metrics"][key]))) for key in others]
    for index, step in enumerate(facts["slow_steps"]):
        where = f" on rank {step['rank']}" if ranks > 1 else ""
        text = f"iteration {step['iteration']:,} took {duration(step['seconds'])}, mostly {step['cause']}{where}"
        rows.append(("" if index else "Slow steps", text))
    return rows


def title_in(part: str, time: Mapping[str, float]) -> str:
    return "the step" if part == "step" and not time.keys() & {"forward", "optimizer"} else title_of(part)


def _account(facts: Mapping[str, Any]) -> list[list[str]]:
    time, ranks = facts["time"], ranks_shown(facts, _RANKS_SHOWN)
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
    table.append(row("the whole run", wall))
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


def as_html(page: Page) -> str:
    findings = "".join(f"<li>{html.escape(text)}</li>" for text in page.findings)
    head = f"<p><b>{html.escape(page.headline)}</b></p>" + (f"<ol>{findings}</ol>" if findings else "")
    notes = "".join(f"<p>{html.escape(text)}</p>" for text in page.notes)
    return f"<div>{head}{_html_table(page.summary, False)}{_html_table(page.account, True)}{notes}</div>"


def _html_table(rows: Sequence[Sequence[str]], has_header: bool) -> str:
    def cell(text: str, row: int, column: int) -> str:
        tag = "th" if (row if has_header else column) == 0 else "td"
        return f'<{tag} style="text-align: {"right" if has_header and column else "left"}">{html.escape(text)}</{tag}>'

    lines = ["".join(cell(text, index, column) for column, text in enumerate(row)) for index, row in enumerate(rows)]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>" if rows else ""
