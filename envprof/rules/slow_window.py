"""`slow-window`: what `capture_slow` caught, on the rank where it is least the wait for another."""

from __future__ import annotations

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding
from envprof.summary.live import Comparison, OperatorChange
from envprof.summary.run import Process

_NAMED = 2
_COLLECTIVES = ("gloo:", "nccl:", "mpi:", "record_param_comms")


@rule("slow-window", needs={"ranks"})
def find(evidence: Evidence) -> list[Finding]:
    caught = [
        (process, found)
        for process in evidence.processes
        for found in (process.live.comparisons if process.live else ())
        if found.cause == "capture_slow" and found.step_us > found.healthy_step_us > 0 and _grown(found)
    ]
    if not caught:
        return []
    process, found = max(caught, key=lambda pair: _own_growth_us(pair[1]))
    listed = ", ".join(f"{change.name[:48]} +{units.duration(change.change_us)}" for change in _grown(found))
    message = (
        f"Steps {units.spans(found.steps)} took {found.step_us / found.healthy_step_us:.1f}x as long as "
        f"steps {units.spans(found.healthy_steps)}: {listed}"
    )
    figures = [Figure("healthy step", found.healthy_step_us, "us"), Figure("slow step", found.step_us, "us")]
    advice = f"capture_slow recorded them as window {found.window}; the report lists the changed operators."
    return [
        Finding(
            id="slow-window",
            severity="warning" if found.step_us >= _factor(process) * found.healthy_step_us else "info",
            message=message,
            advice=advice,
            rank=process.rank,
            evidence=figures,
            steps=found.steps,
        )
    ]


def _factor(process: Process) -> float:
    factor = (process.options or {}).get("capture_slow")
    return factor if isinstance(factor, int | float) else 1


def _grown(found: Comparison) -> list[OperatorChange]:
    least_us = (found.step_us - found.healthy_step_us) / 10
    return [change for change in found.operators if change.change_us > least_us][:_NAMED]


def _own_growth_us(found: Comparison) -> float:
    waiting_us = sum(change.change_us for change in found.operators if change.name.startswith(_COLLECTIVES))
    return found.step_us - found.healthy_step_us - waiting_us
