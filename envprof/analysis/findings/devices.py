"""`device-idle`, `host-sync`, `slow-copy` and `exposed-communication`, from a process's traces.

Shares are of the time that the trace spans on the device.
"""

from __future__ import annotations

import re

from msgspec.structs import replace

from envprof import units
from envprof.analysis.findings import wording
from envprof.summary.findings import Figure, Finding
from envprof.summary.run import Process
from envprof.summary.trace import Device

_LEAST_US = 2_000
_LEAST_EVENTS = 10
_IDLE_SHARE = 0.25
_COMMUNICATION_SHARE = 0.1
_COPY_SHARE = 0.1
_SYNC_SHARE = 0.1
_LEAST_SYNCS = 3
_SHORT_KERNEL_US = 50
_HOST_COPY = re.compile(r"HtoD|DtoH|H2D|D2H|M2D|D2M")


def find(process: Process, idle_share: float | None) -> list[Finding]:
    """`idle_share` is the most that the device idles in steps that are not slowed by recording."""
    # The start-up window holds the loading of weights, during which any device is idle.
    if any(window.in_tables and window.name.startswith("startup") for window in process.windows):
        return []
    used = [device for device in process.devices or () if (device.events or 0) >= _LEAST_EVENTS]
    if not used:
        return []
    device = max(used, key=lambda device: device.busy_us)
    if opening_us := device.opening_wait_us:
        spans = {
            name: getattr(device, name) - opening_us for name in ("span_us", "busy_us", "communication_us")
        }
        device = replace(device, **spans)
    most_idle_us = device.span_us * (1 if idle_share is None else idle_share)
    found = [
        _idle(process, device, most_idle_us),
        _sync(process, device, most_idle_us),
        _copy(device),
        _communication(process, device),
    ]
    return [finding if process.steps.count else _perhaps_set_up(finding) for finding in found if finding]


def _perhaps_set_up(finding: Finding) -> Finding:
    advice = f"{finding.advice} No steps are marked, so the trace may include set-up."
    return replace(finding, severity="info", advice=advice)


def _share(time_us: float, device: Device, least: float) -> float | None:
    share = min(time_us / max(device.span_us, 1), 1)
    return share if time_us >= _LEAST_US and share >= least else None


def _idle(process: Process, device: Device, most_idle_us: float) -> Finding | None:
    """Only gaps that ended with a late launch are the host's doing."""
    host_us = min(device.idle_causes.host_us if device.idle_causes else 0, most_idle_us)
    if not (share := _share(host_us, device, _IDLE_SHARE)):
        return _unexplained_idle(device, most_idle_us)
    kernel_us = device.compute_us / max(sum(kernel.calls for kernel in device.kernels or ()), 1)
    phases = process.steps.phase_share
    if phases and (phases.data or 0) >= share / 2:
        advice = "The host is waiting for data; use more DataLoader workers"
    elif host_us / (device.events or 1) > 100 * _SHORT_KERNEL_US:
        advice = "The pauses are long; look in the trace for what the host does in them"
    elif kernel_us < _SHORT_KERNEL_US:
        advice = "Kernels are shorter than their launches; try larger batches, torch.compile or CUDA graphs"
    else:
        advice = "Take work off the host between launches, or use torch.compile"
    return wording.finding(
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


def _unexplained_idle(device: Device, most_idle_us: float) -> Finding | None:
    unknown_us = min(device.idle_causes.unknown_us if device.idle_causes else 0, most_idle_us)
    if not (share := _share(unknown_us, device, _IDLE_SHARE)):
        return None
    return wording.finding(
        "device-idle",
        f"Device {device.index} is idle for no recorded reason {units.percent(share)} of the traced time",
        "The trace lacks the launches that ended these gaps; look at them in Perfetto.",
        share,
        [Figure("idle", device.idle_us, "us"), Figure("traced", device.span_us, "us")],
        severity="info",
    )


def _sync(process: Process, device: Device, most_idle_us: float) -> Finding | None:
    """A wait costs nothing by itself: the loss is the idle device while the host catches up afterwards."""
    waits = [
        wait
        for wait in (process.trace.synchronisations if process.trace else ())
        if (wait.operator or "").startswith("aten::")  # the others are deliberate
    ]
    calls, waited_us = sum(wait.calls for wait in waits), sum(wait.total_us for wait in waits)
    lost_us = min(waited_us, device.idle_causes.host_us if device.idle_causes else 0, most_idle_us)
    share = _share(lost_us, device, _SYNC_SHARE)
    if not share or calls < _LEAST_SYNCS:
        return None
    operator = max(waits, key=lambda wait: wait.total_us).operator or ""
    advice = "Copy with non_blocking=True from pinned memory, and keep results on the device."
    if "copy" not in operator:
        advice = "Call .item(), .nonzero() and the like less often; accumulate on the device."
    return wording.finding(
        "host-sync",
        f"The host stops for the device {calls:,} times, mostly in {operator}: "
        f"up to {units.percent(share)} of the traced time",
        advice,
        share,
        [Figure("waits", calls, "count"), Figure("waited", waited_us, "us")],
    )


def _copy(device: Device) -> Finding | None:
    copies = [copy for copy in device.copies if _HOST_COPY.search(copy.name)]
    # Copies that run beside kernels are free.
    kernels_us = device.compute_us + device.communication_us - device.overlap_us
    exposed_us = min(sum(copy.total_us for copy in copies), device.busy_us - kernels_us)
    if not (share := _share(exposed_us, device, _COPY_SHARE)):
        return None
    worst = max(copies, key=lambda copy: copy.total_us)
    evidence = [Figure("copies", worst.calls, "count"), Figure("time", worst.total_us, "us")]
    if worst.size_bytes is not None:
        evidence.append(Figure("copied", worst.size_bytes, "bytes"))
    advice = "Copy less, or on another stream beside the kernels"
    if "Pageable" in worst.name:
        advice = "Use pin_memory=True and non_blocking=True"
    message = f"Copies between host and device take {units.percent(share)} of the traced time: {worst.name}"
    return wording.finding("slow-copy", message, f"{advice}: {wording.gain(share)}.", share, evidence)


def _communication(process: Process, device: Device) -> Finding | None:
    exposed_us = device.communication_us - device.overlap_us
    if not (share := _share(exposed_us, device, _COMMUNICATION_SHARE)):
        return None
    remedy = "Look for a slower rank, overlap it with compute, or communicate less often"
    # Only a window's later steps show how much of its first step's communication is usual.
    may_be_skew = process.options is not None and device.opening_wait_us is None
    doubt = "With one step in a window, this may be the wait for a rank that opened its window later."
    return wording.finding(
        "exposed-communication",
        f"Communication with no compute beside it takes {units.percent(share)} of the traced time",
        f"{remedy}. {doubt}" if may_be_skew else f"{remedy}: {wording.gain(share)}.",
        share,
        [
            Figure("communication", device.communication_us, "us"),
            Figure("overlapped", device.overlap_us, "us"),
        ],
        severity="info" if may_be_skew else None,
    )
