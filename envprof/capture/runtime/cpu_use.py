"""How fast the machine runs, and what else it does. A comparison of two runs rests on both.

A thread that spins while it waits for a starved helper looks busy, one that waits for a starved DataLoader
worker looks asleep, and one on a slowed core looks as if it had more to do. Each would pass for slower code.
"""

from __future__ import annotations

import contextlib
import sys
from typing import NamedTuple

from envprof.capture.runtime import procfs
from envprof.originals import open, os, time
from envprof.store import snapshots

_MAX_THREADS = 1024
_MIN_TICKS = 10  # /proc/stat counts in hundredths of a second
_CALIBRATION_WORK = range(1000, 1300)


class _Ticks(NamedTuple):
    busy: float
    idle: float
    stolen: float
    own: float


class Reading(NamedTuple):
    time_ns: int
    queued_ns: dict[int, int]  # by thread
    ticks: _Ticks | None


def calibration_ns() -> int:
    """The time for a fixed piece of work, the second time that it is done, when the caches hold it."""
    sum(_CALIBRATION_WORK)
    started_ns = time.perf_counter_ns()
    sum(_CALIBRATION_WORK)
    return time.perf_counter_ns() - started_ns


def between(
    first: Reading, last: Reading, stepping_thread: int, marks: list[snapshots.Mark]
) -> snapshots.Noise:
    helpers_ns = sum(
        max(queued_ns - first.queued_ns.get(thread, 0), 0)
        for thread, queued_ns in last.queued_ns.items()
        if thread != stepping_thread
    )
    stolen = neighbours = None
    if first.ticks and last.ticks:
        spent = _Ticks(*(after - before for after, before in zip(last.ticks, first.ticks, strict=True)))
        if spent.busy >= _MIN_TICKS and spent.idle >= 0 and spent.stolen >= 0:
            stolen = spent.stolen / (spent.busy + spent.stolen)
            neighbours = max(spent.busy - spent.own, 0) / (spent.busy + spent.idle + spent.stolen)
    return snapshots.Noise(
        watched_ns=last.time_ns - first.time_ns,
        helpers_queued_ns=helpers_ns if last.queued_ns else None,
        stolen_share=stolen,
        neighbours_share=neighbours,
        marks=marks,
    )


def read() -> Reading:
    queued_ns = {}
    with contextlib.suppress(OSError):
        for thread in map(int, os.listdir("/proc/self/task")[:_MAX_THREADS]):
            if (found_ns := procfs.run_queue_ns(thread)) is not None:
                queued_ns[thread] = found_ns
    return Reading(time.perf_counter_ns(), queued_ns, _ticks())


def _ticks() -> _Ticks | None:
    if sys.platform != "linux":
        return None
    try:
        cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        with open("/proc/stat") as file:
            rows = [words[1:9] for line in file if (words := line.split(None, 9)) and words[0] in cores]
        columns = [sum(map(int, column)) for column in zip(*rows, strict=True)]
        user, nice, system, idle, io, irq, soft_irq, stolen = columns
    except (OSError, ValueError):  # a sandbox's /proc may hold anything
        return None
    own = sum(os.times()[:4]) * os.sysconf("SC_CLK_TCK")
    return _Ticks(user + nice + system + irq + soft_irq, idle + io, stolen, own)
