"""`save_on_sigterm`: a handler that stands in for SIGTERM's default action, and only for that.

The job is shown SIG_DFL in its place. A handler of the job's own therefore replaces ours, and one that chains
to the handler that it found, as Lightning's does, finds what it would without envprof.
"""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from typing import Any

from envprof.capture.compat import ranges
from envprof.capture.compat.dynamo import unseen
from envprof.capture.compat.patches import Patches
from envprof.capture.runtime import interpreter
from envprof.capture.runtime.background import Background
from envprof.capture.runtime.signals import get_handler, set_handler
from envprof.capture.steps import phases
from envprof.originals import main_thread_id, os, threads, time

_PATIENCE_S = 5.0  # for a backward pass to end, after which the open window is given up
_RETRY_S = 0.005

_native: Any = sys.modules["_signal"]


class SaveOnSigterm:
    def __init__(self, save: Callable[[], None]) -> None:
        """Must be made on the main thread."""
        self._save = save
        self._deadline_s: float | None = None
        self._saving = False
        self._handler = self._handle
        self._retry = interpreter.MainThreadCall(self._save_and_die)
        self._patches = Patches()
        self._patches.set(_native, "signal", self._signal)
        self._patches.set(_native, "getsignal", lambda number: self._disguise(get_handler(number)))
        if get_handler(signal.SIGTERM) == _native.SIG_DFL:
            set_handler(signal.SIGTERM, self._handler)

    def remove(self) -> None:
        self._patches.undo()
        on_main = threads.get_ident() == main_thread_id()
        if on_main and get_handler(signal.SIGTERM) is self._handler:
            set_handler(signal.SIGTERM, _native.SIG_DFL)

    def die_if_signalled(self) -> None:
        if self._deadline_s is not None:
            set_handler(signal.SIGTERM, _native.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)

    def _disguise(self, handler: object) -> object:
        return _native.SIG_DFL if handler is self._handler else handler

    def _signal(self, number: int, handler: object) -> object:
        if number == signal.SIGTERM and handler == _native.SIG_DFL:
            handler = self._handler
        return self._disguise(set_handler(number, handler))

    @unseen
    def _handle(self, number: int, frame: object) -> None:
        if self._deadline_s is None:
            self._deadline_s = time.monotonic() + _PATIENCE_S
            self._save_and_die()
            Background(self._ask_again).start()

    def _ask_again(self) -> float:
        self._retry.request()
        return _RETRY_S

    def _save_and_die(self) -> None:
        assert self._deadline_s is not None
        unsafe = ranges.in_backward() or not ranges.between_range_edges()
        if self._saving or phases.current.thread.busy or (unsafe and time.monotonic() < self._deadline_s):
            return
        self._saving = True
        try:
            self._save()
        finally:
            self.die_if_signalled()
