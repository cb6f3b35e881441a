"""How each device spent its time."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from envprof.analysis.trace.arrays import groups, named, percentile, take, to_us
from envprof.analysis.trace.intervals import Intervals, overlap_ns, union
from envprof.analysis.trace.launches import WAIT, DeviceWork
from envprof.summary.trace import Copy, Device, IdleCauses, Kernel, LaunchDelay
from envprof.tracefile.model import MISSING, Ints, Kind, Trace

_COMMUNICATION = re.compile(r"nccl|rccl|all_reduce", re.IGNORECASE)
_ARGUMENTS = re.compile(r"[<(]")
# Queued kernels follow each other within microseconds. A longer pause waits for something not in the trace.
_KERNEL_GAP_NS = 30_000
_LONG_WAIT_NS = 1_000_000
_MAX_WAITS = 8


def is_communication(kernel: str) -> bool:
    """Judges by the function's name: a compute kernel's arguments may well mention NCCL's types."""
    function = _ARGUMENTS.split(kernel.replace("(anonymous namespace)", ""), maxsplit=1)[0]
    return bool(_COMMUNICATION.search(function))


class DeviceTotals:
    def __init__(self) -> None:
        self._devices: dict[int, _OneDevice] = {}

    def add(self, trace: Trace, work: DeviceWork) -> None:
        pids = np.array(
            [pid if isinstance(pid, int) and 0 <= pid < 2**31 else 0 for pid, _ in trace.threads],
            dtype=np.int64,
        )
        stated = trace.arg("device", work.rows)
        for index, positions in groups(np.where(stated == MISSING, pids[trace.thread[work.rows]], stated)):
            self._devices.setdefault(index, _OneDevice()).add(
                trace, work.rows[positions], work.launch[positions]
            )

    def devices(self) -> list[Device]:
        return [self._devices[index].result(index) for index in sorted(self._devices)]


