"""What ``monitor`` names first, when a fault is planted with real sleeps in real training."""

from benchmarks.markdown import section
from benchmarks.measure import on_gloo_ranks
from benchmarks.planted import CASES, Job, may_be_hidden


def what_is_named(effort):
    rows = []
    for layout, ranks in CASES:
        arguments = (layout, ranks, effort.scaled(12))
        rows += _plant_each(*arguments) if ranks == 1 else on_gloo_ranks(ranks, _plant_each, *arguments)
    right = sum(row[-1] == "1 of 1" for row in rows)
    explanation = (
        "A step of about 65 ms with 10% noise, in which each fault costs about 50 ms more. Under FSDP2, a rank that is "
        f"slow in the forward or the backward pass may go unnamed, but no other may be named. Right in {right} of "
        f"{len(rows)}."
    )
    return section("Planted faults", explanation, ["Layout: fault", "First finding", "Right"], rows)


def _plant_each(layout, ranks, epoch_length):
    rows = []
    for case in CASES[layout, ranks]:
        job = Job({case.fault: case.rank}, layout, epoch_length=epoch_length)
        run = job.watch()
        job.run()
        findings = run.report().findings
        is_right = case.is_named_by(findings, may_be_hidden(layout, case))
        title = f"{layout}{f', {ranks} ranks' * (ranks > 1)}: {case.fault or 'nothing'}{_on(case.rank)}"
        rows.append([title, _describe(findings[0]) if findings else "0 findings", f"{is_right:d} of 1"])
    return rows


def _on(rank):
    return "" if rank is None else f" on rank {rank}"


def _describe(finding):
    name, since = f" {finding.name}" if finding.name else "", f" since {finding.since}" if finding.since else ""
    return f"{finding.cause}{name}{_on(finding.rank)}{since}, {finding.share:.0%}"
