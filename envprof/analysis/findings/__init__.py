"""Why the job is slow: one small rule per finding. A false alarm is worse than a miss."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from envprof.analysis.findings import (
    contention,
    devices,
    gc_pauses,
    input_bound,
    memory,
    python_overhead,
    recompilation,
    slowdown,
    stalls,
)
from envprof.analysis.findings.case import Case
from envprof.analysis.findings.stacks import Stacks
from envprof.analysis.inputs import Inputs
from envprof.summary.findings import Checkup, Finding
from envprof.summary.run import Process

# What a phase that has grown would otherwise be reported as, too.
_GROWN_INTO = {"data": "input-bound", "other": "python-overhead", "optimizer": "python-overhead"}


def find(process: Process, inputs: Inputs | None) -> list[Finding]:
    """Also sets `process.checkup`. `inputs` is None for a foreign trace."""
    if inputs is None:
        found = devices.find(process, idle_share=None)
    else:
        case = Case(process, inputs)
        idle_share = case.idle.share if case.idle and case.enough_for_steady_costs else None
        process.checkup = Checkup(
            enough_steps=case.enough_steps, memory_trend=memory.host_trend(case), device_idle_share=idle_share
        )
        on_host = [*recompilation.find(case), *(_in_steps(case) if case.enough_for_steady_costs else ())]
        found = [
            *devices.find(process, idle_share),
            *(map(_unsure, on_host) if case.idle_is_unknown else on_host),
        ]
        found += memory.find(case) if case.enough_steps else ()
    return ranked(replace(finding, rank=process.rank) for finding in found)


def _unsure(finding: Finding) -> Finding:
    doubt = "The device's idle time is unknown: if it was busy meanwhile, this costs nothing."
    return replace(finding, severity="info", advice=f"{finding.advice} {doubt}")


def _in_steps(case: Case) -> list[Finding]:
    stacks, slow = Stacks(case), stalls.SlowSteps(case)
    found = [*input_bound.find(case, stacks, slow), *python_overhead.find(case, stacks, slow)]
    if not case.enough_steps:
        return found
    if growing := slowdown.find(case, stacks):
        drift, phase = growing
        found = [f for f in found if f.id != _GROWN_INTO.get(phase) or _is_more_than(f, drift)]
        found.append(drift)
    found += stalls.find(case, stacks, slow)
    return [*found, *gc_pauses.find(case, stacks), *contention.find(case)]


def _is_more_than(steady: Finding, drift: Finding) -> bool:
    """Whether a steady cost in the phase that grows is a fault of its own."""
    same_line = drift.location is not None and steady.location == drift.location
    return not same_line and (steady.share or 0) > 2 * (drift.share or 0)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """By time at stake, with mere information last. Ranks that share a finding get one, the costliest."""
    kept: dict[object, Finding] = {}
    for number, finding in enumerate(sorted(findings, key=_urgency)):
        key = (finding.id, finding.severity == "info", finding.location, finding.message.partition(" ")[0])
        first = kept.setdefault(key, replace(finding, other_ranks=list(finding.other_ranks)))
        if finding.rank is not None and first.rank is not None and finding.rank != first.rank:
            first.other_ranks = sorted({*first.other_ranks, finding.rank, *finding.other_ranks})
        elif finding.message != first.message:
            kept[number] = finding
    return list(kept.values())


def _urgency(finding: Finding) -> tuple[bool, bool, float]:
    informs = finding.severity == "info"
    return informs, informs and finding.id == "cpu-contention", -(finding.share or 0)
