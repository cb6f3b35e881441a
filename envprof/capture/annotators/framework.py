"""Phases, collections, compilation and host memory on the timeline."""

from __future__ import annotations

import collections
import contextlib
import gc
from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING

from envprof.capture import phases
from envprof.capture.compat import detail
from envprof.capture.observer import Observer
from envprof.capture.observers.detail.own_ranges import OwnRanges
from envprof.capture.observers.host_memory import resident_bytes
from envprof.messages import Message
from envprof.originals import time
from envprof.store.records import WindowKind
from envprof.tracefile import own, tracks

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

_MOST_EVENTS = 5_000  # of each kind in a window; the latest are kept
_event = partial(own.OwnEvent, own.FRAMEWORK)


class FrameworkEvents(Observer):
    windows_only = True

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._ranges = OwnRanges(recording.options)
        self._phase_names = [own.range_name(_event(name, tracks.PHASES)) for name in phases.NAMES]
        self._reads_memory = recording.options.profile_framework == "all"
        self._opened_ns: int | None = None
        self._pauses: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MOST_EVENTS)
        self._readings: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MOST_EVENTS)
        self._compilations: dict[int, int] = {}
        self._on_collection = _pause_clock(self._pauses)

    def entered(self, phase: int, subject: object) -> None:
        self._ranges.push(self._phase_names[phase])

    def left(self, phase: int, subject: object, returned: bool) -> None:
        self._ranges.pop()

    def window_opened(self, name: str, kind: WindowKind) -> None:
        self._pauses.clear()
        self._readings.clear()
        self._compilations.clear()
        self._opened_ns = time.time_ns()
        gc.callbacks.append(self._on_collection)
        self._ranges.window_opened()
        self.tick()

    def step_began(self, step: int | None) -> None:
        self.tick()
        self._note_compilations()  # torch remembers only a few dozen

    def tick(self) -> None:
        if self._reads_memory and self._opened_ns is not None and (size_bytes := resident_bytes()):
            self._readings.append((time.time_ns(), size_bytes))

    def window_closing(self) -> None:
        self._ranges.window_closing()
        self.tick()
        self._note_compilations()
        self.close()
        for start_ns, end_ns in self._pauses.copy():
            self._ranges.add(_event("gc", tracks.COLLECTIONS, start_ns, end_ns - start_ns))
        for start_ns, duration_ns in self._compilations.copy().items():
            self._ranges.add(_event("compile", tracks.COMPILATIONS, start_ns, duration_ns))
        for at_ns, size_bytes in self._readings.copy():
            self._ranges.add(_event(own.HOST_MEMORY, unix_ns=at_ns, phase="C", args={"bytes": size_bytes}))
        if len(self._pauses) == _MOST_EVENTS:
            text = (
                f"a window has only its last {_MOST_EVENTS:,} garbage collections, so their total is too low."
            )
            self._recording.tell(Message("framework-limit", text + " Record fewer steps at a time."))

    def _note_compilations(self) -> None:
        if (opened_ns := self._opened_ns) is None:
            return
        found = detail.compilations()
        if found is None:
            text = (
                "this torch does not list its compilations, so the timeline lacks them. Try a newer envprof."
            )
            self._recording.tell(Message("torch-unsupported", text))
        else:
            self._compilations.update(item for item in found.items() if item[0] >= opened_ns)

    def close(self) -> None:
        self._opened_ns = None
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._on_collection)


def _pause_clock(pauses: collections.deque[tuple[int, int]]) -> Callable[..., object]:
    """A callback for the collector that appends each collection's start and end, and runs no Python code.

    A signal handler could run in Python code, and the collector discards what a callback raises, Ctrl-C too.
    The collector calls `getattr(clock, "start" or "stop", info)`, and each property advances an iterator.
    """
    started_ns = [0]
    now_ns = iter(time.time_ns, None)
    starts = map(started_ns.__setitem__, repeat(0), now_ns)
    stops = map(pauses.append, zip(map(started_ns.__getitem__, repeat(0)), now_ns, strict=False))

    class Clock:
        start = property(partial(next, starts))
        stop = property(partial(next, stops))

    return partial(getattr, Clock())
