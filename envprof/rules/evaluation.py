"""`evaluation`: evaluation or rollouts take much of the job's time."""

from __future__ import annotations

from envprof import units
from envprof.analysis import evaluation
from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.stacks import Stacks, added, main_line
from envprof.analysis.steps import count
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.store import steps
from envprof.summary.findings import Figure, Finding, Severity

_MIN_SHARE, _WARNS_FROM = 0.3, 0.45
_MIN_NS = 500 * MS
_ENOUGH_ENVIRONMENTS = 16


@rule("evaluation", needs={"files"})
def find(evidence: Evidence) -> list[Finding]:
    found, wall = evidence.process.evaluation, evidence.process.wall
    if found is None or wall is None or found.total_us * 1000 < _MIN_NS:
        return []
    if (share := found.total_us / max(found.total_us + wall.steps_us, 1)) < _MIN_SHARE:
        return []
    stacks = evidence.derived(Stacks)
    times = evaluation.samples(stacks)
    chain = main_line(added((stacks.apart_from_training(time.stack), time.time_ns) for time in times))
    what = (
        f"{units.percent(share)} of the work: {units.duration(found.total_us)} in {found.calls:,} model calls"
    )
    severity: Severity | None = "info" if share < _WARNS_FROM else None
    if found.after_us > 0.8 * found.total_us:
        message, severity = f"Inference after the last step takes {what}", "info"
        advice = "Larger batches, or less data, would shorten it."
    elif found.kind == "rollouts":
        message = f"Rollouts take {what}"
        if found.batch_size:
            message += f" with batches of {found.batch_size}"
        advice = (
            f"Step more environments at once, so that each call has a larger batch: {wording.gain(share)}."
        )
        if (found.batch_size or 0) >= _ENOUGH_ENVIRONMENTS:
            advice = "The environments are batched already; see the rollouts' costliest lines."
            severity = "info"
    else:
        rows = evidence.files.steps.rows
        flagged = count(rows[(rows["flags"] & steps.EVALUATION != 0) & (rows["backward_ns"] > 0)])
        message = f"Evaluation takes {what}" + (f", in {flagged:,} steps" if flagged > 1 else "")
        advice = f"Evaluate less often, or on less data: {wording.gain(share)}."
    if evidence.files.batches.evaluates_with_gradients:
        advice += " It also runs with gradients: put it under torch.no_grad()."
    figures = [Figure("in all", found.total_us, "us"), Figure("model calls", found.calls, "count")]
    figures += [Figure(f"in {phase}", part, "share") for phase, part in found.phase_share.items() if part]
    return [
        wording.finding(
            "evaluation", message, advice, share, figures, chain=chain, severity=severity, subject=found.kind
        )
    ]
