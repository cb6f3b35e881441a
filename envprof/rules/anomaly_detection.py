"""`anomaly-detection`: autograd's debugging mode has been left on."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_CHECKS = ("aten::isnan", "aten::_is_any_true", "aten::any", "aten::item")
_MOST = 0.8  # of a step


@rule("anomaly-detection", needs={"traced"}, supersedes=cause.replaces(*cause.SYMPTOMS))
def find(evidence: Evidence) -> list[Finding]:
    """It saves a Python stack for each node in forward, and checks each gradient in backward."""
    work = evidence.work
    if not work.settings.anomaly_detection:
        return []
    checks = [call for call in work.calls.top if call.name in _CHECKS and call.in_backward]
    nodes = len(work.calls.autograd_nodes) / work.steps
    checks_ns = float(sum(work.host_ns[call.node] for call in checks)) / work.steps
    saved_ns = min(checks_ns + nodes * work.settings.stack_ns, _MOST * work.step_ns)
    change = cause.in_trainers_terms(
        evidence, "torch.autograd.set_detect_anomaly(False)", lightning="Trainer(detect_anomaly=False)"
    )
    return cause.finding(
        "anomaly-detection",
        evidence,
        "Anomaly detection is on",
        work.host_gain(saved_ns, saved_ns),
        f"It is only for debugging; use {change}",
        cause.fix("anomaly-off", change),
        cause.setting_line(evidence, r"detect_anomaly(?!\s*[(=]\s*False)"),
        Figure("autograd nodes in a step", nodes, "count"),
    )
