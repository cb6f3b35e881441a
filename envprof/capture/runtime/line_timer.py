"""Times each line of the user's code for a moment, with the interpreter's tracing hooks.

The trace function reports the user's lines; the profile function reports calls, those of C functions too.
Neither reads a frame's variables, which would keep their values alive.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch

from envprof.capture.compat.compiler import COMPILED_CALL_FILE
from envprof.capture.compat.dynamo import set_eval_frame, skipped
from envprof.capture.compat.names import TORCH_FOLDER
from envprof.capture.runtime import kept, user_code
from envprof.capture.runtime.interpreter import (
    OWN_FOLDER,
    outwards,
    raised_by_signal_handler,
    tracing_can_undo_writes,
)
from envprof.capture.runtime.line_tracing import LineTracer
from envprof.capture.steps import phases
from envprof.originals import perf_counter_ns, threads
from envprof.store import samples, snapshots

_MAX_EVENTS = 100_000  # about a tenth of a second
_EVENTS_PER_START = 200
_MAX_LINES = 64
_MAX_LISTS = 64
_RUNS_WITH_DEVICE_WAIT = 3  # of each line; more would slow a hot loop down
# Bytecode alone does not take this long between two events.
_OPERATOR_NS = 2_000
_ARRAY_LIBRARIES = {"numpy", "scipy", "pandas", "cv2"}

# What the thread is running. The first four index `_Line.times_ns`.
_PYTHON, _TORCH, _ARRAY, _OWN, _USER, _USER_WITHOUT_TORCH = range(6)


class _Line:
    """One of the user's lines, reached by one chain of calls."""

    __slots__ = ("callees", "chain", "events", "runs", "times_ns")

    def __init__(self, chain: tuple[samples.Frame, ...]) -> None:
        self.chain = chain
        self.callees: dict[tuple[str, int, str], _Line] = {}
        self.times_ns = [0, 0, 0, 0]
        self.events = 0
        self.runs = 0

    def time(self, phase: int) -> snapshots.LineTime:
        python_ns, torch_ns, array_ns, _ = self.times_ns
        name = phases.NAMES[phase]
        return snapshots.LineTime(self.chain, name, python_ns, torch_ns, array_ns, self.events, self.runs)


def is_free() -> bool:
    """Whether this thread can be traced without disturbing the job."""
    if sys.gettrace() is not None or sys.getprofile() is not None:
        return False
    if monitoring := getattr(sys, "monitoring", None):
        return not any(monitoring.get_tool(tool) for tool in range(6))
    return not tracing_can_undo_writes(user_code.is_users)


