"""`recompilation`: torch.compile keeps compiling the same function."""

from __future__ import annotations

from collections import defaultdict

from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.rows import each, total
from envprof.analysis.stacks import added, heaviest, tidy
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.store import snapshots, steps
from envprof.summary.findings import Figure, Finding

# Once for a size that turns out to vary and once for a last batch of one is how it is meant to work.
_MIN_STEPS = 3
_MIN_TOTAL_NS = 100 * MS
_MIN_SHARE = 0.05


@rule("recompilation", needs={"files"}, host_time=True, supersedes=cause.replaces("costly-line"))
def find(evidence: Evidence) -> list[Finding]:
    rows = evidence.files.steps.rows
    recompiles = evidence.files.snapshot(snapshots.RECOMPILES, list[snapshots.Recompile]) or []
    evaluating = set(
        rows["index"][(rows["flags"] & steps.EVALUATION != 0) & (rows["compile_ns"] > 0)].tolist()
    )
    last_step = rows["last_index"].max(initial=0)
    by_function = defaultdict(list)
    for recompile in recompiles:
        if recompile.step <= last_step and recompile.step not in evaluating:
            by_function[recompile.frame_id].append(recompile)
    repeated = [
        r for found in by_function.values() if len({r.step for r in found}) >= _MIN_STEPS for r in found
    ]
    total_ns = float(sum(recompile.duration_ns for recompile in repeated))
    later = rows[rows["flags"] & steps.FIRST == 0]
    if compile_ns := total(later, "compile"):
        total_ns *= (
            float(evidence.lost_in_each_ns(later, each(later, "compile")) @ later["count"]) / compile_ns
        )
    if total_ns < _MIN_TOTAL_NS or (share := min(total_ns / evidence.loop_ns, 1)) < _MIN_SHARE:
        return []
    worst = by_function[heaviest(added((r.frame_id, r.duration_ns) for r in repeated))]
    chain = heaviest(added((recompile.chain, recompile.duration_ns) for recompile in worst))
    # A backward graph is compiled later and apart, with neither a name nor a reason.
    named = [recompile for recompile in worst if recompile.function]
    times = len(named) or len({recompile.step for recompile in worst})
    function = named[-1].function if named else "a function"
    reason = f" (guard: {named[-1].reason})" if named and named[-1].reason else ""
    finding = wording.finding(
        "recompilation",
        f"Recompiling {wording.takes(evidence, share)}: {function} was compiled {times} more times",
        f"An input keeps changing{reason}; pass it as a tensor, pad to fixed shapes, or use dynamic=True.",
        share,
        [Figure("recompilations", times, "count"), wording.time_figure("in all", total_ns)],
        chain=tidy(chain),
        subject=function,
    )
    finding.steps = sorted({recompile.step for recompile in repeated})
    return [finding]
