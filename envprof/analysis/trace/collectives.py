"""Collectives. Up to three events describe one: the call, its parameters and the backend's range."""

from __future__ import annotations

import bisect
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from envprof.analysis.trace.arrays import named, to_us
from envprof.analysis.trace.devices import is_communication
from envprof.analysis.trace.view import TraceView
from envprof.summary.detail import Collective
from envprof.tracefile import payloads
from envprof.tracefile.model import MISSING, Ints, Kind, Payload

# Backends and versions spell them in many ways. The first that a name holds is meant.
_NAMES = (
    *("reduce_scatter", "all_reduce", "all_gather", "all_to_all", "broadcast", "barrier"),
    *("gather", "scatter", "reduce", "send", "recv"),
)
_ON_THE_HOST = ("gloo:", "mpi:")  # their ranges last until the work is done; others only launch it
_MAX_OVERTAKEN = 64
_MAX_WAITING = 4096
_UNKNOWN = Payload()


@dataclass
class _Event:
    node: int
    name: str
    thread: int
    start_ns: int
    end_ns: int
    payload: Payload


@dataclass
class _Call:
    name: str
    first: _Event
    host_ns: int | None
    ranges: list[_Event]
    parameters: Payload = _UNKNOWN
    noted_bytes: int | None = None  # by torch's flight recorder, for ranges that have no dtypes

    @property
    def size_bytes(self) -> int | None:
        if self.name == "barrier":
            return None
        in_ranges = _sum(event.payload.size_bytes for event in self.ranges)
        sizes = (self.parameters.size_bytes, in_ranges, self.noted_bytes)
        return next((size for size in sizes if size is not None), None)


@dataclass
class _Sums:
    calls: int = 0
    size_bytes: int | None = None
    total_ns: int | None = None
    host_ns: int | None = None


class CollectiveTotals:
    def __init__(self) -> None:
        self._sums: defaultdict[tuple[str, str | None, int | None], _Sums] = defaultdict(_Sums)

    def add(self, view: TraceView) -> None:
        if not view.trace.payloads:
            return
        events = _events(view)
        calls = [
            _Call(name, event, event.end_ns - event.start_ns, [])
            for event in events
            if event.name.startswith(payloads.ISSUE) and (name := _plain_name(event.name))
        ]
        _add_group_notes(view, calls)
        calls += _add_parts(calls, events)
        kernels_ns = _communication_ns(view)
        for call in calls:
            waits_ns = (r.end_ns - r.start_ns for r in call.ranges if r.name.startswith(_ON_THE_HOST))
            sums = self._sums[call.name, call.parameters.group, call.parameters.group_size]
            sums.calls += 1
            sums.size_bytes = _sum([sums.size_bytes, call.size_bytes])
            sums.total_ns = _sum([sums.total_ns, int(kernels_ns[call.first.node]) or _sum(waits_ns)])
            sums.host_ns = _sum([sums.host_ns, call.host_ns])

    def collectives(self) -> list[Collective]:
        found = [
            Collective(
                name=name,
                group=group,
                group_size=group_size,
                calls=sums.calls,
                size_bytes=sums.size_bytes,
                total_us=None if sums.total_ns is None else to_us(sums.total_ns),
                host_us=None if sums.host_ns is None else to_us(sums.host_ns),
            )
            for (name, group, group_size), sums in self._sums.items()
        ]
        return sorted(found, key=lambda row: (-(row.total_us or 0), row.name, row.group or ""))


def _sum(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _plain_name(event_name: str) -> str | None:
    letters = re.sub("[^a-z]", "", event_name.rpartition(":")[2].lower())
    return next((name for name in _NAMES if name.replace("_", "") in letters), None)


def _events(view: TraceView) -> list[_Event]:
    trace, nodes = view.trace, view.nodes
    payload = trace.arg("payload", nodes.rows)
    chosen = np.flatnonzero(payload != MISSING)
    chosen = chosen[np.argsort(nodes.start_ns[chosen], kind="stable")]
    columns = (column[chosen] for column in (nodes.name, nodes.thread, nodes.start_ns, nodes.end_ns, payload))
    return [
        _Event(node, trace.names[name], thread, start_ns, end_ns, trace.payloads[its])
        for node, name, thread, start_ns, end_ns, its in np.stack([chosen, *columns], 1).tolist()
    ]


def _add_group_notes(view: TraceView, calls: list[_Call]) -> None:
    """Matches each note to the nearest call. A note is timed by another clock, so it may lie just outside."""
    trace = view.trace
    notes = trace.rows(Kind.GROUP_NOTE)
    notes = notes[np.argsort(trace.start_ns[notes], kind="stable")]
    noted = [call for call in calls if call.name not in ("send", "recv")]
    starts_ns = [call.first.start_ns for call in noted]
    for number, note in enumerate(notes.tolist() if noted else ()):
        at_ns = int(trace.start_ns[note])
        after = bisect.bisect(starts_ns, at_ns)
        near = [noted[number]] if len(notes) == len(noted) else noted[max(after - 1, 0) : after + 1]
        call = min(near, key=lambda call: max(call.first.start_ns - at_ns, at_ns - call.first.end_ns))
        payload = trace.payloads[trace.args["payload"][note]]
        call.parameters = Payload(group=payload.group, group_size=payload.group_size)
        call.noted_bytes = _sum([call.noted_bytes, payload.size_bytes])  # gloo can split a call


def _add_parts(calls: list[_Call], events: list[_Event]) -> list[_Call]:
    """Gives the calls their parameters and ranges. Returns a call for each range that has none."""
    by_node = {call.first.node: call for call in calls}
    on_thread: dict[int, _Call] = {}
    waiting: deque[_Call] = deque()  # for one of gloo's threads to take them up
    scattering = None
    alone = []
    for event in events:
        call = on_thread.get(event.thread)
        call = call if call and event.start_ns <= call.first.end_ns else None
        if event.node in by_node:
            on_thread[event.thread] = by_node[event.node]
            waiting.append(by_node[event.node])
        elif event.name == payloads.PARAMETERS:
            if call and call.parameters.size_bytes is None:
                call.parameters = event.payload
        elif not event.name.startswith(payloads.ISSUE):
            name = _plain_name(event.name) or event.name.partition(":")[2]
            if call is None and event.name.startswith(_ON_THE_HOST):
                call = _taken_up(waiting, name, event) or (scattering if name == "all_reduce" else None)
            if call is None:
                alone.append(_Call(name, event, None, [event]))
                continue
            call.ranges.append(event)
            scattering = call if call.name == "reduce_scatter" else scattering
    return alone


def _taken_up(waiting: deque[_Call], name: str, event: _Event) -> _Call | None:
    """Finds the call whose work `event` is: the oldest with its input, or else the oldest of its kind."""
    while waiting and (waiting[0].ranges or len(waiting) > _MAX_WAITING):
        waiting.popleft()
    # gloo does a reduce_scatter as one or more all_reduces.
    names = (name, "reduce_scatter") if name == "all_reduce" else (name,)
    fitting = (call for call in waiting if call.name in names and not call.ranges)
    oldest = itertools.islice(fitting, _MAX_OVERTAKEN)
    return min(
        oldest, key=lambda call: event.payload.shapes[1:-1] not in call.first.payload.shapes, default=None
    )


def _communication_ns(view: TraceView) -> Ints:
    """For each node, the time of the communication kernels launched beneath it."""
    owner = np.where(named(view.trace, view.work.rows, is_communication), view.work.owner, MISSING)
    return view.tree.sums_beneath(view.device_ns_by(owner))
