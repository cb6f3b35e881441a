"""`full-precision`: float32 products on a device that has TF32 or half-precision units."""

from __future__ import annotations

import math
import re

from envprof.analysis.evidence import Evidence
from envprof.analysis.work.efficiency import TENSOR_CORE_KERNEL
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_FLOAT32_KERNEL = re.compile(r"sgemm|scudnn|f32f32_f32f32|Cijk_\w+?_S_?B")
_SAVED = 0.65


@rule("full-precision", needs={"kernels"})
def find(evidence: Evidence) -> list[Finding]:
    """The kernels' names tell what ran, also in a trace without dtypes."""
    work, rates = evidence.work, evidence.work.roof.flops_per_s if evidence.work.roof else {}
    if max(rates.get("tf32", 0), rates.get("float16", 0)) < 1.9 * rates.get("float32", math.inf):
        return []

    def is_slow(kernel: str) -> bool:
        return bool(_FLOAT32_KERNEL.search(kernel)) and not TENSOR_CORE_KERNEL.search(kernel)

    calls = work.calls.launching(is_slow)
    if rates.get("tf32", 0) >= 2 * rates["float32"]:
        what, fix_id = "Products run in float32 without TF32", "tf32"
        change = cause.in_trainers_terms(
            evidence,
            'torch.set_float32_matmul_precision("high")',
            transformers="TrainingArguments(tf32=True)",
        )
    else:
        what, fix_id = "Products run in float32 without autocast", "autocast"
        if "bfloat16" in rates:
            short, plain = "bf16", 'torch.autocast("cuda", torch.bfloat16)'
        else:
            short, plain = "fp16", 'torch.autocast("cuda"), and a GradScaler'
        change = cause.in_trainers_terms(
            evidence,
            plain,
            transformers=f"TrainingArguments({short}=True)",
            lightning=f"Trainer(precision='{short.removeprefix('fp')}-mixed')",
        )
    return cause.finding(
        "full-precision",
        evidence,
        what,
        work.kernel_gain(is_slow, _SAVED),
        f"Use {change}",
        cause.fix(fix_id, change, changes_results=True),
        cause.costliest_chain(work, calls),
        warns_from=1.2 if fix_id == "tf32" else math.inf,  # half precision is a choice that needs care
    )
