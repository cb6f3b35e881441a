"""A callback for the garbage collector that runs no Python code.

Signal handlers would run in a Python callback after a long collection, and the garbage collector discards
what a callback raises, so the job would lose a Ctrl-C. This one is made of iterators and C functions alone.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat

Pauses = Iterator[tuple[int, int]]  # each collection's start and end


def make(clock: Callable[[], int], consume: Callable[[Pauses], Iterator[object]]) -> Callable[..., object]:
    """The iterator that `consume` returns is advanced once after each collection."""
    started = [clock()]
    now = iter(clock, None)
    starts = map(started.__setitem__, repeat(0), now)
    stops = consume(zip(map(started.__getitem__, repeat(0)), now, strict=False))

    class Events:
        start = property(partial(next, starts))
        stop = property(partial(next, stops))

    # The garbage collector calls this with "start" or "stop" and a dict, which becomes getattr's default.
    return partial(getattr, Events())


def remove(callback: Callable[..., object]) -> None:
    with contextlib.suppress(ValueError):
        gc.callbacks.remove(callback)
