"""`recompilation`: torch.compile keeps compiling the same function."""

from __future__ import annotations

from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.rows import each, total
from envprof.analysis.stacks import added, grouped, heaviest, tidy
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.store import snapshots, steps
from envprof.summary.findings import Figure, Finding

# Two recompilations are normal: one when a size turns out to vary, and one for a last batch of one.
_MIN_STEPS = 3
_MIN_TOTAL_NS = 100 * MS
_MIN_SHARE = 0.05


@rule("recompilation", needs={"files"}, host_time=True, supersedes=cause.replaces("costly-line"))
def find(evidence: Evidence) -> list[Finding]:
    rows = evidence.files.steps.rows
    recompiles = evidence.files.snapshot(snapshots.RECOMPILES, list[snapshots.Recompile]) or []
    is_evaluating = (rows["flags"] & steps.EVALUATION != 0) & (rows["compile_ns"] > 0)
    evaluating, last_step = set(rows["index"][is_evaluating].tolist()), rows["last_index"].max(initial=0)
    in_training = [r for r in recompiles if r.step <= last_step and r.step not in evaluating]
    by_function = grouped(in_training, lambda recompile: recompile.frame_id)
    repeated = [
        r for found in by_function.values() if len({r.step for r in found}) >= _MIN_STEPS for r in found
    ]
    total_ns = float(sum(recompile.duration_ns for recompile in repeated))
    later = rows[rows["flags"] & steps.FIRST == 0]
    if compile_ns := total(later, "compile"):
        lost_ns = float(evidence.lost_in_each_ns(later, each(later, "compile")) @ later["count"])
        total_ns *= lost_ns / compile_ns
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
