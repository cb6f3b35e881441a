"""`memory-growth`: memory that grows with every step, to the end of the run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import stretches
from envprof.analysis.stacks import Chain, heaviest, tidy
from envprof.analysis.steps import count
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.store import steps
from envprof.store.steps import Rows
from envprof.summary.findings import Figure, Finding, Severity, Trend

_STRETCHES = 6
_MIN_STEPS = 18
_WARM_UP_SHARE = 0.1
_MIN_BYTES = 24e6
_MIN_PART = 0.04  # of the memory in use
_JUMPS_SHARE = 0.7
_SOON_NS = 3600e9
_MIN_ENTRIES_A_STEP = 0.25
_KEPT_PARTS = (0.2, 3)  # of the growth; a list far larger than that was there before


class _Keeper(NamedTuple):
    chain: Chain
    has_graph: bool


@dataclass(frozen=True)
class _Course:
    """Memory in each stretch of the run. Passing peaks do not move the floors."""

    floors_bytes: list[int]
    medians_bytes: list[float]
    step_bytes: float
    step_ns: float
    last_bytes: int
    last_peak_bytes: int  # in the last stretch
    grows_in_jumps: bool  # in the second half

    @property
    def trend(self) -> Trend:
        floors = np.array(self.floors_bytes)
        least_bytes = max(_MIN_BYTES, _MIN_PART * floors[0])
        half = len(floors) // 2
        if np.ptp(floors) < least_bytes:
            return "flat"
        rises = np.diff(floors)
        # A cache that fills, or an allocator that settles, rises less and less.
        steady = rises > 0.3 * rises.mean()
        goes_on = steady[-1] and floors[-1] - floors[half] >= 0.5 * (floors[half - 1] - floors[0])
        grows = floors[-1] - floors[0] >= least_bytes and steady.mean() >= 0.8 and goes_on
        grows &= bool(np.all(np.diff(self.medians_bytes[::2]) > 0.5 * rises.mean()))
        # After a cache has filled, the allocator's later growth can pass for the rest of a leak. Only a leak
        # that comes in jumps, as once an epoch, may rest through the last stretch.
        if rises.max() > rises.sum() / 2 or not self.grows_in_jumps:
            grows &= self.last_peak_bytes - floors[-1] > 0.3 * rises.mean()
        return "growing" if grows else "changing"


def host_trend(evidence: Evidence) -> Trend | None:
    course = _course(_after_windows(evidence), "rss_bytes")
    return course.trend if course else None


@rule("memory-growth", needs={"steps"})
def find(evidence: Evidence) -> list[Finding]:
    machine, found = evidence.machine, []
    if (host := _course(_after_windows(evidence), "rss_bytes")) and host.trend == "growing":
        limit = (
            "the container's limit" if machine and machine.memory_limited else "the machine's memory is full"
        )
        left_bytes = machine.memory_left_bytes if machine else None
        found.append(_finding("Memory", host, left_bytes, limit, _keeper(evidence, host, on_host=True)))
    if (device := _course(evidence.rows, "device_allocated_bytes")) and device.trend == "growing":
        size_bytes = machine.device_memory_bytes if machine else None
        left_bytes = max(size_bytes - device.last_bytes, 0) if size_bytes else None
        keeper = _keeper(evidence, device, on_host=False)
        found.append(_finding("Device memory", device, left_bytes, "the device is full", keeper))
    return found


def _keeper(evidence: Evidence, course: _Course, *, on_host: bool) -> _Keeper | None:
    """The line whose list accounts for much of the growth or, failing that, collects autograd graphs."""
    fitting, with_graphs = {}, []
    for probe in evidence.probes.steps:
        for kept in probe.kept:
            if not probe.step or kept.entries < _MIN_ENTRIES_A_STEP * probe.step:
                continue
            step_bytes = (kept.host_bytes if on_host else kept.device_bytes) * kept.entries / probe.step
            keeper = _Keeper(tidy(kept.chain), kept.has_graph)
            if _KEPT_PARTS[0] <= step_bytes / course.step_bytes <= _KEPT_PARTS[1]:
                fitting[keeper] = step_bytes
            elif kept.has_graph:
                with_graphs.append(keeper)
    return heaviest(fitting) if fitting else with_graphs[0] if len(set(with_graphs)) == 1 else None


def _after_windows(evidence: Evidence) -> Rows:
    """A window's events take host memory. Between repeating windows, the floors leave that out."""
    every = evidence.files.steps.rows
    rows = evidence.rows[evidence.rows["flags"] & steps.RECORDED == 0]
    last_recorded = every["last_index"][every["flags"] & steps.RECORDED != 0].max(initial=0)
    later: Rows = rows.compress(rows["index"] > last_recorded)
    return later if 2 * count(later) >= count(rows) else rows


