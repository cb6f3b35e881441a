"""How long each step's collectives were in progress, which is mostly the wait for the last rank to arrive."""

from __future__ import annotations

from envprof.analysis.trace.arrays import named, sum_by
from envprof.analysis.trace.devices import is_communication
from envprof.analysis.trace.intervals import union
from envprof.tracefile.model import Kind, Trace


def collective_ns(trace: Trace) -> list[int]:
    """One time for each step, or for a whole trace without steps. Empty if there is no collective."""
    rows = trace.rows(Kind.KERNEL)
    rows = rows[named(trace, rows, is_communication)]
    if not len(rows):
        rows = trace.rows(Kind.OPERATOR, Kind.RANGE)
        rows = rows[named(trace, rows, lambda name: name.startswith(("gloo:", "mpi:")))]
    if not len(rows):
        return []
    busy = union(trace.start_ns[rows], trace.end_ns[rows])
    steps = max(len(trace.rows(Kind.STEP)), 1)
    return [int(ns) for ns in sum_by(trace.step_at(busy.start_ns), busy.end_ns - busy.start_ns, steps)]
