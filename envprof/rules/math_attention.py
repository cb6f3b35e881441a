"""`math-attention`: scaled_dot_product_attention has fallen back to its unfused path."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.rules import attention, cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding


@rule("math-attention", needs={"work"}, supersedes=cause.explains())
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    calls = work.calls.named("_scaled_dot_product_attention_math")
    if not calls:
        return []
    inputs = calls[0].inputs
    has_dropout = bool(inputs.value(4)) or any("dropout" in inner.name for inner in calls[0].inside())
    if len(inputs.shape(0)) != 4:
        change = "q.unsqueeze(1), and the same for k and v"
        remedy = "Give it tensors of [batch, heads, length, size]"
    elif has_dropout and not work.on_device:
        change = "dropout_p=0.0"
        remedy = "The CPU's fused kernel has no dropout; set the attention's dropout to 0"
    else:
        change = "sdpa_kernel(SDPBackend.FLASH_ATTENTION)"
        remedy = f"Look at its mask, dtype and head size: {change} says what is in the way"
    return cause.finding(
        "math-attention",
        evidence,
        f"Attention{cause.in_module(calls)} has fallen back to the math path",
        attention.gain_of_fusing(work, calls),
        remedy,
        cause.fix("fused-attention", change, changes_results=change == "dropout_p=0.0"),
        cause.costliest_chain(work, calls),
        Figure("calls", len(calls) / work.steps, "count"),
        # Dropout is a choice of the model's, which a well-tuned job may make.
        warns_from=1.5 if change == "dropout_p=0.0" else 1.2,
    )
