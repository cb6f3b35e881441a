"""A range for each line of the user's code that runs in a window.

torch's own tracer knows only a function's first line, is unbounded in memory, and can deadlock on a signal.
"""

from __future__ import annotations

import collections
import sys
from types import FrameType
from typing import Any

from envprof.capture.compat import ranges
from envprof.capture.compat.dynamo import set_eval_frame, skipped
from envprof.capture.context import ALL_PHASES, Collector, Context, Needs
from envprof.capture.runtime import interpreter, user_code
from envprof.capture.runtime.line_tracing import LineTracer, is_ours
from envprof.capture.steps import phases
from envprof.messages import Message
from envprof.store.records import WindowKind
from envprof.tracefile import own, tracks


class LineRanges(Collector, LineTracer):
    needs = Needs("slow_path", ALL_PHASES)
    # Of one line in one step. Otherwise a hot loop would fill the window, and cost it its operators.
    max_runs = 500

    def __init__(self, context: Context) -> None:
        self._context = context
        self._open, self._close = ranges.range_functions(
            operators_recorded=context.options.enable_cpu_profiling
        )
        self.hook = self._event
        self._wanted_on: phases.ThreadClock | None = None
        self._traced: phases.ThreadClock | None = None
        self._running: list[tuple[FrameType, int, object]] = []  # each with its line and that line's range
        self._is_users: dict[str, bool] = {}
        self._names: dict[tuple[str, int, str], str] = {}
        self._runs: collections.Counter[tuple[str, int, str]] = collections.Counter()
        self._capped: tuple[str, int, str] | None = None

    def window_opened(self, name: str, kind: WindowKind) -> None:
        if kind not in ("startup", "traced"):
            self._wanted_on = phases.current.thread
            self._start()

    def entered(self, phase: int, subject: object) -> None:
        if self._wanted_on is phases.current.thread:
            if self._traced is None:
                self._start()
            elif sys.gettrace() is not self.hook:  # or later operators would count for the lines left open
                self.window_closing()

    def step_began(self, step: int | None) -> None:
        self._runs.clear()

    def window_closing(self) -> None:
        if self._traced and sys.gettrace() is not self.hook:
            self._note_missing("tracing was switched off during a window, by a debugger or an interrupt")
        if self._capped:
            text = (
                "lines such as {}:{} ({}) ran over {} times in a step; with_stack counts their later runs "
                "for their function's first line, or for its caller."
            )
            self._note(Message("stacks-limit", text.format(*self._capped, self.max_runs)))
        self._wanted_on = None
        self._stop()

    def _note(self, message: Message) -> None:
        self._context.note(message)

    def _note_missing(self, reason: str) -> None:
        text = f"with_stack misses source lines: {reason}. Operators are still recorded."
        self._note(Message("stacks-stepped-aside", text))

    def _start(self) -> None:
        if (other := sys.gettrace()) is not None and other is not self.hook:
            if not is_ours(other):  # a probe ends by itself
                self._wanted_on = None
                self._note_missing(
                    "the job has its own tracer, such as a debugger or coverage; run it without"
                )
            return
        if interpreter.tracing_can_undo_writes(self._follows):
            self._wanted_on = None
            self._note_missing("tracing is not safe beside the job's other threads before Python 3.11")
            return
        self._traced = self._wanted_on
        running = [frame for frame in interpreter.outwards(sys._getframe()) if self._follows_frame(frame)]
        for frame in reversed(running):
            self._begin_line(frame, self._line_for(frame))
        self.attach(running)

    def _follows_frame(self, frame: FrameType) -> bool:
        return self._follows(frame.f_code.co_filename)

    def _stop(self) -> None:
        self._traced = None
        self.detach()
        while self._running:
            self._end_line()
        self._names.clear()
        self._runs.clear()
        self._is_users.clear()

    def _follows(self, filename: str) -> bool:
        if (known := self._is_users.get(filename)) is None:
            known = user_code.is_users(filename)
            # "<string>" is generated code, such as a dataclass's methods, except under `python -c`.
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
                if sys.gettrace() is self.hook:
                    sys.settrace(None)
            elif event == "call":
                # Dynamo rewrites a function's lines, so its work counts for the line that called it.
                return self.hook if compiler is None and self._follows(frame.f_code.co_filename) else None
            elif event != "exception":
                self._move(frame, returning=event == "return")
        except RecursionError:
            pass  # the job's own call may yet fit
        except Exception as error:
            if interpreter.raised_by_signal_handler(error):
                raise
            self._stop()
            self._context.fail(error)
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
        if self._runs[key] < self.max_runs:
            return key[1]
        self._capped = self._capped or key
        return code.co_firstlineno

    def _begin_line(self, frame: FrameType, line: int) -> None:
        key = (frame.f_code.co_filename, line, frame.f_code.co_name)
        handle = None
        if self._runs[key] < self.max_runs:
            self._runs[key] += 1
            if (name := self._names.get(key)) is None:
                event = own.OwnEvent(own.PYTHON, "{}({}): {}".format(*key), tracks.LINES)
                name = self._names[key] = own.range_name(event)
            handle = self._open(name)
        self._running.append((frame, line, handle))

    def _end_line(self) -> None:
        if (handle := self._running.pop()[2]) is not None:
            self._close(handle)
