"""Ranges on the profiler's timeline, and the places where a profiler must not start or stop.

A range that opens under one profiler and ends under the next writes to freed memory.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from envprof.capture.compat import names
from envprof.capture.compat.dynamo import skipped
from envprof.capture.compat.patches import Patches
from envprof.originals import os, threads

# These go past the dispatcher, so the job's dispatch and function modes do not see them.
open_range: Callable[[str], object] = names.find("_C._autograd._record_function_with_args_enter")
close_range: Callable[[object], None] = names.find("_C._autograd._record_function_with_args_exit")

_graph_task_id: Callable[[], int] = names.find("_C._current_graph_task_id") or (lambda: -1)
# Python frames that call into C++, which opens a range and calls back into Python.
_RANGE_HOLDERS = tuple(
    names.TORCH_FOLDER + os.path.normpath(path)
    for path in ("_dynamo/eval_frame.py", "autograd/function.py", "_ops.py", "_library", "_inductor")
)
_RECORD_FUNCTION_FILE = torch.autograd.profiler.__file__


class OpenRanges:
    """Tracks this thread's `record_function` ranges, so that they can end before the profiler does.

    It is a descriptor for their `record` attribute. Wrapping `__enter__` would break TorchScript, which
    compiles the class from source.
    """

    def __init__(self) -> None:
        self._thread = threads.get_ident()
        self._ranges: dict[int, weakref.ref[Any]] = {}
        self._patches = Patches()
        self._patches.set(torch.autograd.profiler.record_function, "record", self)

    @skipped
    def __set__(self, instance: object, record: object) -> None:
        instance.__dict__["record"] = record
        if record is not None and threads.get_ident() == self._thread:
            # Ranges that are gone are overwritten, because Python reuses their addresses.
            self._ranges[id(instance)] = weakref.ref(instance)

    def forget(self) -> None:
        self._patches.undo()

    def end_all(self) -> None:
        """Ending a range twice is harmless, so the job's own `__exit__` still works."""
        self.forget()
        alive = [found.record for reference in self._ranges.values() if (found := reference())]
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for record in reversed(alive):
                if record is not None:
                    torch.ops.profiler._record_function_exit._RecordFunction(record)


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def in_backward() -> bool:
    return _graph_task_id() != -1


def between_range_edges() -> bool:
    """False inside `record_function.__enter__`, where a range may be open but not tracked yet."""
    return not any(
        frame.f_code.co_name in ("__enter__", "__exit__")
        and frame.f_code.co_filename == _RECORD_FUNCTION_FILE
        for frame in _stack()
    )


def native_range_holder() -> int | None:
    """The id of the outermost frame on this stack that may hold a C++ range open until it returns.

    The frame itself would keep the job's tensors alive. A later frame may get its id, so it is also marked,
    with a flag that only a debugger stepping through that call would notice.
    """
    holders = [frame for frame in _stack() if frame.f_code.co_filename.startswith(_RANGE_HOLDERS)]
    if not holders:
        return None
    holders[-1].f_trace_lines = False
    return id(holders[-1])


def on_stack(holder: object) -> bool:
    return any(id(frame) == holder and not frame.f_trace_lines for frame in _stack())


_FastRange: Any = names.find("_C._profiler._RecordFunctionFast")


def range_functions(*, operators_recorded: bool) -> tuple[Callable[[str], Any], Callable[[Any], object]]:
    """How to open and close a range of ours.

    A range that torch treats as an operator is cheaper, and does not split the job's ranges on a device.
    """
    if _FastRange is None or not operators_recorded:
        return open_range, close_range
    return _open_fast, _close_fast


def _open_fast(name: str) -> Any:
    opened = _FastRange(name)
    opened.__enter__()
    return opened


def _close_fast(opened: Any) -> None:
    opened.__exit__(None, None, None)
