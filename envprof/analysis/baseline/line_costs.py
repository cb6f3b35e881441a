"""The time per step on the user's costliest lines."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Iterator

import numpy as np

from envprof.analysis import lines
from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import Stacks, added, location
from envprof.store.samples import Frame, StackTime
from envprof.summary.baseline import Baseline, LineCost

_MAX_LINES = 40
_MAX_SOURCE_BYTES = 1 << 20

_Cost = tuple[Frame, str, float, int | None]  # line, phase, microseconds a step, samples


def of(evidence: Evidence, baseline: Baseline) -> list[LineCost]:
    stacks = evidence.derived(Stacks)
    stalls_us = float(np.average(baseline.stalls_us, weights=baseline.steps))
    costs: list[_Cost] = []
    for phase, each_us in baseline.phases_us.items():
        usual_us = evidence.lost_ns(1000 * float(np.average(each_us, weights=baseline.steps)), [phase]) / 1000
        found = lines.explain(evidence, [phase], usual_us * 1000) if phase in ("data", "other") else None
        times = stacks.during([phase])
        if found and found.probed:
            weights = added((chain[-1], ns) for chain, ns in found.every.items())
            scale = usual_us / (found.whole_ns or 1)
            if evidence.idle:  # a probe leaves out waits for the device
                scale = min(scale, 1 / 1000)
            costs += [(line, phase, scale * ns, None) for line, ns in weights.items()]
        elif not evidence.may_await_device([phase]):
            costs += _sampled(stacks, [time for time in times if time.step_kind != "slow"], phase, usual_us)
        slow = [time for time in times if time.step_kind == "slow"]
        costs += _sampled(stacks, slow, phase, stalls_us * baseline.stall_phases.get(phase, 0))
    joined: dict[tuple[Frame, str], LineCost] = {}
    for line, phase, step_us, samples in costs:
        blank = LineCost(location=location(line), checksum=None, phase=phase, step_us=0, samples=0)
        cost = joined.setdefault((line, phase), blank)
        cost.step_us = round(cost.step_us + step_us, 2)
        cost.samples = None if samples is None or cost.samples is None else cost.samples + samples
    kept = sorted((cost for cost in joined.values() if cost.step_us), key=lambda cost: -cost.step_us)
    _add_checksums(kept[:_MAX_LINES])
    return kept[:_MAX_LINES]


def _sampled(stacks: Stacks, times: list[StackTime], phase: str, step_us: float) -> Iterator[_Cost]:
    """Shares out the phase's time by the clocks among the lines that samples found in it."""
    whole_ns = sum(time.time_ns for time in times)
    for time in times:
        if chain := stacks[time.stack].chain:
            yield chain[-1], phase, step_us * time.time_ns / whole_ns, time.samples


def _add_checksums(costs: list[LineCost]) -> None:
    sources = {file: _source(file) for file in {cost.location.file for cost in costs}}
    for cost in costs:
        if 0 < cost.location.line <= len(source := sources[cost.location.file]):
            cost.checksum = zlib.crc32(source[cost.location.line - 1].strip())


def _source(file: str) -> list[bytes]:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(file):
            with open(file, "rb") as stream:
                return stream.read(_MAX_SOURCE_BYTES).splitlines()
    return []
