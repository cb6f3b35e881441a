"""`recompile-limit`: torch.compile has given up on a function, which now runs uncompiled."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.store import snapshots, traced
from envprof.summary.findings import Finding


def _explains(found: Finding, other: Finding) -> bool:
    return (other.id, other.subject) == ("recompilation", found.subject)


@rule("recompile-limit", needs={"files"}, order=-1, supersedes=_explains)
def find(evidence: Evidence) -> list[Finding]:
    stored = evidence.files.snapshot(traced.GRAPH_BREAKS, traced.GraphBreaks)
    recompiles = evidence.files.snapshot(snapshots.RECOMPILES, list[snapshots.Recompile]) or []
    found = []
    for function in stored.over_limit[:3] if stored else ():
        reasons = [each.reason for each in recompiles if each.function == function.function and each.reason]
        guard = f" (guard: {reasons[-1]})" if reasons else ""
        finding = wording.finding(
            "recompile-limit",
            f"torch.compile hit its limit of recompilations for {function.function}, "
            "so new inputs run uncompiled",
            f"An input keeps changing{guard}; pass it as a tensor, pad to fixed shapes, or use dynamic=True.",
            None,
            [],
            chain=[function],
            severity="warning",
            subject=function.function,
        )
        finding.fix = cause.fix("dynamic-shapes", "torch.compile(function, dynamic=True)")
        found.append(finding)
    return found
