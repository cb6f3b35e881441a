"""`ignored-positions`: the output layer and the loss are computed for positions that the loss ignores."""

from __future__ import annotations

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_SHARE = 0.5
_LOSSES = ("cross_entropy_loss", "nll_loss_nd")


@rule("ignored-positions", needs={"traced"})
def find(evidence: Evidence) -> list[Finding]:
    work, share = evidence.work, evidence.window.values.ignored_share
    losses = work.calls.named(*_LOSSES)
    if not share or share < _MIN_SHARE or not losses or len(losses[0].inputs.shape(0)) < 2:
        return []
    classes, logits = losses[0].inputs.shape(0)[1], losses[0].inputs.elements(0)
    if logits < 0.8 * classes * evidence.window.values.labels:  # the job selects them already
        return []
    calls = [
        call
        for call in work.calls.computing
        if (call.inputs.largest >= 0.9 * logits and any(classes in shape for shape in call.inputs.shapes[:1]))
        or (call.base_name == "linear" and call.inputs.shape(1)[:1] == (classes,))
    ]
    change = "head(hidden[labels != -100])"
    return cause.finding(
        "ignored-positions",
        evidence,
        f"The loss ignores {units.percent(share)} of the positions, but their logits are computed",
        work.gain(
            Change(work.with_backward([call for call in calls if call not in work.optimizer_calls]), share)
        ),
        f"Apply the output layer only where there is a label, as in {change}",
        cause.fix("select-positions", change),
        cause.costliest_chain(work, work.with_backward(calls)),
        Figure("ignored", share, "share"),
        warns_from=1.4,
    )
