"""The numbers of one process's trace files, with one file in memory at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envprof import units
from envprof.analysis.trace.arrays import to_us
from envprof.analysis.trace.devices import DeviceTotals
from envprof.analysis.trace.launches import LaunchTotals, link
from envprof.analysis.trace.narrowing import only_these_steps
from envprof.analysis.trace.nesting import nest
from envprof.analysis.trace.operators import TABLE_KINDS, OperatorTotals
from envprof.analysis.trace.option_totals import DetailTotals, Folded
from envprof.analysis.trace.steps import StepTotals
from envprof.analysis.trace.view import TraceView
from envprof.analysis.trace.waits import collective_ns
from envprof.messages import InputError, Message
from envprof.summary.detail import Detail
from envprof.summary.run import Steps
from envprof.summary.trace import Device, Operator, TraceDetail
from envprof.tracefile.model import Kind, Trace
from envprof.tracefile.read import read_trace
from envprof.tracefile.source import Progress

_NOTABLE_SHARE = 0.05


@dataclass(frozen=True)
class TraceNumbers:
    operators: list[Operator]
    devices: list[Device] | None
    """Empty if no device was used; None if kernels were launched and none was recorded."""
    steps: Steps
    detail: TraceDetail
    extras: Detail | None
    """Every part that the files have the events for."""
    folded: Folded
    messages: list[Message]
    metadata: dict[str, Any]
    """The files' top-level keys, with the first file's value for each."""
    collective_ns: list[int]
    """For each step."""


def analyse(
    paths: Sequence[Path],
    progress: Progress | None = None,
    *,
    only_steps: Container[int] | None = None,
    unreadable: dict[Path, InputError] | None = None,
    on_view: Callable[[TraceView], None] = lambda view: None,
) -> TraceNumbers:
    """Raises InputError if a file cannot be read or is no trace, or else puts that error in `unreadable`."""
    totals = _Totals()
    for path, file_progress in each_file(paths, progress):
        try:
            trace = read_trace(path, file_progress)
        except InputError as error:
            if unreadable is None:
                raise
            unreadable[path] = error
            continue
        totals.add(path, view := view_of(trace, only_steps))
        on_view(view)
        del trace, view
    return totals.result()


def views(paths: Sequence[Path], only_steps: Container[int] | None = None) -> list[TraceView]:
    """Reads the files again, for a rule that queries their events."""
    return [view_of(read_trace(path), only_steps) for path in paths]


def view_of(trace: Trace, only_steps: Container[int] | None = None) -> TraceView:
    trace = trace if only_steps is None else only_these_steps(trace, only_steps)
    tree = nest(trace, trace.rows(*TABLE_KINDS))
    return TraceView(trace, tree, link(trace, tree))


def each_file(paths: Sequence[Path], progress: Progress | None) -> Iterator[tuple[Path, Progress | None]]:
    """Each path with a callback that reports its progress as a part of the whole."""
    if progress is None:
        yield from ((path, None) for path in paths)
        return
    sizes = [_size_bytes(path) for path in paths]
    before, total = 0, sum(sizes)

    def file_progress(done: int, _: int) -> None:
        progress(before + done, max(total, before + done))

    for path, size in zip(paths, sizes, strict=True):
        yield path, file_progress
        before += size


def _size_bytes(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_size
    return 0


def _earlier_work(devices: list[Device], earlier_us: float) -> Iterator[Message]:
    busy_us = sum(device.busy_us for device in devices)
    if busy_us and earlier_us > _NOTABLE_SHARE * busy_us:
        text = (
            f"{units.percent(min(earlier_us / busy_us, 1))} of the device's time is work that was "
            "launched before the "
            "trace began, so it has no operator. Synchronise the device before recording starts."
        )
        yield Message("trace-earlier-work", text)
    if waited_us := max((device.earlier_wait_us or 0 for device in devices), default=0):
        text = (
            f"The trace begins with a wait of {units.duration(waited_us)} for work that it does not "
            "show. That time "
            "counts as idle for an unknown reason, and findings leave it out."
        )
        yield Message("trace-earlier-work", text)


class _Totals:
    def __init__(self) -> None:
        self._operators = OperatorTotals()
        self._devices = DeviceTotals()
        self._launches = LaunchTotals()
        self._steps = StepTotals()
        self._extras = DetailTotals()
        self._collective_ns: list[int] = []
        self._events = 0
        self._kernels = 0
        self._messages: list[Message] = []
        self._metadata: dict[str, Any] = {}

    def add(self, path: Path, view: TraceView) -> None:
        trace, tree, work = view.trace, view.tree, view.work
        self._operators.add(trace, tree, work)
        self._devices.add(trace, work)
        self._launches.add(trace, tree, work)
        self._steps.add(trace)
        self._extras.add(view)
        self._collective_ns += collective_ns(trace)
        self._events += trace.event_count
        self._kernels += len(trace.rows(Kind.KERNEL))
        self._messages += trace.messages
        self._metadata = {**trace.metadata, **self._metadata}
        if (trace.kind == Kind.OTHER).all():
            text = (
                f"{path.name} holds no operator, range or kernel, so it adds nothing to the tables. "
                "Check that torch.profiler wrote it and that the job ran while it recorded."
            )
            self._messages.append(Message("trace-empty", text))

    def result(self) -> TraceNumbers:
        launches = self._launches
        devices: list[Device] | None = self._devices.devices()
        messages = list(self._messages)
        if launches.launches and not self._kernels:
            devices = None
            text = (
                f"The trace has {launches.launches} kernel launch(es) and no kernel, so device time is "
                "unknown. Device tracing probably failed: check that no other profiler is attached and "
                "that the driver permits profiling."
            )
            messages.append(Message("trace-no-kernels", text))
        elif launches.launches_without_kernel:
            text = (
                f"{launches.launches_without_kernel} of {launches.launches} kernel launches have no kernel "
                "in the trace, so device time may be too low. Synchronise the device before recording ends."
            )
            messages.append(Message("trace-kernels-missing", text))
        messages += _earlier_work(devices or [], to_us(launches.earlier_ns))
        return TraceNumbers(
            operators=self._operators.operators(has_device=bool(devices)),
            devices=devices,
            steps=self._steps.steps(),
            detail=TraceDetail(
                events=self._events,
                steps=self._steps.each,
                launches=launches.launches,
                mean_launch_us=to_us(launches.launch_ns / launches.launches) if launches.launches else None,
                graph_launches=launches.graph_launches,
                launches_without_kernel=launches.launches_without_kernel,
                kernels_without_launch=launches.kernels_without_launch,
                unattributed_device_us=to_us(self._operators.unattributed_device_ns) if devices else None,
                synchronisations=launches.synchronisations(),
            ),
            extras=self._extras.detail(has_device=bool(devices)),
            folded=self._extras.folded,
            messages=messages,
            metadata=self._metadata,
            collective_ns=self._collective_ns,
        )
