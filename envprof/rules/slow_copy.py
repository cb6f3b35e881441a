"""`slow-copy`: copies between host and device hold up the kernels."""

from __future__ import annotations

import re

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_SHARE = 0.1
_HOST_COPY = re.compile(r"HtoD|DtoH|H2D|D2H|M2D|D2M")


@rule("slow-copy", needs={"device"})
def find(evidence: Evidence) -> list[Finding]:
    traced, device = evidence.device, evidence.device.times
    copies = [copy for copy in device.copies if _HOST_COPY.search(copy.name)]
    # Copies that run beside kernels are free.
    kernels_us = device.compute_us + device.communication_us - device.overlap_us
    exposed_us = min(sum(copy.total_us for copy in copies), device.busy_us - kernels_us)
    if not (share := traced.share(exposed_us, _MIN_SHARE)):
        return []
    worst = max(copies, key=lambda copy: copy.total_us)
    figures = [Figure("copies", worst.calls, "count"), Figure("time", worst.total_us, "us")]
    if worst.size_bytes is not None:
        figures.append(Figure("copied", worst.size_bytes, "bytes"))
    advice = "Copy less, or on another stream beside the kernels"
    if "Pageable" in worst.name:
        advice = "Use pin_memory=True and non_blocking=True"
    message = f"Copies between host and device take {units.percent(share)} of the traced time: {worst.name}"
    found = wording.finding(
        "slow-copy",
        message,
        f"{advice}: {wording.gain(share)}.",
        share,
        figures,
        chain=cause.line_of(evidence, lambda calls: calls.launching(worst.name.__eq__)),
        subject=worst.name,
    )
    return [found]
