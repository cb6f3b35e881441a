"""A range for each line of the user's code that runs in a window.

torch's own tracer knows only a function's first line, is unbounded in memory, and can deadlock on a signal.
"""

from __future__ import annotations

import collections
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from envprof.capture import phases, user_code
from envprof.capture.compat import detail, interpreter
from envprof.capture.compat.dynamo import set_eval_frame, skipped
from envprof.capture.observer import Observer
from envprof.messages import Message
from envprof.store import samples
from envprof.store.records import WindowKind
from envprof.tracefile import own, tracks

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

# Otherwise a hot loop of Python would fill the window, and cost it its operators.
MOST_RUNS = 500  # of one line in one step


class LineRanges(Observer):
    windows_only = True

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._open, self._close = detail.range_functions(
            operators_recorded=recording.options.enable_cpu_profiling
        )
        self._hook = self._event
        self._wanted_on: phases.ThreadClock | None = None
        self._traced: phases.ThreadClock | None = None
        self._running: list[tuple[FrameType, int, object]] = []  # each with its line and that line's range
        self._is_users: dict[str, bool] = {}
        self._names: dict[tuple[str, int, str], str] = {}
        self._runs: collections.Counter[tuple[str, int, str]] = collections.Counter()
        self._capped: tuple[str, int, str] | None = None

    def window_opened(self, name: str, kind: WindowKind) -> None:
        if kind != "startup":
            self._wanted_on = phases.current.thread
            self._start()

    def entered(self, phase: int, subject: object) -> None:
        if self._wanted_on is phases.current.thread:
            if self._traced is None:
                self._start()
            elif sys.gettrace() is not self._hook:  # or later operators would count for the lines left open
                self.window_closing()

    def step_began(self, step: int | None) -> None:
        self._runs.clear()

    def window_closing(self) -> None:
        if self._traced and sys.gettrace() is not self._hook:
            self._tell("tracing was switched off during a window, by a debugger or an interrupt")
        if self._capped:
            text = (
                "lines such as {}:{} ({}) ran over {} times in a step; with_stack counts their later runs "
                "for their function's first line, or for its caller."
            )
            self._recording.tell(Message("stacks-limit", text.format(*self._capped, MOST_RUNS)))
        self._wanted_on = None
        self._stop()

    def _tell(self, reason: str) -> None:
        text = f"with_stack misses source lines: {reason}. Operators are still recorded."
        self._recording.tell(Message("stacks-stepped-aside", text))

    def _start(self) -> None:
        if (other := sys.gettrace()) is not None and other is not self._hook:
            if not str(getattr(other, "__module__", "")).startswith("envprof."):  # a probe ends by itself
                self._wanted_on = None
                self._tell("the job has its own tracer, such as a debugger or coverage; run it without")
            return
        if interpreter.tracing_can_undo_writes(self._follows):
            self._wanted_on = None
            self._tell("tracing is not safe beside the job's other threads before Python 3.11")
            return
        self._traced = self._wanted_on
        for frame in reversed(interpreter.outwards(sys._getframe())):
            if self._follows(frame.f_code.co_filename):
                frame.f_trace = self._hook
                self._begin_line(frame, self._line_for(frame))
        sys.settrace(self._hook)

    def _stop(self) -> None:
        self._traced = None
        if sys.gettrace() is self._hook:
            sys.settrace(None)
        for frame in interpreter.outwards(sys._getframe()):
            if frame.f_trace is self._hook:
                frame.f_trace = None
        while self._running:
            self._end_line()
        self._names.clear()
        self._runs.clear()
        self._is_users.clear()

    def _follows(self, filename: str) -> bool:
        if (known := self._is_users.get(filename)) is None:
            known = not user_code.is_library(filename) and not samples.is_generated(filename)
            # Such as a dataclass's methods, unless it is the program that `python -c` was given.
            known &= filename != "<string>" or sys.argv[:1] == ["-c"]
            self._is_users[filename] = known
        return known

    @skipped
    def _event(self, frame: FrameType, event: str, _: object) -> Any:
        """The trace function. It reads no variables of a frame, which would keep their values alive."""
        if event == "call" and self._is_users.get(frame.f_code.co_filename) is False:
            return None
        compiler = set_eval_frame(None)
        thread = None
        try:
            if phases.current.thread.busy:
                return None
            thread = phases.current.thread
            thread.busy = True  # from here on the window cannot close under us
            if thread is not self._traced:  # the job put back a tracer that it had saved
                if sys.gettrace() is self._hook:
                    sys.settrace(None)
            elif event == "call":
                # Dynamo rewrites a function's lines, so its work counts for the line that called it.
                return self._hook if compiler is None and self._follows(frame.f_code.co_filename) else None
            elif event != "exception":
                self._move(frame, returning=event == "return")
        except RecursionError:
            pass  # the job's own call may yet fit
        except Exception as error:
            if interpreter.raised_by_signal_handler(error):
                raise
            self._stop()
            self._recording.fail(error)
        finally:
            if thread:
                thread.busy = False
            set_eval_frame(compiler)
        return None

    def _move(self, frame: FrameType, *, returning: bool) -> None:
        open_line = self._running[-1][1] if self._running and self._running[-1][0] is frame else None
        if returning:
            frame.f_trace = None  # a generator's frame lives on
        elif open_line == frame.f_lineno:  # a loop within one line
            return
        line = None if returning else self._line_for(frame)
        if line != open_line:
            if open_line is not None:
                self._end_line()
            if line is not None:
                self._begin_line(frame, line)

    def _line_for(self, frame: FrameType) -> int:
        code = frame.f_code
        key = (code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name)
        if self._runs[key] < MOST_RUNS:
            return key[1]
        self._capped = self._capped or key
        return code.co_firstlineno

    def _begin_line(self, frame: FrameType, line: int) -> None:
        key = (frame.f_code.co_filename, line, frame.f_code.co_name)
        handle = None
        if self._runs[key] < MOST_RUNS:
            self._runs[key] += 1
            if (name := self._names.get(key)) is None:
                event = own.OwnEvent(own.PYTHON, "{}({}): {}".format(*key), tracks.LINES)
                name = self._names[key] = own.range_name(event)
            handle = self._open(name)
        self._running.append((frame, line, handle))

    def _end_line(self) -> None:
        if (handle := self._running.pop()[2]) is not None:
            self._close(handle)
