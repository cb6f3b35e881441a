"""`host-sync`: the host keeps stopping for the device."""

from __future__ import annotations

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.trace.launches import WAIT
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_SHARE = 0.1
_MIN_SYNCS = 3


@rule("host-sync", needs={"device"}, peer_wait="device")
def find(evidence: Evidence) -> list[Finding]:
    """A wait costs nothing by itself: the loss is the idle device while the host catches up afterwards."""
    traced, device = evidence.device, evidence.device.times
    waits = [
        wait
        for wait in (evidence.process.trace.synchronisations if evidence.process.trace else ())
        if (wait.operator or "").startswith("aten::")  # the others are deliberate
    ]
    calls, waited_us = sum(wait.calls for wait in waits), sum(wait.total_us for wait in waits)
    lost_us = min(waited_us, device.idle_causes.host_us if device.idle_causes else 0, traced.max_idle_us)
    share = traced.share(lost_us, _MIN_SHARE)
    if not share or calls < _MIN_SYNCS:
        return []
    operator = max(waits, key=lambda wait: wait.total_us).operator or ""
    advice = "Copy with non_blocking=True from pinned memory, and keep results on the device."
    if "copy" not in operator:
        advice = "Call .item(), .nonzero() and the like less often; accumulate on the device."
    found = wording.finding(
        "host-sync",
        f"The host stops for the device {calls:,} times, mostly in {operator}: "
        f"up to {units.percent(share)} of the traced time",
        advice,
        share,
        [Figure("waits", calls, "count"), Figure("waited", waited_us, "us")],
        chain=cause.line_of(
            evidence, lambda calls: [call for call in calls.matching(WAIT.search) if call.is_inside(operator)]
        ),
        subject=operator,
    )
    return [found]
