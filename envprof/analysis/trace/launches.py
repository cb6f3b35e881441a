"""Joins work on a device to the runtime call and the operator that started it."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from envprof.analysis.trace.arrays import find, groups, named, take, to_us
from envprof.analysis.trace.nesting import Tree
from envprof.summary.trace import Synchronisation
from envprof.tracefile.model import DEVICE_KINDS, MISSING, Ints, Kind, Mask, Trace

_LAUNCH = re.compile(r"Launch\w*Kernel|KernelLaunch|GraphLaunch|^runFunction")
_CAPTURE_EDGES = (re.compile("StreamBeginCapture"), re.compile("StreamEndCapture"))
# Copies without "Async" in their name also return only when the device is done.
WAIT = re.compile(r"[sS]ynchronize|^(?:cuda|cu|hip)Memcpy(?!\w*Async)|^ur(?:EventWait|QueueFinish)$")


@dataclass(frozen=True)
class DeviceWork:
    """Every kernel, copy and fill."""

    rows: Ints
    launch: Ints
    """The row of the runtime call, or MISSING."""
    owner: Ints
    """The tree node of the operator or range, or MISSING."""


def link(trace: Trace, tree: Tree) -> DeviceWork:
    rows = trace.rows(*DEVICE_KINDS)
    if not len(rows):
        return DeviceWork(rows, rows, rows)
    is_call = trace.kind[tree.rows] == Kind.RUNTIME
    calls = np.flatnonzero(is_call)
    correlation = trace.arg("correlation", rows)
    call = take(calls, find(correlation, trace.arg("correlation", tree.rows[calls])))
    launch = take(tree.rows, call)
    owner = tree.nearest(call, ~is_call).astype(np.int64)

    # With no launch inside an operator to go by, use the operator's id on the device event.
    orphans = np.flatnonzero(owner == MISSING)
    if len(orphans):
        ids = trace.arg("external_id", rows[orphans])
        claimed = find(ids, trace.arg("external_id", tree.rows))
        claimed_rows = take(tree.rows, claimed)
        launched_ns = take(trace.start_ns, launch[orphans])
        began_ns, ended_ns = take(trace.start_ns, claimed_rows), take(trace.end_ns, claimed_rows)
        during = (began_ns <= launched_ns) & (launched_ns <= ended_ns)
        # Some versions of 2023 put the correlation id in that field, where it names an unrelated operator.
        credible = np.where(launch[orphans] == MISSING, ids != correlation[orphans], during)
        owner[orphans] = np.where(credible, claimed, MISSING)
    return DeviceWork(rows, launch, owner)


def _is_captured(trace: Trace, calls: Ints) -> Mask:
    """Whether each runtime call was made while a graph was captured, and so started nothing."""
    begins, ends = (
        np.sort(trace.start_ns[calls[named(trace, calls, pattern.search)]]) for pattern in _CAPTURE_EDGES
    )
    start_ns = trace.start_ns[calls]
    begun, ended = np.searchsorted(begins, start_ns), np.searchsorted(ends, start_ns)
    began_earlier = len(ends) > 0 and (not len(begins) or ends[0] < begins[0])
    return np.asarray(begun + began_earlier > ended)


class LaunchTotals:
    def __init__(self) -> None:
        self.launches = 0
        self.launches_without_kernel = 0
        self.kernels_without_launch = 0
        self.launch_ns = self.graph_launches = 0
        self.earlier_ns = 0  # of the device's work that was launched before the trace began
        self._wait_calls: Counter[tuple[str, str | None]] = Counter()
        self._wait_ns: Counter[tuple[str, str | None]] = Counter()

    def add(self, trace: Trace, tree: Tree, work: DeviceWork) -> None:
        is_call = trace.kind[tree.rows] == Kind.RUNTIME
        calls = np.flatnonzero(is_call)
        call_rows = tree.rows[calls]
        is_launch = named(trace, call_rows, _LAUNCH.search)
        # A runtime call may hold the driver call that does its work; the two are one launch or wait.
        outer = take(tree.rows, tree.parent[calls])
        inner = (outer != MISSING) & (trace.kind[outer] == Kind.RUNTIME)
        repeats_launch = inner & is_launch & named(trace, outer, _LAUNCH.search)
        served = find(trace.arg("correlation", call_rows), trace.arg("correlation", work.rows)) != MISSING
        served[np.searchsorted(calls, tree.parent[calls[repeats_launch & served]])] = True
        is_launch &= ~repeats_launch & ~_is_captured(trace, call_rows)
        self.launch_ns += int(trace.duration_ns(call_rows[is_launch]).sum())
        self.graph_launches += int(
            (is_launch & named(trace, call_rows, lambda name: "GraphLaunch" in name)).sum()
        )
        self.launches += int(is_launch.sum())
        self.launches_without_kernel += int((is_launch & ~served).sum())
        is_kernel = trace.kind[work.rows] == Kind.KERNEL
        self.kernels_without_launch += int((is_kernel & (work.launch == MISSING)).sum())

        launched_ns = trace.start_ns[work.rows[work.launch != MISSING]]
        if len(launched_ns):
            is_earlier = (work.launch == MISSING) & (trace.start_ns[work.rows] < launched_ns.min())
            self.earlier_ns += int(trace.duration_ns(work.rows[is_earlier]).sum())

        waits = calls[named(trace, call_rows, WAIT.search) & ~(inner & named(trace, outer, WAIT.search))]
        self._add_waits(trace, tree.rows[waits], take(tree.rows, tree.nearest(waits, ~is_call)))

    def _add_waits(self, trace: Trace, rows: Ints, operator_rows: Ints) -> None:
        for operator, by_operator in groups(take(trace.name, operator_rows)):
            for name, positions in groups(trace.name[rows[by_operator]]):
                key = trace.names[name], None if operator == MISSING else trace.names[operator]
                self._wait_calls[key] += len(positions)
                self._wait_ns[key] += int(trace.duration_ns(rows[by_operator[positions]]).sum())

    def synchronisations(self) -> list[Synchronisation]:
        waits = [
            Synchronisation(
                name=name, operator=operator, calls=calls, total_us=to_us(self._wait_ns[name, operator])
            )
            for (name, operator), calls in self._wait_calls.items()
        ]
        return sorted(waits, key=lambda wait: (-wait.total_us, wait.name, wait.operator or ""))
