"""Holds the job's signal handlers back while a window opens, closes or is saved.

A handler such as Ctrl-C's raises wherever the main thread happens to be. Blocking the signal would not help,
because another thread would take it and Python would still run the handler on the main one.
"""

from __future__ import annotations

import contextlib
import ctypes
import signal
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from envprof.originals import main_thread_id, threads

_Handler = Callable[[int, FrameType | None], object]

_native: Any = sys.modules["_signal"]
# gevent and `save_on_sigterm` put their own functions in the place of these.
set_handler, get_handler = _native.signal, _native.getsignal
_NUMBERS = sorted(map(int, signal.valid_signals()))
_sigaction = None if sys.platform == "win32" else ctypes.PyDLL(None).sigaction
_SIGACTION_BYTES = 512  # more than any system's struct

_arrived: list[tuple[int, _Handler]] | None = None  # while handlers are held back


class _HeldBack:
    def __init__(self, handler: _Handler) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A second Ctrl-C means that the user will not wait.
        if _arrived is None or (number == signal.SIGINT and (number, self.handler) in _arrived):
            self.handler(number, frame)
        elif (number, self.handler) not in _arrived:
            _arrived.append((number, self.handler))


@contextlib.contextmanager
def held_back() -> Iterator[None]:
    """The handlers of the signals that arrive inside it run as it ends."""
    global _arrived
    if _arrived is not None or threads.get_ident() != main_thread_id():
        yield
        return
    arrived: list[tuple[int, _Handler]] = []
    held: list[tuple[int, _HeldBack]] = []
    try:
        _arrived = arrived
        for number in _NUMBERS:
            if callable(handler := get_handler(number)):
                held.append((number, handler if isinstance(handler, _HeldBack) else _HeldBack(handler)))
                _replace_handler(*held[-1])
        yield
    finally:
        _arrived = None  # so if a handler raises below, the remaining stand-ins pass signals straight on
        with contextlib.ExitStack() as handlers:
            for number, handler in reversed(arrived):
                handlers.callback(handler, number, sys._getframe())
            for number, stand_in in held:
                if get_handler(number) is stand_in:
                    _replace_handler(number, stand_in.handler)


def _replace_handler(number: int, handler: _Handler) -> None:
    """Keeps the system's handler, which may be a native library's or have flags that the job has set."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    is_known = _sigaction is not None and _sigaction(number, None, action) == 0
    try:
        set_handler(number, handler)
    finally:
        if _sigaction is not None and is_known:
            _sigaction(number, action, None)