class LineTimer(LineTracer):
    """Traces the thread that makes it, between `start` and `stop`, until it has had `_MAX_EVENTS`."""

    def __init__(
        self, *, watches_lists: bool = False, wait_for_device: Callable[[], bool] | None = None
    ) -> None:
        """`wait_for_device` is not timed, so that no line is charged for a device that is behind."""
        self._wait_for_device = wait_for_device
        self._lists: dict[_Line, snapshots.Kept | None] | None = {} if watches_lists else None
        self.thread = phases.current.thread
        self.met_compiled_code = False
        self.error: Exception | None = None
        self._events = 0
        self._roots: dict[int, _Line] = {}
        self._lines: list[tuple[int, _Line]] = []
        self._kinds: dict[int, tuple[int, CodeType]] = {}  # the code is kept so that its id is not reused
        self._frames: dict[FrameType, tuple[_Line, int]] = {}  # the line that called it, and its kind
        self._phase: int | None = None
        self._outer: FrameType | None = None
        self._line: _Line | None = None
        self._kind = _OWN
        self._since_ns = 0
        self.hook = self._event

    def start(self, phase: int, outer: FrameType | None = None) -> None:
        """Tracing begins once envprof's own code has returned. `outer` and its callers are left out."""
        if self._events >= _MAX_EVENTS or self.error or not is_free():
            return
        self._events += _EVENTS_PER_START
        stack = outwards(sys._getframe(1))
        if any(frame.f_code.co_filename == COMPILED_CALL_FILE for frame in stack):
            self.met_compiled_code = True
            return
        self._phase, self._outer = phase, outer
        self.attach(frame for frame in stack if frame.f_trace is None and self._kind_of(frame) >= _USER)

    def stop(self) -> None:
        if self.thread.ident == threads.get_ident():
            self._unhook()
        self._phase = None  # on another thread, the hook removes itself at its next event

    def _unhook(self) -> None:
        if sys.getprofile() is self.hook:
            sys.setprofile(None)
        self.detach()
        self._frames.clear()
        self._phase = self._line = self._outer = None

    def result(self, usual_ns: dict[str, int], step: int | None = None) -> snapshots.Probe:
        lines = [line.time(phase) for phase, line in self._lines if line.events]
        lines.sort(key=lambda line: -(line.python_ns + line.torch_ns + line.array_ns))
        return snapshots.Probe(
            lines=lines[:_MAX_LINES],
            usual_ns=usual_ns,
            out_of_events=self._events >= _MAX_EVENTS,
            met_compiled_code=self.met_compiled_code,
            step=step,
            kept=[found for found in (self._lists or {}).values() if found][:_MAX_LISTS],
        )

    @skipped
    def _event(self, frame: FrameType, event: str, argument: Any) -> Any:
        """Both the trace and the profile function, so it hears of calls and returns twice."""
        now_ns = perf_counter_ns()
        compiler = set_eval_frame(None)
        try:
            self.met_compiled_code |= compiler is not None
            if compiler is not None or self._phase is None or self._events >= _MAX_EVENTS:
                self._unhook()
                return None
            if self._line is None and (self.thread.busy or not self._begin()):
                return None
            return self._follow(frame, event, argument, now_ns)
        except Exception as error:
            self._unhook()
            if not isinstance(error, RecursionError) and raised_by_signal_handler(error):
                raise
            self.error = None if isinstance(error, RecursionError) else error
            return None
        finally:
            if compiler is not None:
                set_eval_frame(compiler)
            self._since_ns = perf_counter_ns()

    def _begin(self) -> bool:
        if sys.getprofile() is not None:
            self._unhook()
            return False
        sys.setprofile(self.hook)
        self._let_device_catch_up()
        return True

    def _let_device_catch_up(self) -> None:
        if self._wait_for_device and not self._wait_for_device():
            self._wait_for_device = None

    def _follow(self, frame: FrameType, event: str, argument: Any, now_ns: int) -> Any:
        self._events += 1
        if line := self._line:
            spent_ns, kind = now_ns - self._since_ns, self._kind
            if kind >= _USER:
                kind = _ARRAY if kind == _USER and spent_ns > _OPERATOR_NS else _PYTHON
            line.times_ns[kind] += spent_ns
            line.events += kind != _OWN
        if event == "return":
            self._frames.pop(frame, None)
            if frame.f_back is None:
                self._unhook()
                return None
            frame = frame.f_back
        caller, kind = self._frames.get(frame) or self._place(frame)
        self._line = self._line_in(frame, caller) if kind >= _USER else caller
        # A line may read a result of the lines before it, or hand its own to a library that does.
        calls_out = event in ("call", "c_call") and self._kind >= _USER and kind != _OWN
        if (event == "line" or calls_out) and self._line.runs <= _RUNS_WITH_DEVICE_WAIT:
            self._let_device_catch_up()
        self._kind = kind
        if event == "line":
            self._line.runs += 1
        elif event == "c_call" and kind not in (_TORCH, _OWN):
            # Calls from torch's own Python code, such as torch.save, are not work on tensors.
            in_torch = frame.f_code.co_filename.startswith(TORCH_FOLDER)
            self._kind = _TORCH if not in_torch and _is_torchs(argument) else _PYTHON
            if self._lists is not None and kind >= _USER and self._line not in self._lists:
                _note_list(self._lists, self._line, argument)
        return self.hook if kind >= _USER and event != "return" else None

    def _place(self, innermost: FrameType) -> tuple[_Line, int]:
        unplaced = []
        frame: FrameType | None = innermost
        while frame and frame is not self._outer and frame not in self._frames:
            unplaced.append(frame)
            frame = frame.f_back
        if frame and frame in self._frames:
            caller, kind = self._frames[frame]
            line = self._line_in(frame, caller) if kind >= _USER else caller
        else:
            line = self._root()
        for frame in reversed(unplaced):
            kind = self._kind_of(frame)
            self._frames[frame] = line, kind
            if kind >= _USER:
                line = self._line_in(frame, line)
        return self._frames.get(innermost) or (line, _OWN)

    def _root(self) -> _Line:
        phase = self._phase or 0
        if phase not in self._roots:
            self._roots[phase] = _Line(())
            self._lines.append((phase, self._roots[phase]))
        return self._roots[phase]

    def _line_in(self, frame: FrameType, caller: _Line) -> _Line:
        code = frame.f_code
        key = (code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name)
        line = caller.callees.get(key)
        if line is None:
            line = caller.callees[key] = _Line((*caller.chain, samples.Frame(*key))[-user_code.MAX_CHAIN :])
            self._lines.append((self._phase or 0, line))
        return line

    def _kind_of(self, frame: FrameType) -> int:
        code = frame.f_code
        if known := self._kinds.get(id(code)):
            return known[0]
        if code.co_filename.startswith(OWN_FOLDER):
            kind = _OWN
        elif user_code.is_users(code.co_filename):
            kind = _USER_WITHOUT_TORCH if _names_only_other_arrays(frame) else _USER
        else:
            kind = _TORCH if samples.computes(code.co_filename) else _PYTHON
        self._kinds[id(code)] = kind, code
        return kind


def _note_list(lists: dict[_Line, snapshots.Kept | None], line: _Line, function: Any) -> None:
    """Only a line's first addition counts: a list that is made anew in each step is empty then."""
    if (entries := kept.list_added_to(function)) is None:
        return
    lists[line] = None
    with contextlib.suppress(IndexError):  # it is empty
        host_bytes, device_bytes, graphs = kept.size(entries[-1])
        lists[line] = snapshots.Kept(
            chain=line.chain,
            entries=len(entries),
            host_bytes=host_bytes,
            device_bytes=device_bytes,
            has_graph=graphs > 0,
        )


def _is_torchs(function: Any) -> bool:
    """`function` is written in C."""
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or ""
    return issubclass(type(owner), torch.Tensor) or module.partition(".")[0] == "torch"


def _names_only_other_arrays(frame: FrameType) -> bool:
    """Whether the function names a library such as numpy, and neither torch nor a gradient."""
    used = frame.f_code.co_names
    values = (frame.f_globals.get(name) for name in used)
    packages = {value.__name__.partition(".")[0] for value in values if type(value) is type(sys)}
    return bool(packages & _ARRAY_LIBRARIES) and "torch" not in packages and "grad" not in used
