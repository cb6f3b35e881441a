"""`layout-conversions`: tensors are converted between NCHW and NHWC around convolutions."""

from __future__ import annotations

import re

from envprof.analysis.evidence import Evidence
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_CONVERSION = re.compile(r"nchwToNhwc|nhwcToNchw|batched_transpose|transpose_NCHW2|transpose_CNHW2")


@rule("layout-conversions", needs={"kernels"})
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    change = "model.to(memory_format=torch.channels_last)"
    return cause.finding(
        "layout-conversions",
        evidence,
        "Kernels convert between NCHW and NHWC around convolutions",
        work.kernel_gain(_CONVERSION.search, 1),
        f"Use {change}, and the same for the inputs",
        cause.fix("channels-last", change),
        cause.costliest_chain(work, work.calls.launching(_CONVERSION.search)),
    )
