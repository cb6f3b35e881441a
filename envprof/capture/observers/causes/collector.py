"""Times the garbage collector."""

from __future__ import annotations

import contextlib
import gc
import operator
from collections.abc import Callable
from functools import partial
from itertools import accumulate, repeat

from envprof.capture.ledger import Counters
from envprof.capture.observer import Observer
from envprof.originals import perf_counter_ns


class CollectorClock(Observer):
    def __init__(self, counters: Counters) -> None:
        self._callback = _frameless_callback(counters)
        gc.callbacks.append(self._callback)

    def close(self) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._callback)


def _frameless_callback(counters: Counters) -> Callable[..., object]:
    """A callback that adds each collection's time to `counters.gc_ns` and runs no Python code.

    A Python function would be where signal handlers run after a long collection, and the collector discards
    what its callbacks raise: the job would lose a Ctrl-C. Dynamo has no frame to compile, either.
    The collector calls `getattr(clock, "start" or "stop", info)`, and each property advances an iterator.
    """
    started_ns = [perf_counter_ns()]
    now_ns = iter(perf_counter_ns, None)
    starts = map(started_ns.__setitem__, repeat(0), now_ns)
    pauses_ns = map(operator.sub, now_ns, map(started_ns.__getitem__, repeat(0)))
    stops = map(partial(setattr, counters, "gc_ns"), accumulate(pauses_ns))

    class Clock:
        start = property(partial(next, starts))
        stop = property(partial(next, stops))

    return partial(getattr, Clock())
