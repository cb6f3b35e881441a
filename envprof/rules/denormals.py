"""`denormals`: tensors hold numbers so small that the CPU handles them slowly."""

from __future__ import annotations

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.work import formulas
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_SHARE = 0.01
_USUAL_EFFICIENCY = 0.4
_SLOW_FACTOR = 3
_MIN_CALL_NS = 30_000


@rule("denormals", needs={"traced"}, supersedes=cause.replaces("slowdown", "batch-of-one"))
def find(evidence: Evidence) -> list[Finding]:
    """Some CPUs handle them at full speed, so operators must also be far slower than the roof allows."""
    work, values = evidence.work, evidence.window.values
    if work.on_device or values.denormal_share < _MIN_SHARE:
        return []
    slow, saved_ns = [], 0.0
    for call in work.calls.matching(formulas.formula_for):
        usual_ns, cost_ns = work.least_ns(call, _USUAL_EFFICIENCY), work.call_ns(call)
        only_moves = call.base_name in ("copy", "fill", "zero")
        if usual_ns and cost_ns > max(_SLOW_FACTOR * usual_ns, _MIN_CALL_NS) and not only_moves:
            slow.append(call)
            saved_ns += (cost_ns - usual_ns) / work.steps
    change = "torch.set_flush_denormal(True)"
    return cause.finding(
        "denormals",
        evidence,
        f"{units.percent(values.denormal_share)} of the values in {values.denormals_in} are denormal, "
        "which slows operators",
        work.host_gain(work.cost_ns(slow), min(saved_ns, work.cost_ns(slow))),
        f"Call {change} at the start",
        cause.fix("flush-denormals", change),
        cause.costliest_chain(work, slow) or values.denormals_chain,
        Figure("denormal values", values.denormal_share, "share"),
    )
