"""Splits each step's time off its core into the job's own waiting and delays by other programs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import Floats, each, quantile, total
from envprof.store.snapshots import Noise
from envprof.store.steps import Rows

MAX_UNSURE = 0.95
_TICK_ERROR = 1.5  # the neighbours' time is counted in coarse ticks


class Load(NamedTuple):
    queued_ns: Floats  # for each row's step
    waiting_ns: Floats
    queued_share: float | None
    unsure_share: float


def measure(rows: Rows, evidence: Evidence, seen: Noise | None) -> Load:
    off_ns = _off_core_ns(rows)
    floor_ns, whole_ns = quantile(rows, off_ns, 0.1), total(rows)
    queued_ns = _queued_ns(rows, evidence.files.steps.rows, floor_ns, seen)
    if seen is None or queued_ns is None:
        # Where many steps are held up, even the least of them is, so the uneven part falls short.
        unsure = min(2 * _uneven(rows, off_ns), float(off_ns @ rows["count"]) / whole_ns, MAX_UNSURE)
        return Load(np.zeros(len(rows)), off_ns, None, round(unsure, 4))
    helpers_share = (seen.helpers_queued_ns or 0) / max(seen.watched_ns, 1)
    strangers_share = _strangers_share(evidence, seen, rows)
    blame = _blame(evidence, strangers_share, float(queued_ns @ rows["count"]) / whole_ns + helpers_share)
    queued_ns *= blame
    queued_share = float(queued_ns @ rows["count"]) / whole_ns
    waiting_ns = off_ns - queued_ns
    waiting_share = float(waiting_ns @ rows["count"]) / whole_ns
    starved_share = waiting_share * _starved(evidence, strangers_share)
    unsure = blame * helpers_share + (seen.stolen_share or 0) + starved_share
    # Any thread that loses its core while it holds the GIL makes the stepping thread wait.
    unsure += _uneven(rows, waiting_ns) * min(2 * queued_share, 1)
    unsure /= max(1 - queued_share, 1 - MAX_UNSURE)
    return Load(queued_ns, waiting_ns, round(queued_share, 4), round(min(unsure, MAX_UNSURE), 4))


def _uneven(rows: Rows, waiting_ns: Floats) -> float:
    """The share of the time in waits that differ from step to step. A busy machine causes only such waits."""
    return float(np.maximum(waiting_ns - quantile(rows, waiting_ns, 0.1), 0) @ rows["count"]) / total(rows)


def _off_core_ns(rows: Rows) -> Floats:
    return np.maximum(each(rows, "duration") - each(rows, "thread_cpu"), 0)


def _queued_ns(rows: Rows, every: Rows, floor_ns: float, seen: Noise | None) -> Floats | None:
    """The queue time is read every few steps. It is given to those steps that were off the core longest."""
    marks = [(m.step, m.queued_ns) for m in (seen.marks if seen else ()) if m.queued_ns is not None]
    if len(marks) < 2:
        return None
    if (every["count"] > 1).any():  # joined rows no longer lie between two readings
        marks = [marks[0], marks[-1]]
    steps, totals_ns = np.array(marks).T
    left_ns = np.r_[0, np.maximum(np.diff(totals_ns), 0), 0].astype(np.float64)
    spans, every_spans = (np.searchsorted(steps, found["index"], "right") for found in (rows, every))
    off_ns, every_off_ns = _off_core_ns(rows), _off_core_ns(every)
    queued_ns = np.zeros(len(rows))
    for low_ns, high_ns in ((floor_ns, np.inf), (0, floor_ns)):
        held = (np.clip(every_off_ns, low_ns, high_ns) - low_ns) * every["count"]
        held_ns = np.bincount(every_spans, held, len(left_ns))
        taken_ns = np.minimum(left_ns, held_ns)
        left_ns -= taken_ns
        # A wait between a step's start and the reading is in that step, but counted with the steps before.
        late_ns = np.minimum(left_ns[:-1], (held_ns - taken_ns)[1:])
        left_ns[:-1] -= late_ns
        taken_ns[1:] += late_ns
        shares = taken_ns / np.maximum(held_ns, 1)
        shares[[0, -1]] = taken_ns[1:-1].sum() / max(held_ns[1:-1].sum(), 1)  # steps beyond the readings
        queued_ns += (np.clip(off_ns, low_ns, high_ns) - low_ns) * shares[spans]
    return queued_ns


def _strangers_share(evidence: Evidence, seen: Noise, rows: Rows) -> float | None:
    """The share of the cores' time that other programs used.

    The job's other ranks are assumed as busy as this one.
    """
    cores = (evidence.process.hardware or {}).get("cores")
    if seen.neighbours_share is None or not cores:
        return None
    ranks = evidence.machine.local_ranks - 1 if evidence.machine else 0
    return float(max(seen.neighbours_share - ranks * total(rows, "process_cpu") / total(rows) / cores, 0))


def _blame(evidence: Evidence, strangers_share: float | None, queued_cores: float) -> float:
    """The part of the queueing that other programs can have caused. The rest is the job's own crowding."""
    machine = evidence.machine
    if strangers_share is None or not queued_cores or (machine and machine.throttled_share):
        return 1
    threads = (machine and machine.threads) or 1  # one neighbour can hold up several
    cores = (evidence.process.hardware or {})["cores"]
    return float(min(_TICK_ERROR * strangers_share * cores * threads / queued_cores, 1))


def _starved(evidence: Evidence, strangers_share: float | None) -> float:
    """The waiting that other programs may have caused, by delaying workers or using up the CPU quota."""
    machine, loader = evidence.machine, evidence.loader
    share = (machine and machine.throttled_share) or 0
    if loader and loader.workers and machine:
        # Workers that are still alive are counted among the neighbours.
        own = loader.workers / machine.cores if loader.persistent_workers else 0
        share += max((strangers_share or 0) - own, 0)
    return min(share, 1)
