"""`unfused-optimizer`: an optimizer updates its tensors one at a time."""

from __future__ import annotations

import math

from envprof import units
from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_JOINT_UPDATES = ("aten::_foreach", "aten::_fused")
_MIN_TENSORS = 8
# What a fused step costs on a CPU: in all, for each tensor, and in bytes moved for each element.
_FIXED_NS, _TENSOR_NS = 80_000, 7_500
_ELEMENT_BYTES = {"SGD": 20, "Adagrad": 20}
_ADAM_ELEMENT_BYTES = 28
_SURE_NS = 3 * MS  # in a smaller step, any optimizer takes a large share
_KEPT_ON_DEVICE = 0.4


@rule("unfused-optimizer", needs={"work"})
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    calls = work.optimizer_calls
    single = [call for call in calls if call.device_ns and not call.name.startswith(_JOINT_UPDATES)]
    if not work.window:
        return _in_trace(evidence, single) if work.on_device else []
    uses = [
        use
        for use in work.window.optimizers
        if use.is_stock and not use.fused and (use.can_fuse or (work.on_device and use.foreach is not None))
    ]
    if not uses:
        return []
    use, tensors = max(uses, key=lambda each: each.elements), sum(use.tensors for use in uses)
    if work.on_device:
        if tensors < _MIN_TENSORS or len(single) < tensors * work.steps:
            return []
        gain = work.gain(Change(single, 1 - _KEPT_ON_DEVICE, host_part=0.9))
    else:
        cost_ns = sum(
            cost.by_phase_ns.get("optimizer", 0)
            for cost in work.lines.values()
            if not cost.runs or cost.phase == "optimizer"
        )
        if "optimizer" in evidence.step_code_phases:  # as under Lightning, it holds the trainer's code too
            cost_ns = min(cost_ns, 2 * work.cost_ns(calls))
        moved_bytes = sum(each.elements * _ELEMENT_BYTES.get(each.kind, _ADAM_ELEMENT_BYTES) for each in uses)
        bytes_per_s = (work.roof.bytes_per_s if work.roof else None) or 1e10
        saved_ns = cost_ns - _FIXED_NS - tensors * _TENSOR_NS - 1e9 * moved_bytes / bytes_per_s
        gain = work.host_gain(cost_ns, saved_ns)
    setting = "fused" if use.can_fuse else "foreach"
    change = f"{use.kind}(..., {setting}=True)"
    if use.kind == "AdamW":
        change = cause.in_trainers_terms(
            evidence, change, transformers='TrainingArguments(optim="adamw_torch_fused")'
        )
    return cause.finding(
        "unfused-optimizer",
        evidence,
        f"{use.kind} updates {units.counted(tensors, 'tensor')} one at a time",
        gain,
        f"Use {change}",
        cause.fix(f"{setting}-optimizer", change),
        use.chain or cause.costliest_chain(work, calls),
        Figure("operators in a step", len(calls) / work.steps, "count"),
        warns_from=1.2 if gain.share * work.step_ns >= _SURE_NS else math.inf,
    )


def _in_trace(evidence: Evidence, single: list[Call]) -> list[Finding]:
    work = evidence.work
    if len(single) < 4 * _MIN_TENSORS * max(evidence.process.steps.count, 1):
        return []
    return cause.finding(
        "unfused-optimizer",
        evidence,
        f"The optimizer launches kernels for each parameter, {len(single):,} in all",
        work.gain(Change(single, 1 - _KEPT_ON_DEVICE, host_part=0.9)),
        "Pass fused=True or foreach=True to it",
        cause.fix("fused-optimizer", "fused=True"),
        cause.costliest_chain(work, single),
    )
