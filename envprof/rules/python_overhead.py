"""`python-overhead`: much of each step goes to code that is not work on tensors."""

from __future__ import annotations

import numpy as np

from envprof.analysis import lines
from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.rows import median, total
from envprof.analysis.slow_steps import SlowSteps
from envprof.analysis.stacks import added, main_line
from envprof.analysis.steps import count
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_MIN_SHARE = 0.25
_MIN_NS = 1.5 * MS
_MIN_TOTAL_NS = 100 * MS


@rule(
    "python-overhead",
    needs={"few_steps"},
    host_time=True,
    peer_wait="host",
    supersedes=cause.replaces("costly-line"),
)
def find(evidence: Evidence) -> list[Finding]:
    slow = evidence.derived(SlowSteps)
    steady, phases = evidence.rows[~slow.stalled], evidence.step_code_phases
    usual_ns = median(steady, *phases)
    found = lines.explain(evidence, phases, usual_ns) if usual_ns >= _MIN_NS else None
    if found is None:
        return []
    weights = dict(found.python)
    if _not_tensors(evidence, sum(found.unsure.values())):
        weights = added([*found.python.items(), *found.unsure.items()])
    part = min(sum(weights.values()) / max(found.whole_ns, 1), 1)
    # On a busy machine torch's part of a probed step can swell, while Python's stays what it is.
    least_ns = min(sum(weights.values()), evidence.quickest_ns(*phases)) if found.probed else 0
    own_ns = max(part * usual_ns, least_ns)
    mean_ns = max(part * total(steady, *phases) / count(steady), least_ns)
    if evidence.idle and found.probed:  # a probe leaves out waits for the device, but the clocks do not
        mean_ns = min(mean_ns, sum(weights.values()))
    mean_ns = evidence.lost_ns(mean_ns, phases, steady)
    own_ns = min(own_ns, mean_ns) if evidence.idle else own_ns
    share = evidence.share(mean_ns * count(evidence.rows))
    if own_ns < _MIN_NS or mean_ns * count(steady) < _MIN_TOTAL_NS:
        return []
    if not evidence.reaches(_MIN_SHARE, share, own_ns, phases):
        return []
    if total(steady, "gc") > mean_ns * count(steady) / 2:
        return []
    chain = main_line(weights)
    figures = [wording.time_figure("in a step", mean_ns)]
    if chain:
        on_line_ns = sum(ns for below, ns in weights.items() if chain[-1] in below)
        figures.append(wording.time_figure("on this line", mean_ns * on_line_ns / sum(weights.values())))
    remedy = "Make it cheaper, do it less often, or move it off the training thread"
    if evidence.waiting_ns > own_ns / 2 and not evidence.may_await_device(phases):
        remedy = "It mostly waits; do it less often, or move it off the training thread"
    message = f"Code outside the model {wording.takes(evidence, share)}: {wording.duration(mean_ns)} a step"
    advice = wording.with_gain(evidence, remedy, share)
    return [wording.finding("python-overhead", message, advice, share, figures, chain=chain)]


def _not_tensors(evidence: Evidence, unsure_ns: float) -> bool:
    """Whether this much of a step is too much to be torch's operators, as in a hand-written update rule."""
    process = evidence.process
    if evidence.idle is None and evidence.waiting_ns > 0.7 * unsure_ns:
        return True
    tabled = [step for window in process.windows if window.in_tables for step in window.steps]
    rows = evidence.files.steps.rows
    recorded = rows[np.isin(rows["index"], tabled) & (rows["count"] == 1)]
    if not process.operators or not len(recorded) or 0 in tabled:
        return False
    operators_ns = 1000 * sum(found.self_cpu_us for found in process.operators if found.kind != "range")
    # Even with the smallest tensors, operators fill about half of the model's phases.
    in_model_ns = total(recorded, "forward", "backward", "optimizer") / len(recorded) / 2
    return operators_ns / len(tabled) - in_model_ns < 0.3 * unsure_ns
