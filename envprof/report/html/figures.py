"""A process's headline figures, and its bars of shares."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from envprof import units
from envprof.report import overview
from envprof.summary.run import Process
from envprof.summary.trace import Device

Figures = list[tuple[str, str]]  # title, text
Bar = list[tuple[str, float, float]]  # name, share before it, share


def of_steps(process: Process) -> Figures:
    steps, serving, noun = process.steps, process.serving, "call" if process.serving else "step"
    times_us = {
        f"median {noun}": steps.median_us,
        f"mean {noun}": steps.mean_us,
        "95th percentile": steps.p95_us,
        "99th percentile": serving.p99_us if serving else None,
        f"longest {noun}": steps.max_us,
        f"first {noun}": steps.first_us,
    }
    if steps.count == 1:
        times_us = {noun: steps.median_us}
    figures = [(title, units.duration(us)) for title, us in times_us.items() if us is not None]
    if found := process.throughput:
        figures += overview.rates(found).items()
        if found.batch_shape:
            figures.append(("batch shape", " x ".join(map(str, found.batch_shape))))
    if serving:
        figures += [
            ("calls/s, with idle time", units.rate(serving.calls_per_s)),
            ("at once while busy", f"{serving.mean_concurrency:.2g}"),
            ("at once at most", f"{serving.max_concurrency:,}"),
        ]
    return figures


def of_efficiency(process: Process) -> Figures:
    if (found := process.efficiency) is None:
        return []
    amounts = {"FLOP/s": found.flops_per_s, "FLOPs in a step": found.flops_per_step}
    figures = [("of the peak (MFU)", units.percent(found.mfu))] if found.mfu is not None else []
    return figures + [(title, units.amount(amount)) for title, amount in amounts.items() if amount]


def of_memory(process: Process) -> Figures:
    trend = process.checkup and process.checkup.memory_trend
    title = "peak of the whole process" + (f", {trend}" if trend in ("flat", "growing") else "")
    return [(title, units.size(process.peak_memory_bytes))] if process.peak_memory_bytes else []


def bar(shares: Mapping[str, float]) -> Bar:
    before = itertools.accumulate(shares.values(), initial=0.0)
    return [(name, left, share) for (name, share), left in zip(shares.items(), before, strict=False) if share]


def tensor_bar(process: Process) -> Bar:
    parts_bytes = process.memory_by_kind.parts_bytes() if process.memory_by_kind else {}
    return bar({kind: size / sum(parts_bytes.values()) for kind, size in parts_bytes.items() if size})


def device_bar(device: Device) -> Bar:
    exposed_us = device.communication_us - device.overlap_us
    parts_us = {
        "compute": device.compute_us - device.overlap_us,
        "overlap": device.overlap_us,
        "communication": exposed_us,
        "copies": device.busy_us - device.compute_us - exposed_us,
        "idle": device.idle_us,
    }
    return bar({name: round(max(us, 0) / device.span_us, 6) for name, us in parts_us.items()})
