"""What only the ranks together can tell, and what each process puts in its summary for that."""

from __future__ import annotations

from envprof.analysis import findings
from envprof.analysis.inputs import Inputs
from envprof.analysis.ranks import changes, echoes, hang, pace, straggler
from envprof.summary.live import Live
from envprof.summary.run import Process, Summary


def add(process: Process, inputs: Inputs) -> None:
    live = Live(
        pace=pace.of_process(process, inputs),
        hang=hang.of_process(process, inputs),
        comparisons=changes.of_process(process, inputs),
    )
    process.live = None if live == Live() else live


def add_run_findings(summary: Summary) -> None:
    """Works from the processes' summaries alone. `summary.findings` holds their own findings so far."""
    attempt = max((process.attempt or 0 for process in summary.processes), default=0)
    latest = [process for process in summary.processes if (process.attempt or 0) == attempt]
    ranks = _one_for_each_rank(latest)
    slow = straggler.find(ranks)
    stuck = hang.find(latest, ranks, summary.missing_ranks)
    own = echoes.without_echoes(summary.findings, ranks, slow)
    ranked = findings.ranked([*own, *changes.find(latest), *filter(None, [slow])])
    # While one rank holds up the rest, nothing that the rest do matters; and nothing at all during a hang.
    ranked.sort(key=lambda finding: finding.id != "straggler")
    summary.findings = [stuck, *ranked] if stuck else ranked


def _one_for_each_rank(processes: list[Process]) -> dict[int, Process]:
    """A rank's helpers may bear its number too, but they take fewer steps."""
    ordered = sorted(processes, key=lambda process: process.steps.count)
    return dict(sorted({p.rank: p for p in ordered if p.rank is not None}.items()))
