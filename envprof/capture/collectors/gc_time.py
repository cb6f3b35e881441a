"""Times the garbage collector."""

from __future__ import annotations

import gc
import operator
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, starmap

from envprof.capture.context import Collector
from envprof.capture.runtime import gc_callback
from envprof.capture.steps.counters import Counters
from envprof.originals import perf_counter_ns


class GcTimer(Collector):
    def __init__(self, counters: Counters) -> None:
        def add_up(pauses: gc_callback.Pauses) -> Iterator[object]:
            durations_ns = map(abs, starmap(operator.sub, pauses))
            return map(partial(setattr, counters, "gc_ns"), accumulate(durations_ns))

        self._callback = gc_callback.make(perf_counter_ns, add_up)
        gc.callbacks.append(self._callback)

    def close(self) -> None:
        gc_callback.remove(self._callback)
