"""`misaligned-products`: half-precision products whose sizes keep them off the fastest kernels."""

from __future__ import annotations

import math

from envprof.analysis.evidence import Evidence
from envprof.analysis.work import formulas
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MULTIPLE = 8  # elements, which are 16 bytes
_MIN_FLOPS = 1e9
_ALIGNED_EFFICIENCY = 0.5
_SAVED = (0.25, 0.6)  # at least and at most


@rule("misaligned-products", needs={"kernels"})
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    odd: dict[Call, int] = {}
    for call in work.matrix_calls:
        sizes = formulas.product_sizes(call.name, call.inputs)
        if sizes and call.inputs.dtype in ("float16", "bfloat16") and 2 * math.prod(sizes) >= _MIN_FLOPS:
            # The rows of the left operand are contiguous only if it is transposed.
            is_transposed = any(
                call.inputs.strides(n)[-2:-1] == (1,) and call.inputs.shape(n)[-2:] == sizes[1:3]
                for n in (0, 1)
            )
            if uneven := [size for size in sizes[1 if is_transposed else 2 :] if size % _MULTIPLE]:
                odd[call] = max(uneven)
    if not odd:
        return []
    calls = list(odd)
    aligned_ns = sum(work.least_ns(call, _ALIGNED_EFFICIENCY) or math.inf for call in calls) / work.steps
    saved = min(max(1 - aligned_ns / max(work.cost_ns(calls), 1), _SAVED[0]), _SAVED[1])
    worst = max(calls, key=work.call_ns)
    size, padded = odd[worst], -(-odd[worst] // 64) * 64  # the next multiple of 64
    return cause.finding(
        "misaligned-products",
        evidence,
        f"Half-precision products{cause.in_module([worst])} have a size of {size:,}, "
        f"which is no multiple of {_MULTIPLE}",
        work.gain(Change(calls, saved)),
        f"Pad that size to {padded:,}",
        cause.fix("align-sizes", f"{padded} in place of {size}"),
        worst.chain,
        Figure("products", len(calls) / work.steps, "count"),
    )
