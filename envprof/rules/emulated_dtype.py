"""`emulated-dtype`: products in a half precision for which this CPU has no instructions."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Work
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_FLOAT32_EFFICIENCY = 0.6
# A slow core in float32, for a job that was killed before the roof was measured.
_FLOPS_PER_NS, _BYTES_PER_NS = 30, 4


@rule("emulated-dtype", needs={"traced"}, supersedes=cause.replaces("batch-of-one", "denormals"))
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    if work.on_device or work.settings.dtype not in ("float16", "bfloat16"):
        return []
    dtype = str(work.settings.dtype)
    calls = [call for call in work.matrix_calls if call.inputs.dtype == dtype]
    # A CPU that is said to support the dtype may still be slow at it, so the measured rate decides.
    float32_ns = sum(_in_float32_ns(work, call) for call in calls) / work.steps
    cost_ns = work.cost_ns(calls)
    if cost_ns < float32_ns * (1 if dtype in work.settings.slow_dtypes else 2):
        return []
    change = "torch.autocast('cpu', enabled=False)" if work.settings.autocast else "model.to(torch.float32)"
    change = cause.in_trainers_terms(
        evidence,
        change,
        transformers="TrainingArguments(bf16=False, fp16=False)",
        lightning="Trainer(precision='32-true')",
    )
    pattern = r"bfloat16|bf16" if dtype == "bfloat16" else r"\bfloat16|\.half\b|fp16|[\"']16-"
    return cause.finding(
        "emulated-dtype",
        evidence,
        f"This CPU has no fast path for {dtype}, and products in it are slow",
        work.host_gain(cost_ns, cost_ns - float32_ns),
        f"Use float32 on this CPU, with {change}",
        cause.fix("float32", change, changes_results=True),
        cause.setting_line(evidence, pattern) or cause.costliest_chain(work, calls),
        wording.time_figure("products in a step", cost_ns),
        wording.time_figure("expected in float32", float32_ns),
    )


def _in_float32_ns(work: Work, call: Call) -> float:
    if (count := call.count) is None:
        return work.call_ns(call)
    slow_core_ns = max(count.flops / _FLOPS_PER_NS, count.size_bytes / _BYTES_PER_NS)
    return work.least_ns(call, _FLOAT32_EFFICIENCY) or slow_core_ns
