"""`exposed-communication`: collectives run with no compute beside them."""

from __future__ import annotations

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.trace.devices import is_communication
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_SHARE = 0.1


@rule("exposed-communication", needs={"device"}, peer_wait="device")
def find(evidence: Evidence) -> list[Finding]:
    traced, device = evidence.device, evidence.device.times
    exposed_us = device.communication_us - device.overlap_us
    if not (share := traced.share(exposed_us, _MIN_SHARE)):
        return []
    remedy = "Look for a slower rank, overlap it with compute, or communicate less often"
    # Only a window's later steps show how much of its first step's communication is usual.
    may_be_skew = evidence.process.options is not None and device.opening_wait_us is None
    doubt = "With one step in a window, this may be the wait for a rank that opened its window later."
    found = wording.finding(
        "exposed-communication",
        f"Communication with no compute beside it takes {units.percent(share)} of the traced time",
        f"{remedy}. {doubt}" if may_be_skew else f"{remedy}: {wording.gain(share)}.",
        share,
        [
            Figure("communication", device.communication_us, "us"),
            Figure("overlapped", device.overlap_us, "us"),
        ],
        chain=cause.line_of(evidence, lambda calls: calls.launching(is_communication)),
        severity="info" if may_be_skew else None,
    )
    return [found]
