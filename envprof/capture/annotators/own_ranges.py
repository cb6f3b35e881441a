"""Puts envprof's own events in the open window."""

from __future__ import annotations

from envprof.capture.compat import ranges
from envprof.capture.steps import phases
from envprof.options import Options
from envprof.originals import threads
from envprof.tracefile import tracks
from envprof.tracefile.own import FRAMEWORK, OwnEvent, range_name

PHASE_RANGES = [range_name(OwnEvent(FRAMEWORK, name, tracks.PHASES)) for name in phases.NAMES]


class _Calls(threads._local):
    def __init__(self) -> None:
        self.names: list[str | None] = []  # outermost first


class OwnRanges:
    """Nested ranges that end with a window and go on in the next. Only the window's thread gets them."""

    def __init__(self, options: Options) -> None:
        self._open, self._close = ranges.range_functions(operators_recorded=options.enable_cpu_profiling)
        self._calls = _Calls()
        self._owner: int | None = None
        self._handles: list[object] = []

    def window_opened(self) -> None:
        self._owner = threads.get_ident()
        self._handles = [name and self._open(name) for name in self._calls.names]

    def window_closing(self) -> None:
        self._owner = None
        while self._handles:
            self._close_last()

    def push(self, name: str | None) -> None:
        """`name` comes from `range_name`. None stands for a call that gets no range."""
        self._calls.names.append(name)
        if self._owner == threads.get_ident():
            self._handles.append(name and self._open(name))

    def pop(self) -> None:
        if self._calls.names:
            self._calls.names.pop()
            if self._handles and self._owner == threads.get_ident():
                self._close_last()

    def add(self, event: OwnEvent) -> None:
        """For an event that has a time of its own. Call it on the window's thread."""
        self._close(self._open(range_name(event)))

    def _close_last(self) -> None:
        if (handle := self._handles.pop()) is not None:
            self._close(handle)
