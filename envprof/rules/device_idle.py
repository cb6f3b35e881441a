"""`device-idle`: the device waits for the host."""

from __future__ import annotations

import heapq

import numpy as np

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import Chain, added, main_line, tidy
from envprof.analysis.trace.arrays import take
from envprof.analysis.trace.intervals import union
from envprof.analysis.traced_device import TracedDevice
from envprof.analysis.work.model import Work
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_SHARE = 0.25
_SHORT_KERNEL_US = 50
_CANDIDATES = 8  # the callers are worked out for only this many lines or functions


@rule("device-idle", needs={"device"})
def find(evidence: Evidence) -> list[Finding]:
    """Only gaps that ended with a late launch are the host's doing."""
    traced, device = evidence.device, evidence.device.times
    host_us = min(device.idle_causes.host_us if device.idle_causes else 0, traced.max_idle_us)
    if not (share := traced.share(host_us, _MIN_SHARE)):
        return [found] if (found := _unexplained_idle(traced)) else []
    kernel_us = device.compute_us / max(sum(kernel.calls for kernel in device.kernels or ()), 1)
    phases, detail = evidence.process.steps.phase_share, evidence.process.trace
    if phases and (phases.data or 0) >= share / 2:
        advice = "The host is waiting for data; use more DataLoader workers"
    elif host_us / (device.events or 1) > 100 * _SHORT_KERNEL_US:
        advice = "The pauses are long; look in the trace for what the host does in them"
    elif kernel_us < _SHORT_KERNEL_US:
        launch_us = (detail.mean_launch_us if detail else None) or 0
        gap = f"{units.duration(host_us / (device.events or 1))} for the next"
        advice = f"Kernels take {units.duration(kernel_us)} on average, and the device waits {gap}"
        if kernel_us < launch_us:
            advice = (
                f"Kernels ({units.duration(kernel_us)}) are shorter than their launches "
                f"({units.duration(launch_us)})"
            )
        advice += "; try larger batches" + (
            " or torch.compile" if detail and detail.graph_launches else ", torch.compile or CUDA graphs"
        )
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
        chain=_line(evidence.work) if evidence.has("work") else (),
    )
    return [found]


def _line(work: Work) -> Chain:
    """The line that the host was on for most of the device's idle time, if one stands out."""
    view = work.calls.view
    if view.lines is None or not work.on_device:
        return ()
    busy = union(view.trace.start_ns[view.work.rows], view.trace.end_ns[view.work.rows])
    gaps_ns = busy.start_ns[1:] - busy.end_ns[:-1]
    middles_ns = busy.end_ns[:-1] + gaps_ns // 2
    thread = np.full(len(gaps_ns), np.bincount(view.lines.thread).argmax())
    scopes = view.lines.around(thread, middles_ns, middles_ns + 1)
    names = take(view.lines.name, scopes)
    by_name_ns = added(zip(names.tolist(), gaps_ns.tolist(), strict=True))
    is_likely = np.isin(names, heapq.nlargest(_CANDIDATES, by_name_ns, by_name_ns.__getitem__))
    chains = map(work.calls.chain_of_scope, scopes[is_likely].tolist())
    return tidy(main_line(added(zip(chains, gaps_ns[is_likely].tolist(), strict=True)), float(gaps_ns.sum())))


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
