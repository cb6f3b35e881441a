"""What a comparison needs of a process, kept in its summary."""

from __future__ import annotations

import statistics

import numpy as np

from envprof.analysis.baseline import device_clock, line_costs, machine_load
from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import ALL_PHASES, Floats, each_by_phase, mean, quantile, stretches, total
from envprof.analysis.steps import count
from envprof.store import steps
from envprof.summary.baseline import Baseline

STRETCHES = 16
STALL_FACTOR = 2  # a step this many times the median has stalled


def add(evidence: Evidence) -> None:
    process, files = evidence.process, evidence.files
    rows = files.steps.typical[files.steps.typical["duration_ns"] > 0]
    if not len(rows):
        return
    host_rows, seen = rows, evidence.noise
    if evidence.idle and evidence.idle.is_timed:
        rows = device_clock.retimed(rows, evidence.idle, STALL_FACTOR)
    load = machine_load.measure(rows, evidence, seen)
    phases_ns, blur = _without_queueing(each_by_phase(rows), load.queued_ns, rows)
    parts_ns = np.vstack([phases_ns, load.waiting_ns])
    stalled = phases_ns.sum(axis=0) > STALL_FACTOR * quantile(rows, phases_ns.sum(axis=0), 0.5)
    medians_ns = np.array([[quantile(rows, part_ns, 0.5)] for part_ns in parts_ns])
    usual_ns = np.where(stalled, np.minimum(parts_ns, medians_ns), parts_ns)
    stalls_ns = parts_ns - usual_ns
    *in_phases_ns, stall_waiting_ns = (stalls_ns * rows["count"]).sum(axis=1).tolist()
    stall_ns = sum(in_phases_ns)
    parts = stretches(rows, STRETCHES)

    def means_us(values_ns: Floats) -> list[float]:
        return [round(float(np.average(values_ns[p], weights=rows["count"][p])) / 1000, 2) for p in parts]

    # The marks are evenly spaced in time, so their harmonic mean follows the mean step. A median would
    # jump between a shared core's two speeds.
    calibrations_ns = [max(mark.calibration_ns, 1) for mark in seen.marks] if seen else []
    baseline = process.baseline = Baseline(
        steps=[count(rows[part]) for part in parts],
        phases_us={phase: means_us(usual_ns[n]) for n, phase in enumerate(ALL_PHASES)},
        waiting_us=means_us(usual_ns[-1]),
        stalls_us=means_us(stalls_ns[:-1].sum(axis=0)),
        stall_phases={
            p: round(ns / stall_ns, 4) for p, ns in zip(ALL_PHASES, in_phases_ns, strict=True) if ns
        },
        stall_waiting_share=round(min(stall_waiting_ns / stall_ns, 1), 4) if stall_ns else None,
        cpu_us=round(mean(rows, "process_cpu") / 1000, 2),
        thread_cpu_us=round(total(host_rows, "thread_cpu") / count(rows) / 1000, 2),
        queued_share=load.queued_share,
        unsure_share=load.unsure_share,
        phase_blur=round(blur, 4),
        yardstick_us=round(statistics.harmonic_mean(calibrations_ns) / 1000, 3) if calibrations_ns else None,
        recorded=bool((rows["flags"] & steps.RECORDED).any()),
        clock="host" if evidence.idle is None else "device" if evidence.idle.is_timed else "dispatch",
        threads=evidence.machine.threads if evidence.machine else None,
        batch_size=evidence.loader.batch_size if evidence.loader else None,
        workers=evidence.loader.workers if evidence.loader else None,
    )
    baseline.lines = line_costs.of(evidence, baseline)


def _without_queueing(phases_ns: Floats, queued_ns: Floats, rows: steps.Rows) -> tuple[Floats, float]:
    """Takes each step's time in the queue from the phases that ran long in it, and the rest from all alike.

    Also returns that rest, as a share of the time that remains.
    """
    floors_ns = np.array([[quantile(rows, phase_ns, 0.1)] for phase_ns in phases_ns])
    excess_ns = np.maximum(phases_ns - floors_ns, 0)
    taken_ns = excess_ns * np.minimum(queued_ns / np.maximum(excess_ns.sum(axis=0), 1), 1)
    phases_ns, rest_ns = phases_ns - taken_ns, np.maximum(queued_ns - taken_ns.sum(axis=0), 0)
    phases_ns = phases_ns * np.maximum(1 - rest_ns / np.maximum(phases_ns.sum(axis=0), 1), 0)
    return phases_ns, float(rest_ns @ rows["count"] / max(phases_ns.sum(axis=0) @ rows["count"], 1))
