"""Keeps the profiler from operators that run on symbolic shapes.

Reading such a shape fixes its value: torch.compile would then compile for each size, and torch.export fail.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from envprof.capture.compat import compiler, names
from envprof.capture.compat.dynamo import skipped, unseen
from envprof.capture.compat.patches import Patches
from envprof.originals import threads

_FakeTensorMode: Any = names.find("_subclasses.fake_tensor.FakeTensorMode")
_compile_context: Callable[[], object] = names.find("_guards.CompileContext.try_get") or (lambda: None)
_enable_recording: Callable[[bool], None] = names.find("_C._autograd._enable_record_function")


def available() -> bool:
    return _FakeTensorMode is not None and _enable_recording is not None


class Shield:
    """Until `remove`, this thread records nothing while it compiles or runs on fake tensors."""

    def __init__(self) -> None:
        self._thread: int | None = threads.get_ident()
        self._modes = int(torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None)
        self._compiling = self._paused = False
        self._end_callbacks: list[Any] = []
        self._patches = Patches()
        # Every compilation begins by making a mode, and dynamo may not even be imported yet.
        for method, change in (("__init__", 0), ("__enter__", 1), ("__exit__", -1)):
            self._patches.wrap(_FakeTensorMode, method, functools.partial(self._counting, change))
        self.update()

    def _counting(self, change: int, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        @skipped
        def counted(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            self.update(change)
            return result

        return counted

    @unseen
    def update(self, change: int = 0) -> None:
        if threads.get_ident() != self._thread:
            return
        self._modes = max(self._modes + change, 0)
        was_compiling, self._compiling = self._compiling, _compile_context() is not None
        if self._compiling and not was_compiling:
            lists = compiler.callback_lists(compiler.dynamo_callbacks())
            self._end_callbacks = lists[1] if lists else []
            if self._compiled not in self._end_callbacks:
                self._end_callbacks.append(self._compiled)
        self._pause(self._compiling or self._modes > 0)

    @unseen
    def _compiled(self, *_: object) -> None:
        if threads.get_ident() == self._thread:
            self._compiling = False
            self._pause(self._modes > 0)

    def _pause(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            _enable_recording(not paused)

    def remove(self) -> None:
        if threads.get_ident() == self._thread:
            self._pause(False)
        self._thread = None
        self._patches.undo()
        if self._compiled in self._end_callbacks:
            self._end_callbacks.remove(self._compiled)
