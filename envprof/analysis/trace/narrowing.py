"""Narrows a trace in time. Host events count where they start, and device work where it was launched."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

import numpy as np

from envprof.tracefile.model import DEVICE_KINDS, MISSING, Ints, Kind, Mask, Trace


def only_these_steps(trace: Trace, numbers: Container[int]) -> Trace:
    """This keeps what a window saw of an unfinished step out of the tables."""
    steps = trace.rows(Kind.STEP)
    wanted = [row for row in steps if trace.step_number(row) in numbers]
    if len(wanted) == len(steps):
        return trace
    keep = np.zeros(len(trace.kind), dtype=np.bool_)
    for row in wanted:
        keep |= (trace.start_ns >= trace.start_ns[row]) & (trace.start_ns < trace.end_ns[row])
    return _narrowed(trace, keep)


def first_events(trace: Trace, rows: Ints, count: int) -> Trace:
    """Up to the moment at which `count` of `rows` have started."""
    return _narrowed(trace, trace.start_ns < np.partition(trace.start_ns[rows], count)[count])


def _narrowed(trace: Trace, keep: Mask) -> Trace:
    launches, work = trace.rows(Kind.RUNTIME), trace.rows(*DEVICE_KINDS)
    launch_ids, work_ids = trace.arg("correlation", launches), trace.arg("correlation", work)
    launched = np.isin(work_ids, launch_ids) & (work_ids != MISSING)
    keep[work[launched]] = np.isin(work_ids[launched], launch_ids[keep[launches]])
    return replace(
        trace,
        kind=trace.kind[keep],
        name=trace.name[keep],
        thread=trace.thread[keep],
        start_ns=trace.start_ns[keep],
        end_ns=trace.end_ns[keep],
        args={column: values[keep] for column, values in trace.args.items()},
    )
