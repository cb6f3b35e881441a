"""`device-idle`: the device waits for the host."""

from __future__ import annotations

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.traced_device import TracedDevice
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_SHARE = 0.25
_SHORT_KERNEL_US = 50


@rule("device-idle", needs={"device"})
def find(evidence: Evidence) -> list[Finding]:
    """Only gaps that ended with a late launch are the host's doing."""
    traced, device = evidence.device, evidence.device.times
    host_us = min(device.idle_causes.host_us if device.idle_causes else 0, traced.max_idle_us)
    if not (share := traced.share(host_us, _MIN_SHARE)):
        return [wording.traced_finding(evidence, found)] if (found := _unexplained_idle(traced)) else []
    kernel_us = device.compute_us / max(sum(kernel.calls for kernel in device.kernels or ()), 1)
    phases = evidence.process.steps.phase_share
    if phases and (phases.data or 0) >= share / 2:
        advice = "The host is waiting for data; use more DataLoader workers"
    elif host_us / (device.events or 1) > 100 * _SHORT_KERNEL_US:
        advice = "The pauses are long; look in the trace for what the host does in them"
    elif kernel_us < _SHORT_KERNEL_US:
        advice = "Kernels are shorter than their launches; try larger batches, torch.compile or CUDA graphs"
    else:
        advice = "Take work off the host between launches, or use torch.compile"
    found = wording.finding(
        "device-idle",
        f"Device {device.index} waits for the host {units.percent(share)} of the traced time",
        f"{advice}: {wording.gain(share)}.",
        share,
        [
            Figure("waiting", host_us, "us"),
            Figure("traced", device.span_us, "us"),
            Figure("mean kernel", kernel_us, "us"),
        ],
    )
    return [wording.traced_finding(evidence, found)]


def _unexplained_idle(traced: TracedDevice) -> Finding | None:
    device = traced.times
    unknown_us = min(device.idle_causes.unknown_us if device.idle_causes else 0, traced.max_idle_us)
    if not (share := traced.share(unknown_us, _MIN_SHARE)):
        return None
    return wording.finding(
        "device-idle",
        f"Device {device.index} is idle for no recorded reason {units.percent(share)} of the traced time",
        "The trace lacks the launches that ended these gaps; look at them in Perfetto.",
        share,
        [Figure("idle", device.idle_us, "us"), Figure("traced", device.span_us, "us")],
        severity="info",
    )
