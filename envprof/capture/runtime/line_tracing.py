"""Sets and removes the trace function with which envprof follows the user's lines on one thread."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from envprof.capture.runtime.interpreter import outwards

Hook = Callable[[FrameType, str, Any], Any]


class LineTracer:
    """The base of whatever traces lines. A subclass sets `hook` to one of its methods."""

    hook: Hook

    def attach(self, running: Iterable[FrameType]) -> None:
        """The trace function covers new frames by itself, but not those that are `running` already."""
        for frame in running:
            frame.f_trace = self.hook
        sys.settrace(self.hook)

    def detach(self) -> None:
        if sys.gettrace() is self.hook:
            sys.settrace(None)
        for frame in outwards(sys._getframe()):
            if frame.f_trace is self.hook:
                frame.f_trace = None
        if sys.version_info < (3, 11):
            _drop_copied_variables(self.hook)


def _drop_copied_variables(hook: Hook) -> None:
    """COMPAT: Python 3.10 copies a traced frame's variables into a dict, which would keep old tensors alive.

    It writes the dict back when a trace or profile function returns, so nothing is dropped while one runs.
    """
    frames = outwards(sys._getframe(1))
    if sys.gettrace() or sys.getprofile() or any(frame.f_code is hook.__code__ for frame in frames):
        return
    for frame in frames:
        code, copied = frame.f_code, frame.f_locals
        is_shared = sys.getrefcount(copied) > 3  # the job has kept the result of `locals()`
        if code.co_flags & inspect.CO_OPTIMIZED and not is_shared:
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                copied.pop(name, None)


def is_ours(trace_function: object) -> bool:
    return isinstance(getattr(trace_function, "__self__", None), LineTracer)