class _OneDevice:
    """Sums over files, so that the time between two files is in no span."""

    def __init__(self) -> None:
        self._events = 0
        self._opening_wait_ns: int | None = 0
        self._ns: Counter[str] = Counter()
        self._delays_ns: list[Ints] = []
        self._calls: Counter[tuple[bool, str]] = Counter()
        self._total_ns: Counter[tuple[bool, str]] = Counter()
        self._copied_bytes: dict[str, int | None] = {}

    def add(self, trace: Trace, rows: Ints, launch: Ints) -> None:
        order = np.lexsort((trace.thread[rows], trace.end_ns[rows], trace.start_ns[rows]))
        rows, launch = rows[order], launch[order]
        self._events += len(rows)
        self._add_breakdown(trace, rows, launch)
        self._add_idle_causes(trace, rows, launch)
        launched = launch != MISSING
        self._delays_ns.append(np.maximum(trace.start_ns[rows[launched]] - trace.end_ns[launch[launched]], 0))
        for is_kernel in (True, False):
            chosen = rows[(trace.kind[rows] == Kind.KERNEL) == is_kernel]
            for name, positions in groups(trace.name[chosen]):
                self._add_name(trace, is_kernel, trace.names[name], chosen[positions])

    def _add_breakdown(self, trace: Trace, rows: Ints, launch: Ints) -> None:
        start_ns, end_ns = trace.start_ns[rows], trace.end_ns[rows]
        kernel = trace.kind[rows] == Kind.KERNEL
        communicates = kernel & named(trace, rows, is_communication)
        communication = union(start_ns[communicates], end_ns[communicates])
        compute = union(start_ns[kernel & ~communicates], end_ns[kernel & ~communicates])
        self._ns.update(
            span=int(end_ns.max() - start_ns.min()),
            busy=union(start_ns, end_ns).length_ns,
            compute=compute.length_ns,
            communication=communication.length_ns,
            overlap=overlap_ns(compute, communication),
            memory=union(start_ns[~kernel], end_ns[~kernel]).length_ns,
        )
        if communicates.any():
            self._add_opening_wait(trace, rows[communicates], launch[communicates], compute)

    def _add_opening_wait(self, trace: Trace, rows: Ints, launch: Ints, compute: Intervals) -> None:
        """The first step's exposed communication, beyond the most that a later step has.

        Ranks begin to record at different moments, and the early ones wait in their first collectives.
        """
        if self._opening_wait_ns is None:
            return
        start_ns, end_ns = trace.start_ns[rows], trace.end_ns[rows]
        step = trace.step_at(np.where(launch == MISSING, start_ns, take(trace.start_ns, launch)))
        in_steps = (union(start_ns[at], end_ns[at]) for _, at in groups(step))
        first_ns, *later_ns = (found.length_ns - overlap_ns(found, compute) for found in in_steps)
        self._opening_wait_ns = self._opening_wait_ns + max(first_ns - max(later_ns), 0) if later_ns else None

    def _add_idle_causes(self, trace: Trace, rows: Ints, launch: Ints) -> None:
        """Each gap is explained by the event that ends it."""
        end_ns = trace.end_ns[rows]
        reach_ns = np.maximum.accumulate(end_ns)
        latest = np.maximum.accumulate(np.where(end_ns == reach_ns, np.arange(len(rows)), 0))
        gap_ns = np.maximum(trace.start_ns[rows[1:]] - reach_ns[:-1], 0)
        stream = trace.arg("stream", rows)
        stream = np.where(stream == MISSING, MISSING - trace.thread[rows], stream)
        known = launch[1:] != MISSING
        late = known & (take(trace.start_ns, launch[1:]) >= reach_ns[:-1])
        other_stream = known & ~late & (stream[1:] != stream[latest[:-1]])
        between_kernels = known & ~late & ~other_stream & (gap_ns <= _KERNEL_GAP_NS)
        earlier_ns = _in_opening_waits_ns(trace, rows, launch, reach_ns[:-1], reach_ns[:-1] + gap_ns)
        self._ns.update(
            earlier_wait=int(earlier_ns.sum()),
            host=int((gap_ns - earlier_ns)[late].sum()),
            other_stream=int((gap_ns - earlier_ns)[other_stream].sum()),
            between_kernels=int((gap_ns - earlier_ns)[between_kernels].sum()),
            unknown=int(np.where(late | other_stream | between_kernels, earlier_ns, gap_ns).sum()),
        )

    def _add_name(self, trace: Trace, is_kernel: bool, name: str, rows: Ints) -> None:
        self._calls[is_kernel, name] += len(rows)
        self._total_ns[is_kernel, name] += int(trace.duration_ns(rows).sum())
        if not is_kernel:
            sizes, so_far = trace.arg("bytes", rows), self._copied_bytes.get(name, 0)
            self._copied_bytes[name] = (
                None if so_far is None or sizes.min() < 0 else so_far + int(sizes.sum())
            )

    def result(self, index: int) -> Device:
        kernels, copies = [], []
        for key, total_ns in sorted(self._total_ns.items(), key=lambda item: (-item[1], item[0])):
            (is_kernel, name), calls, total_us = key, self._calls[key], to_us(total_ns)
            if is_kernel:
                kernels.append(Kernel(name=name, calls=calls, total_us=total_us))
            else:
                copies.append(
                    Copy(name=name, calls=calls, total_us=total_us, size_bytes=self._copied_bytes[name])
                )
        ns = self._ns
        return Device(
            index=index,
            span_us=to_us(ns["span"]),
            busy_us=to_us(ns["busy"]),
            idle_us=to_us(ns["span"] - ns["busy"]),
            compute_us=to_us(ns["compute"]),
            communication_us=to_us(ns["communication"]),
            overlap_us=to_us(ns["overlap"]),
            memory_us=to_us(ns["memory"]),
            events=self._events,
            opening_wait_us=None if self._opening_wait_ns is None else to_us(self._opening_wait_ns),
            earlier_wait_us=to_us(ns["earlier_wait"]) or None,
            idle_causes=IdleCauses(
                host_us=to_us(ns["host"]),
                other_stream_us=to_us(ns["other_stream"]),
                between_kernels_us=to_us(ns["between_kernels"]),
                unknown_us=to_us(ns["unknown"]),
            ),
            launch_delay=_launch_delay(np.sort(np.concatenate(self._delays_ns))),
            kernels=kernels,
            copies=copies,
        )


def _in_opening_waits_ns(trace: Trace, rows: Ints, launch: Ints, from_ns: Ints, until_ns: Ints) -> Ints:
    """How much of each gap the host spent in a long blocking call, before it had launched any kernel."""
    launches = launch[(launch != MISSING) & (trace.kind[rows] == Kind.KERNEL)]
    calls = trace.rows(Kind.RUNTIME)
    calls = calls[
        (trace.duration_ns(calls) > _LONG_WAIT_NS)
        & (trace.start_ns[calls] < trace.start_ns[launches].min(initial=2**63 - 1))
    ]
    calls = calls[named(trace, calls, lambda name: "Memcpy" in name or WAIT.search(name))]
    waits, found_ns = union(trace.start_ns[calls], trace.end_ns[calls]), np.zeros(len(from_ns), np.int64)
    for start_ns, end_ns in zip(waits.start_ns[:_MAX_WAITS], waits.end_ns, strict=False):
        inside_ns = np.minimum(until_ns, end_ns) - np.maximum(from_ns, start_ns)
        found_ns += np.where(inside_ns > _LONG_WAIT_NS, inside_ns, 0)
    return found_ns


def _launch_delay(ordered_ns: Ints) -> LaunchDelay | None:
    if not len(ordered_ns):
        return None
    return LaunchDelay(
        count=len(ordered_ns),
        mean_us=to_us(float(ordered_ns.mean())),
        median_us=to_us(percentile(ordered_ns, 0.5)),
        p95_us=to_us(percentile(ordered_ns, 0.95)),
        max_us=to_us(int(ordered_ns[-1])),
    )
