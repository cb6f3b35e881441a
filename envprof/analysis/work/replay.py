"""Replays a trace's launches, stream order and waits, so that a change can be tried on it.

The host's own time between runtime calls, and each kernel's duration, are taken from the trace. When a kernel
starts and when a wait ends are worked out, with the trace's typical latencies. The host is one timeline,
because autograd's thread runs while the main thread waits for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from envprof.analysis.rows import Floats
from envprof.analysis.trace.arrays import find, named, take
from envprof.analysis.trace.devices import is_communication
from envprof.analysis.trace.launches import WAIT
from envprof.analysis.trace.view import TraceView
from envprof.summary.work import CriticalPath
from envprof.tracefile.model import MISSING, Ints, Kind, Mask

MAX_ERROR = 0.05
_KINDS = ("copies", "compute", "communication")
_SOON_NS = 30_000  # an event that follows another within this time was waiting for it
_BLOCKED_NS = 200_000  # a launch that takes this long waits for room in the queue


class HostCut(NamedTuple):
    start_ns: int
    end_ns: int
    part: float  # of this stretch of the host's time, which is removed


class _Run(NamedTuple):
    """The times of one replay, and what each moment waited for."""

    length_ns: float
    last_piece: int  # MISSING if the host ended last
    gaps_ns: list[float]  # for each call
    own_ns: list[float]
    was_blocked: list[bool]
    durations_ns: list[float]  # for each piece of work
    followed: list[int]  # another piece, or MISSING if its launch was later


class Replay:
    """`work` are positions in the view's device work, in the order of their start."""

    def __init__(self, view: TraceView, until_ns: int) -> None:
        trace = view.trace
        launched_ns = trace.start_ns[np.where(view.work.launch == MISSING, view.work.rows, view.work.launch)]
        work = np.flatnonzero(launched_ns < until_ns)
        self.work = work[np.argsort(trace.start_ns[view.work.rows[work]], kind="stable")]
        rows = view.work.rows[self.work]
        self._start_ns, self._end_ns = trace.start_ns[rows], trace.end_ns[rows]
        is_kernel = trace.kind[rows] == Kind.KERNEL
        kinds = is_kernel * (1 + named(trace, rows, is_communication))
        self._kinds = [_KINDS[kind] for kind in kinds.tolist()]
        runtime = trace.rows(Kind.RUNTIME)
        is_wait = named(trace, runtime, WAIT.search)
        is_launch = np.isin(runtime, view.work.launch[self.work])
        calls = runtime[(is_wait | is_launch) & (trace.start_ns[runtime] < until_ns)]
        calls = calls[np.argsort(trace.start_ns[calls], kind="stable")]
        self._call_start_ns, self._call_end_ns = trace.start_ns[calls], trace.end_ns[calls]
        self._launch = find(view.work.launch[self.work], calls)
        self._link_streams(trace.thread[rows])
        self._link_waits(named(trace, calls, WAIT.search))
        host = view.nodes
        times_ns = np.r_[self._start_ns, self._end_ns, self._call_start_ns, self._call_end_ns]
        self._first_ns = int(np.r_[times_ns, host.start_ns].min())
        host_ends_ns = np.r_[self._call_end_ns, self._first_ns, np.minimum(host.end_ns, until_ns)]
        self._host_end_ns = int(host_ends_ns.max())
        self.measured_ns = max(int(times_ns.max()), self._host_end_ns) - self._first_ns
        self.host_scale = 1.0
        self._unchanged = self._run(np.ones(len(rows)), ())
        self.error = self.length_ns / max(self.measured_ns, 1) - 1

    def _link_streams(self, stream: Ints) -> None:
        """Finds what each piece of work followed on its stream, and what it waited for on another."""
        order = np.argsort(stream, kind="stable")
        self._before = np.full(len(order), MISSING)
        same = np.diff(stream[order]) == 0
        self._before[order[1:][same]] = order[:-1][same]
        free_ns, called_ns = take(self._end_ns, self._before), take(self._call_start_ns, self._launch)
        is_queued = (self._before != MISSING) & (called_ns < free_ns - _SOON_NS)
        self._gap_ns = _typical((self._start_ns - free_ns)[is_queued])
        was_free = (self._launch != MISSING) & (called_ns >= free_ns)
        self._latency_ns = _typical((self._start_ns - called_ns)[was_free])
        ready_ns = np.maximum(free_ns + self._gap_ns, called_ns + self._latency_ns)
        latest = self._ended_before(self._start_ns)
        ended_ns = take(self._end_ns, latest)
        waited = (ended_ns > ready_ns) & (self._start_ns - ended_ns < _SOON_NS)
        self._awaited = np.where(waited & (latest < np.arange(len(order))), latest, MISSING)
        # Work whose launch is not in the trace, and that followed nothing, starts when it did.
        followed_nothing = (self._start_ns > free_ns + _SOON_NS) & (self._awaited == MISSING)
        self._fixed_ns = np.where((self._launch == MISSING) & followed_nothing, self._start_ns, MISSING)

    def _link_waits(self, is_wait: Mask) -> None:
        """A wait is for the work that ended last before it returned."""
        latest = self._ended_before(self._call_end_ns)
        ended_ns = take(self._end_ns, latest)
        is_long = self._call_end_ns - self._call_start_ns > _BLOCKED_NS
        is_blocked = is_long & (self._call_end_ns - ended_ns < _SOON_NS)
        self._waits_for = np.where(is_wait | is_blocked, latest, MISSING)
        was_waiting = (self._waits_for != MISSING) & (ended_ns > self._call_start_ns)
        self._own_ns = self._call_end_ns - np.where(was_waiting, ended_ns, self._call_start_ns)

    def _ended_before(self, moments_ns: Ints) -> Ints:
        by_end = np.argsort(self._end_ns, kind="stable")
        return take(by_end, np.searchsorted(self._end_ns[by_end], moments_ns, "right") - 1)

    @property
    def length_ns(self) -> float:
        return self._unchanged.length_ns

    @property
    def is_faithful(self) -> bool:
        return abs(self.error) <= MAX_ERROR and 2 * int((self._launch != MISSING).sum()) > len(self._launch)

    def fit_host(self, usual_ns: float) -> None:
        """Tracing slows the host. This speeds it up until the replay takes as long as untraced steps do."""
        low, high, ones = 0.0, 1.0, np.ones(len(self.work))
        for _ in range(7 if self.length_ns > usual_ns else 0):
            self.host_scale = (low + high) / 2
            self._unchanged = self._run(ones, ())
            low, high = (low, self.host_scale) if self.length_ns > usual_ns else (self.host_scale, high)

    def speedup(self, kept: Floats, cuts: Sequence[HostCut]) -> float:
        """`kept` is the part that remains of each piece of the view's device work."""
        return self.length_ns / max(self._run(kept[self.work], cuts).length_ns, 1)

    def critical_path(self) -> CriticalPath:
        """Walks back from the end, along whatever each moment waited for."""
        run, launch = self._unchanged, self._launch.tolist()
        spent_ns = dict.fromkeys(("host", "launch", *_KINDS), 0.0)
        piece, call = run.last_piece, len(run.own_ns)
        while call >= 0:
            if piece == MISSING:  # the host, as it is about to make this call
                spent_ns["host"] += run.gaps_ns[call] + (run.own_ns[call - 1] if call else 0)
                call -= 1
                piece = int(self._waits_for[call]) if call >= 0 and run.was_blocked[call] else MISSING
                continue
            spent_ns[self._kinds[piece]] += run.durations_ns[piece]
            if run.followed[piece] != MISSING:
                spent_ns["launch"] += self._gap_ns
            elif launch[piece] != MISSING:
                spent_ns["launch"] += self._latency_ns
                call = min(launch[piece], call)
            else:
                spent_ns["launch"] += max(int(self._fixed_ns[piece]) - self._first_ns, 0)
                break
            piece = run.followed[piece]
        whole_ns = max(sum(spent_ns.values()), 1)
        ranked = sorted(spent_ns.items(), key=lambda item: -item[1])
        shares = {kind: round(time_ns / whole_ns, 4) for kind, time_ns in ranked if time_ns}
        return CriticalPath(error=round(self.error, 4), shares=shares)

    def _host_gaps_ns(self, cuts: Sequence[HostCut]) -> tuple[list[float], list[float]]:
        """The host's time before each call and after the last, and each call's own."""
        starts_ns = np.r_[self._call_start_ns, self._host_end_ns] - self._first_ns
        ends_ns = np.maximum.accumulate(np.r_[0, self._call_end_ns - self._first_ns])
        gaps_ns, own_ns = np.maximum(starts_ns - ends_ns, 0).astype(float), self._own_ns.astype(float)
        own_ns = np.minimum(own_ns, np.diff(ends_ns))  # calls on two threads can overlap
        if cuts:
            edges_ns = np.array([cut[:2] for cut in sorted(cuts)]) - self._first_ns
            removed_ns = np.cumsum(np.diff(edges_ns)[:, 0] * [cut.part for cut in sorted(cuts)])
            so_far_ns = np.c_[np.r_[0, removed_ns[:-1]], removed_ns].ravel()
            at_starts, at_ends = (
                np.interp(each, np.maximum.accumulate(edges_ns.ravel()), so_far_ns)
                for each in (starts_ns, ends_ns)
            )
            gaps_ns = np.maximum(gaps_ns - np.maximum(at_starts - at_ends, 0), 0)
            own_ns *= 1 - np.clip(
                (at_ends[1:] - at_starts[:-1]) / np.maximum(ends_ns[1:] - starts_ns[:-1], 1), 0, 1
            )
        return (gaps_ns * self.host_scale).tolist(), (own_ns * self.host_scale).tolist()

    def _run(self, kept: Floats, cuts: Sequence[HostCut]) -> _Run:
        gaps_ns, own_ns = self._host_gaps_ns(cuts)
        durations_ns = ((self._end_ns - self._start_ns) * kept).tolist()
        before, awaited, launch, waits_for = (
            each.tolist() for each in (self._before, self._awaited, self._launch, self._waits_for)
        )
        fixed_ns = np.where(self._fixed_ns == MISSING, 0, self._fixed_ns - self._first_ns).tolist()
        gap_ns, latency_ns = self._gap_ns, self._latency_ns
        called_ns: list[float] = []
        ended_ns: list[float] = []
        followed, was_blocked = [MISSING] * len(launch), [False] * len(waits_for)

        def run_device(last: int) -> None:
            last_call = len(called_ns) - 1
            for piece in range(len(ended_ns), last + 1):
                call = launch[piece] if launch[piece] < last_call else last_call
                at_ns = fixed_ns[piece] if call == MISSING else called_ns[call] + latency_ns
                for earlier in (before[piece], awaited[piece]):
                    if earlier != MISSING and ended_ns[earlier] + gap_ns > at_ns:
                        at_ns, followed[piece] = ended_ns[earlier] + gap_ns, earlier
                ended_ns.append(at_ns + durations_ns[piece])

        now_ns = 0.0
        for call, target in enumerate(waits_for):
            now_ns += gaps_ns[call]
            called_ns.append(now_ns)
            if target != MISSING:
                run_device(target)
                was_blocked[call], now_ns = ended_ns[target] > now_ns, max(now_ns, ended_ns[target])
            now_ns += own_ns[call]
        run_device(len(durations_ns) - 1)
        host_ns, device_ns = now_ns + gaps_ns[-1], max(ended_ns, default=0)
        last_piece = ended_ns.index(device_ns) if device_ns > host_ns else MISSING
        return _Run(max(host_ns, device_ns), last_piece, gaps_ns, own_ns, was_blocked, durations_ns, followed)


def _typical(delays_ns: Ints) -> float:
    """The mean of the short ones."""
    short_ns = delays_ns[(delays_ns >= 0) & (delays_ns < _SOON_NS)]
    return float(short_ns.mean()) if len(short_ns) else 0.0
