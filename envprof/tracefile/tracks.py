"""Tracks beside a thread, for events that would not nest on it.

Viewers drop a range that partly overlaps another. A saved trace lists its side tracks, and reading
it puts their events back on the thread, so that no number depends on where an event is drawn.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import msgspec

KEY = "envprofTracks"
SAME, LINES, PHASES, COLLECTIONS, COMPILATIONS, OVERLAPS = range(6)
_NAMES = {LINES: "source lines", PHASES: "phases", COLLECTIONS: "GC", COMPILATIONS: "compilation"}
_MAX_TRACKS = 127
_STRIDE = 1 << 24  # above Linux's thread ids, and the last track's id still fits 31 bits


class SideTrack(msgspec.Struct, frozen=True, order=True):
    pid: int
    tid: int
    thread: int
    track: int


def listed_in(metadata: Mapping[str, object]) -> list[SideTrack]:
    try:
        return msgspec.convert(metadata.get(KEY, ()), list[SideTrack])
    except msgspec.ValidationError:
        return []


class Tracks:
    """The side tracks of one trace that is being written."""

    def __init__(self) -> None:
        self._used: dict[tuple[int, int, int], SideTrack] = {}
        self._open: defaultdict[tuple[int, int], list[tuple[float, float]]] = defaultdict(list)

    @property
    def used(self) -> list[SideTrack]:
        return sorted(self._used.values())

    def tid(self, pid: int, thread: int, track: int) -> int:
        if track == SAME:
            return thread
        if (pid, thread, track) not in self._used:
            self._used[pid, thread, track] = SideTrack(pid, thread + track * _STRIDE, thread, track)
        return self._used[pid, thread, track].tid

    def place(self, pid: int, thread: int, start_us: float, duration_us: float) -> int:
        """The id of the first track on which a range nests. A thread's ranges must come in order of start."""
        tid, track, end_us = thread, OVERLAPS, start_us + duration_us
        slack_us = 2 * math.ulp(end_us)  # a range that ends with its parent must not seem to outlast it
        while track < _MAX_TRACKS:
            around = self._open[pid, tid]
            while around and around[-1][1] <= start_us + slack_us:
                around.pop()
            if not around or end_us <= around[-1][1] + slack_us:
                around.append((start_us, end_us))
                break
            if start_us <= around[-1][0]:  # it holds that range, and a coarse clock let it come second
                break
            tid, track = self.tid(pid, thread, track), track + 1
        return tid

    def names(self) -> list[dict[str, object]]:
        """The events that label the tracks."""
        return [
            {
                "ph": "M",
                "name": "thread_name",
                "pid": side.pid,
                "tid": side.tid,
                "args": {"name": f"thread {side.thread}: {_NAMES.get(side.track, 'overlapping ranges')}"},
            }
            for side in self.used
        ]
