"""Tensor memory per device: by operator, over time, and at its peak."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from envprof.analysis.trace import frames, modules
from envprof.analysis.trace.arrays import groups, take, to_us
from envprof.analysis.trace.blocks import History, history
from envprof.analysis.trace.sums import Sums
from envprof.analysis.trace.view import Scopes, TraceView
from envprof.store.samples import Frame
from envprof.summary.detail import LiveBlocks, Memory, MemorySeries, OperatorMemory
from envprof.tracefile.model import MISSING, Ints, Kind

_POINTS = 300
_CPU = 0
# c10's DeviceType. ROCm's builds say cuda too.
_DEVICE_TYPES = {_CPU: "cpu", 1: "cuda", 6: "hip", 12: "xpu", 13: "mps", 15: "hpu", 19: "mtia", 20: "private"}


class MemoryTotals:
    def __init__(self) -> None:
        self._devices: defaultdict[tuple[int, int], _OneDevice] = defaultdict(_OneDevice)

    def add(self, view: TraceView) -> None:
        trace = view.trace
        rows = trace.rows(Kind.ALLOCATION)
        for device_type, positions in groups(trace.arg("device_type", rows)):
            of_type = rows[positions]
            for index, chosen in groups(trace.arg("device_id", of_type) * (device_type != _CPU)):
                events = history(trace, of_type[chosen], on_cpu=device_type == _CPU)
                if len(events.rows):
                    self._devices[device_type, index].add(view, events, _device_name(device_type, index))

    def devices(self) -> list[Memory]:
        return [self._devices[key].result() for key in sorted(self._devices)]


def _device_name(device_type: int, index: int) -> str:
    name = _DEVICE_TYPES.get(device_type, f"device type {device_type}")
    return name if device_type == _CPU or index < 0 else f"{name}:{index}"


class _OneDevice:
    def __init__(self) -> None:
        self._operators: Sums[str | None] = Sums()
        self._peaks_bytes: dict[str | None, int] = {}
        self._highest: Memory | None = None

    def add(self, view: TraceView, events: History, device: str) -> None:
        trace, change = view.trace, events.change_bytes
        at_ns = trace.start_ns[events.rows]
        owner = view.nodes.around(trace.thread[events.rows], at_ns, at_ns)
        # A runtime call is a part of its operator.
        is_owner = trace.kind[view.tree.rows] != Kind.RUNTIME
        owner = view.tree.nearest(owner, is_owner)
        self._operators.add(
            take(view.nodes.name, owner),
            lambda name: None if name == MISSING else trace.names[name],
            allocations=change > 0,
            allocated_bytes=np.maximum(change, 0),
            freed_bytes=np.maximum(-change, 0),
        )
        self._add_callers(view, events, owner)
        if self._highest is None or events.in_use_bytes.max() > self._highest.peak_bytes:
            self._highest = _at_peak(view, events, owner, device)

    def _add_callers(self, view: TraceView, events: History, owner: Ints) -> None:
        """Adds each event to every call around it.

        The events are ordered so that each call's are consecutive.
        """
        order = np.argsort(view.trace.thread[events.rows], kind="stable")
        change, node = events.change_bytes[order], owner[order]
        level = np.append(0, np.cumsum(change))
        size = len(view.tree.rows)
        first, top = np.full(size, len(change)), np.full(size, level.min())
        allocated = np.zeros(size, dtype=np.int64)
        event = np.arange(len(change))
        while len(event := event[node[event] != MISSING]):
            np.minimum.at(first, node[event], event)
            np.maximum.at(top, node[event], level[event + 1])
            np.add.at(allocated, node[event], np.maximum(change[event], 0))
            node[event] = view.tree.parent[node[event]]
        calls = np.flatnonzero((allocated > 0) & ~view.is_repeat)
        names, added = view.trace.names, top[calls] - level[first[calls]]
        self._operators.add(view.nodes.name[calls], names.__getitem__, total_bytes=allocated[calls])
        for name, positions in groups(view.nodes.name[calls]):
            so_far = self._peaks_bytes.get(names[name], 0)
            self._peaks_bytes[names[name]] = max(so_far, int(added[positions].max()))

    def result(self) -> Memory:
        memory = self._highest
        assert memory
        operators = [
            OperatorMemory(
                name=name,
                allocations=sums["allocations"],
                allocated_bytes=sums["allocated_bytes"],
                freed_bytes=sums["freed_bytes"],
                total_allocated_bytes=None if name is None else sums["total_bytes"],
                peak_bytes=None if name is None else self._peaks_bytes.get(name, 0),
            )
            for name, sums in self._operators.by_key.items()
        ]
        memory.operators = sorted(
            operators, key=lambda row: (-row.allocated_bytes, -(row.peak_bytes or 0), row.name or "")
        )
        memory.allocated_bytes = sum(row.allocated_bytes for row in operators)
        memory.freed_bytes = sum(row.freed_bytes for row in operators)
        return memory


def _at_peak(view: TraceView, events: History, owner: Ints, device: str) -> Memory:
    """Describes the peak in one file. The sums over all files are filled in later."""
    trace = view.trace
    at_ns, done = trace.start_ns[events.rows], int(events.in_use_bytes.argmax())
    recorded = trace.rows(Kind.STEP, Kind.OPERATOR, Kind.RANGE, Kind.ALLOCATION)
    start_ns, end_ns = int(trace.start_ns[recorded].min()), int(trace.end_ns[recorded].max())
    peak_bytes, alive = int(events.in_use_bytes[done]), None
    if events.released_by is not None:
        blocks = np.flatnonzero((events.change_bytes[:done] > 0) & (events.released_by[:done] >= done))
        alive = _live_blocks(view, events.rows[blocks], owner[blocks], events.change_bytes[blocks])
    return Memory(
        device=device,
        allocated_bytes=0,
        freed_bytes=0,
        peak_bytes=peak_bytes,
        peak_at_us=to_us(int(at_ns[done - 1]) - start_ns) if done else 0.0,
        earlier_bytes=peak_bytes - sum(b.size_bytes for b in alive or ()) if events.knows_earlier else None,
        alive_at_peak=alive,
        operators=[],
        series=_series(at_ns - start_ns, events.in_use_bytes, end_ns - start_ns),
    )


def _series(at_ns: Ints, in_use_bytes: Ints, span_ns: int) -> MemorySeries:
    point_ns = span_ns // _POINTS + 1
    point = at_ns // point_ns
    highest = in_use_bytes[np.searchsorted(point, np.arange(span_ns // point_ns + 1))]  # as each one begins
    np.maximum.at(highest, point, in_use_bytes[1:])
    return MemorySeries(point_us=to_us(point_ns), in_use_bytes=highest.tolist())


def _live_blocks(view: TraceView, rows: Ints, owner: Ints, sizes_bytes: Ints) -> list[LiveBlocks]:
    trace, unknown = view.trace, np.full(len(rows), MISSING)

    def held_by(scopes: Scopes) -> Ints:
        """A gradient counts for what made its autograd node."""
        scope, is_backward = view.attribute(scopes)
        direct = scopes.around(trace.thread[rows], trace.start_ns[rows], trace.start_ns[rows])
        return np.where(take(is_backward.astype(np.int8), owner) == 1, take(scope, owner), direct)

    line = take(view.lines.name, held_by(view.lines)) if view.lines else unknown
    numbers, called = modules.identify(view.modules, trace.names) if view.modules else (unknown, [])
    module = take(numbers, held_by(view.modules)) if view.modules else unknown
    operator = take(view.nodes.name, _asker(view, owner))
    counts: Counter[tuple[str | None, str | None, Frame | None]] = Counter()
    sizes = counts.copy()
    for its_operator, its_module, its_line, size in np.stack(
        [operator, module, line, sizes_bytes], 1
    ).tolist():
        key = (
            None if its_operator == MISSING else trace.names[its_operator],
            None if its_module == MISSING else frames.path_text(called[its_module].path),
            None if its_line == MISSING else frames.place(trace.names[its_line]),
        )
        counts[key] += 1
        sizes[key] += size
    return [
        LiveBlocks(
            operator=name,
            module=path,
            file=place.file if place else None,
            line=place.line if place else None,
            blocks=counts[name, path, place],
            size_bytes=size,
        )
        for (name, path, place), size in sizes.most_common()
    ]


def _asker(view: TraceView, owner: Ints) -> Ints:
    """The outermost of the ATen operators around an allocation: `aten::empty` would say nothing."""
    is_aten = np.array([name.startswith("aten::") for name in view.trace.names])[view.nodes.name]
    is_outermost = ~is_aten | (view.tree.parent == MISSING) | ~is_aten[view.tree.parent]
    return view.tree.nearest(owner, is_outermost)
