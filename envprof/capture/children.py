"""Child processes: when one begins to record, and what it tells the process that forked it.

A recording takes some 100 ms to start and save, which is longer than many pool workers live.
"""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Callable

from envprof.capture.steps.phases import DATA, FORWARD, OTHER, current
from envprof.originals import perf_counter_ns

BRIEF_NS = 500_000_000
_MAX_RECORDED_BRIEF = 4

# Sums in memory that forked children share. Two that end at once can lose an addition, which is harmless.
_OWN_NS, _RECORDED_BRIEF, _UNRECORDED = range(3)
_shared = memoryview(mmap.mmap(-1, 3 * 8)).cast("q")


def own_ns() -> int:
    """What envprof has cost the children so far."""
    return _shared[_OWN_NS]


def add_own_time(time_ns: int) -> None:
    _shared[_OWN_NS] += time_ns


def unrecorded() -> int:
    """How many called a model, but ended before they began to record."""
    return _shared[_UNRECORDED]


class LateStart:
    """A child starts to record at its second model call, or `BRIEF_NS` after its first hook.

    After a few children were recorded for nothing but a brief inference, later ones always wait that long.
    Any sign of training starts the recording at once.
    """

    def __init__(self) -> None:
        self._first_hook_ns = perf_counter_ns()
        self._has_started = False
        self.missed_model: Callable[[], object] | None = None

    def _is_brief(self) -> bool:
        return perf_counter_ns() - self._first_hook_ns < BRIEF_NS

    def is_due(self, phase: int | None, subject: object) -> bool:
        """Called at each hook. `phase` is None for a hook that is no phase, such as `envprof.step()`."""
        is_outermost = current.thread.phase == OTHER
        if _shared[_RECORDED_BRIEF] >= _MAX_RECORDED_BRIEF:
            may_wait = phase in (DATA, FORWARD)
        else:
            may_wait = phase == FORWARD and not (is_outermost and self.missed_model)
        self._has_started = not (may_wait and self._is_brief())
        if not self._has_started and phase == FORWARD and is_outermost and subject is not None:
            self.missed_model = self.missed_model or weakref.ref(subject)
        return self._has_started

    def child_ended(self, *, trained: bool) -> None:
        if not self._has_started:
            _shared[_UNRECORDED] += 1
        elif self._is_brief() and not trained:
            _shared[_RECORDED_BRIEF] += 1