def _course(rows: Rows, column: str) -> _Course | None:
    rows = rows[rows[column] > 0]
    if len(rows):
        first, last = rows["index"].min(), rows["last_index"].max()
        rows = rows[rows["index"] >= first + int(_WARM_UP_SHARE * (last - first))]
    parts = stretches(rows, _STRETCHES)
    if count(rows) < _MIN_STEPS or len(parts) < _STRETCHES:
        return None
    lowest = rows[[part[rows[column][part].argmin()] for part in parts]]
    between = max(int(lowest["last_index"][-1] - lowest["last_index"][0]), 1)
    # On the wall clock, so that evaluation and stalls count towards the time left.
    elapsed_ns = int(np.ptp(rows["start_ns"]))
    return _Course(
        floors_bytes=lowest[column].tolist(),
        medians_bytes=[float(np.median(rows[column][part])) for part in parts],
        step_bytes=int(lowest[column][-1] - lowest[column][0]) / between,
        step_ns=elapsed_ns / max(int(np.ptp(rows["index"])), 1),
        last_bytes=int(rows[column][rows["last_index"].argmax()]),
        last_peak_bytes=int(rows[column][parts[-1]].max()),
        grows_in_jumps=_grows_in_jumps(rows[column][np.concatenate(parts[_STRETCHES // 2 :])]),
    )


def _grows_in_jumps(readings: NDArray[np.int64]) -> bool:
    """Whether one step for each stretch has most of the growth that stayed."""
    rises = np.sort(np.diff(np.minimum.accumulate(readings[::-1])[::-1]))
    return bool(rises[-(_STRETCHES // 2) :].sum() >= _JUMPS_SHARE * rises.sum())


def _finding(
    subject: str, course: _Course, left_bytes: int | None, limit: str, keeper: _Keeper | None
) -> Finding:
    message = f"{subject} grows by {units.size(course.step_bytes)} a step, to {units.size(course.last_bytes)}"
    figures = [
        Figure("growth a step", course.step_bytes, "bytes"),
        Figure("at the end", course.last_bytes, "bytes"),
    ]
    soon = False
    if left_bytes is not None:
        steps_left = left_bytes / course.step_bytes
        message += f": about {wording.duration(steps_left * course.step_ns)} until {limit}"
        figures.append(wording.time_figure("time left", steps_left * course.step_ns))
        figures.append(Figure("steps left", int(steps_left), "count"))
        soon = steps_left * course.step_ns < _SOON_NS
    advice = "Look for something kept from every step: a cache, a list, or a sum of losses without .item()."
    if keeper and keeper.has_graph:
        advice = "This list keeps tensors with their autograd graphs; store .item() or .detach(), or fewer."
    elif keeper:
        advice = "This list grows with every step; keep a summary, or only its newest entries."
    severity: Severity = "critical" if soon else "warning"
    chain = keeper.chain if keeper else ()
    return wording.finding(
        "memory-growth",
        message,
        advice,
        None,
        figures,
        chain=chain,
        severity=severity,
        subject=subject.lower(),
    )
