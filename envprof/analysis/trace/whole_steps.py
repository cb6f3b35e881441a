"""Narrows a trace to whole steps, so that what a window saw of an unfinished one stays out of the tables."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

import numpy as np

from envprof.tracefile.model import DEVICE_KINDS, MISSING, Kind, Trace


def only_these_steps(trace: Trace, numbers: Container[int]) -> Trace:
    """Host events count where they start, and device work where it was launched."""
    steps = trace.rows(Kind.STEP)
    wanted = [row for row in steps if trace.step_number(row) in numbers]
    if len(wanted) == len(steps):
        return trace
    keep = np.zeros(len(trace.kind), dtype=np.bool_)
    for row in wanted:
        keep |= (trace.start_ns >= trace.start_ns[row]) & (trace.start_ns < trace.end_ns[row])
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
