"""Notes in the trace which process group each of gloo's collectives used."""

from __future__ import annotations

import math

from envprof.capture.annotators.own_ranges import OwnRanges
from envprof.capture.compat import parallel
from envprof.capture.context import Collector
from envprof.options import Options
from envprof.originals import time
from envprof.store.records import WindowKind
from envprof.tracefile import own


class GroupNotes(Collector):
    def __init__(self, options: Options) -> None:
        self._ranges = OwnRanges(options)
        self._opened_ns = 0

    def window_opened(self, name: str, kind: WindowKind) -> None:
        self._opened_ns = time.time_ns()

    def window_closing(self) -> None:
        sizes = {group.name: len(group.ranks) for group in parallel.groups()}
        for issued in parallel.recent_collectives():
            if issued.time_created_ns >= self._opened_ns and issued.process_group:
                name = issued.process_group[0]
                size = {"Group size": sizes[name]} if name in sizes else {}
                args = {"Process Group Name": name, **size}
                if len(set(issued.input_dtypes)) == 1:  # the legacy profiler's events have no dtypes
                    args |= {
                        "In msg nelems": sum(map(math.prod, issued.input_sizes)),
                        "dtype": issued.input_dtypes[0],
                    }
                at_ns = issued.time_created_ns
                self._ranges.add(
                    own.OwnEvent(own.GROUP, "process group", unix_ns=at_ns, phase="i", args=args)
                )
