"""`unfused-attention`: attention written as a product, a softmax and a product."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.analysis.work.calls import Call
from envprof.rules import attention, cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_PRODUCTS = ("matmul", "bmm", "baddbmm", "einsum")
_REACH = 8  # calls on either side of the softmax


@rule("unfused-attention", needs={"work"}, supersedes=cause.explains("pointwise-chains"))
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    if not work.calls.named("softmax", "_softmax"):
        return []
    order, blamed, softmaxes = work.calls.computing, list[Call](), []
    for position, call in enumerate(order):
        if call.base_name not in ("softmax", "_softmax") or 0 < len(call.inputs.shape(0)) < 3:
            continue
        near = range(max(position - _REACH, 0), min(position + _REACH, len(order)))
        products = [n for n in near if order[n].base_name in _PRODUCTS]
        before, after = [n for n in products if n < position], [n for n in products if n > position]
        if not before or not after:
            continue
        between = order[before[-1] : after[0] + 1]
        # The CPU's fused kernel has no dropout, so it would fall back to these same operators.
        has_dropout = not work.on_device and any(
            inner.base_name == "bernoulli" for each in between for inner in each.inside()
        )
        if not has_dropout and not any(each.base_name in ("linear", "addmm") for each in between):
            blamed += between
            softmaxes.append(call)
    if not blamed:
        return []
    change = "torch.nn.functional.scaled_dot_product_attention(q, k, v)"
    if softmaxes[0].module == "MultiheadAttention":
        change = "attention(q, k, v, need_weights=False)"
    elif (
        any("transformers/" in frame.file for frame in softmaxes[0].chain)
        or work.settings.trainer == "transformers"
    ):
        change = 'from_pretrained(..., attn_implementation="sdpa")'
    return cause.finding(
        "unfused-attention",
        evidence,
        f"Attention is written as a product, a softmax and a product{cause.in_module(softmaxes)}, "
        f"{cause.per_step(work, len(softmaxes))}",
        attention.gain_of_fusing(work, blamed),
        f"Use {change}",
        cause.fix("fused-attention", change),
        cause.costliest_chain(work, work.with_backward(blamed)),
        Figure("scores in a call", softmaxes[0].inputs.elements(0), "count"),
    )
