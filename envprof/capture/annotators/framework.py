"""Phases, collections, compilation and host memory on the timeline."""

from __future__ import annotations

import collections
import gc
from functools import partial

from envprof.capture.annotators.own_ranges import PHASE_RANGES, OwnRanges
from envprof.capture.compat import compiler
from envprof.capture.context import ALL_PHASES, Collector, Context, Needs
from envprof.capture.runtime import gc_callback
from envprof.capture.runtime.memory import resident_bytes
from envprof.messages import Message
from envprof.originals import time
from envprof.store.records import WindowKind
from envprof.tracefile import own, tracks

_MAX_EVENTS = 5_000  # of each kind in a window; the latest are kept
_event = partial(own.OwnEvent, own.FRAMEWORK)


class FrameworkEvents(Collector):
    needs = Needs("slow_path", ALL_PHASES)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._ranges = OwnRanges(context.options)
        self._reads_memory = context.options.profile_framework == "all"
        self._opened_ns: int | None = None
        self._pauses: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MAX_EVENTS)
        self._readings: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MAX_EVENTS)
        self._compilations: dict[int, int] = {}
        self._on_collection = gc_callback.make(time.time_ns, partial(map, self._pauses.append))

    def entered(self, phase: int, subject: object) -> None:
        self._ranges.push(PHASE_RANGES[phase])

    def left(self, phase: int, subject: object, returned: bool) -> None:
        self._ranges.pop()

    def window_opened(self, name: str, kind: WindowKind) -> None:
        if kind == "traced":
            return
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
        if self._opened_ns is None:
            return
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
        if len(self._pauses) == _MAX_EVENTS:
            text = (
                f"a window has only its last {_MAX_EVENTS:,} garbage collections, so their total is too low."
            )
            self._context.note(Message("framework-limit", text + " Record fewer steps at a time."))

    def _note_compilations(self) -> None:
        if (opened_ns := self._opened_ns) is None:
            return
        found = compiler.compilations()
        if found is None:
            text = (
                "this torch does not list its compilations, so the timeline lacks them. Try a newer envprof."
            )
            self._context.note(Message("torch-unsupported", text))
        else:
            self._compilations.update(item for item in found.items() if item[0] >= opened_ns)

    def close(self) -> None:
        self._opened_ns = None
        gc_callback.remove(self._on_collection)
