"""What envprof needs from CPython that Python does not offer."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import itertools
import operator
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, TypeVar

from envprof.capture.compat.dynamo import unseen
from envprof.originals import main_thread_id, os, threads

OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_T = TypeVar("_T")

_place = operator.attrgetter("f_code.co_filename", "f_lineno", "f_code.co_name")
_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)


class MainThreadCall:
    """Runs a function on the main thread, between two of its bytecodes. Must outlive its requests.

    The pending call is `PyObject_IsTrue(self)` rather than a ctypes callback, which would swallow
    a KeyboardInterrupt that arrived while it ran.
    """

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self.pending = False

    def request(self) -> None:
        if not self.pending:
            self.pending = True
            if _add_pending_call(ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p), self):
                self.pending = False

    @unseen
    def __bool__(self) -> bool:
        self.pending = False
        self._function()
        return False


class AfterFork:
    """Runs a function once the fork that is under way has returned to its caller.

    It waits only where threads need that, unless told otherwise. Python 3.13 counts threads
    after the parent's hooks have run, and warns the job if it finds any.
    """

    def __init__(self, function: Callable[[], None], *, always_waits: bool = False) -> None:
        self._function = function
        self._waits = always_waits or sys.version_info >= (3, 12)
        self._call = MainThreadCall(self._run_if_returned)
        self._caller: tuple[FrameType, int] | None = None

    def request(self) -> None:
        """From a hook of `os.register_at_fork`."""
        outside = (f for f in outwards(sys._getframe(1)) if not f.f_code.co_filename.startswith(OWN_FOLDER))
        on_main = threads.get_ident() == main_thread_id()
        if on_main and self._waits and (caller := next(outside, None)):
            self._caller = caller, caller.f_lasti
            self._wait()
        else:
            self._function()

    def _wait(self) -> None:
        self._call.request()
        if not self._call.pending:  # the interpreter's queue is full
            self._run()

    def _run_if_returned(self) -> None:
        if self._caller:
            caller, position = self._caller
            # Above this frame are MainThreadCall's two, and then the one that was interrupted.
            if caller.f_lasti == position and caller in outwards(sys._getframe(1))[3:]:
                self._wait()
            else:
                self._run()

    def _run(self) -> None:
        self._caller = None
        self._function()


@contextlib.contextmanager
def waking_main_thread() -> Iterator[Callable[[], None]]:
    """Gives a function that makes the main thread run pending calls although it waits on a lock.

    Such a wait looks for pending calls after EINTR, then goes on. SIGURG is ignored by default, so for the
    moment it gets a C handler that does nothing; a job that uses SIGURG is not woken.
    """
    main = main_thread_id()
    if not hasattr(signal, "SIGURG") or signal.getsignal(signal.SIGURG) != signal.SIG_DFL:
        yield lambda: None
        return
    libc = ctypes.CDLL(None)
    libc.signal.restype = ctypes.c_void_p
    previous = libc.signal(signal.SIGURG, libc.getpid)
    libc.siginterrupt(signal.SIGURG, 1)
    try:
        yield lambda: None if previous else signal.pthread_kill(main, signal.SIGURG)
    finally:
        libc.signal(signal.SIGURG, ctypes.c_void_p(previous))


def _at_once(items: Iterator[_T]) -> list[_T]:
    """Runs iterators that are written in C to their end. No other thread runs meanwhile.

    COMPAT: before Python 3.12 any allocation can start a collection, which runs Python code. Among another
    thread's frames that can deadlock (CPython issue 106883) or corrupt memory. The collector is switched off
    and on inside the same call, so the job never sees it off.
    """
    if sys.version_info >= (3, 12):
        return list(items)
    switches = zip((gc.disable, gc.enable), itertools.tee(itertools.starmap(gc.isenabled, [()])), strict=True)
    off: Iterator[Any]
    on: Iterator[Any]
    off, on = (filter(None, itertools.starmap(call, itertools.compress([()], was))) for call, was in switches)
    try:
        return list(itertools.chain(off, items, on))
    finally:
        list(on)  # after an error


def _with_callers(innermost: Iterable[Any]) -> Iterator[Any]:
    chained = itertools.accumulate(itertools.chain(innermost, itertools.repeat("f_back")), getattr)
    return itertools.takewhile(bool, chained)


def outwards(innermost: FrameType | None) -> list[FrameType]:
    """A frame and its callers. Safe for another thread's frame too."""
    return _at_once(_with_callers([innermost]))


def current_frames() -> dict[int, FrameType]:
    """The other threads' frames. With the caller's own, the result would be a cycle that keeps them all."""
    (frames,) = _at_once(itertools.starmap(sys._current_frames, [()]))
    del frames[threads.get_ident()]
    return frames


def stack_of(thread: int) -> list[tuple[str, int | None, str]]:
    """File, line and function of each of a thread's frames, innermost first. Empty if it has ended.

    It never holds a frame while that thread runs. That would keep the tensors of a function that has
    returned alive, which is enough to make torch.compile fail.
    """
    innermost = map(operator.methodcaller("get", thread), itertools.starmap(sys._current_frames, [()]))
    return _at_once(map(_place, _with_callers(innermost)))


def tracing_can_undo_writes(is_users: Callable[[str], bool]) -> bool:
    """Whether another thread runs the user's code, which may set variables that a traced frame shares."""
    # COMPAT: Python 3.10 writes a traced frame's variables back.
    others = list(current_frames()) if sys.version_info < (3, 11) else []
    return any(is_users(file) for stack in map(stack_of, others) for file, _, _ in stack)


def uncaught_exception() -> BaseException | None:
    """The exception that is ending the process. Test runners and shells leave theirs in `sys` too."""
    error: BaseException | None = getattr(sys, "last_value", None)
    traceback = getattr(sys, "last_traceback", None)
    if error is None or traceback is None or hasattr(sys, "ps1"):
        return None
    outermost = traceback.tb_frame
    is_program = outermost.f_code.co_name in ("<module>", "_run_module_as_main")
    return error if is_program and outermost.f_back is None else None


@contextlib.contextmanager
def keeping_interrupt_status() -> Iterator[None]:
    """After an uncaught Ctrl-C, CPython ends by SIGINT, unless an exit hook evaluates a string meanwhile.

    Imports do (namedtuple, dataclass). Evaluating one that raises KeyboardInterrupt sets the flag again.
    """
    try:
        interrupted = bool(ctypes.c_int.in_dll(ctypes.pythonapi, "_Py_UnhandledKeyboardInterrupt").value)
    except ValueError:  # COMPAT: Python 3.12 hides the flag
        interrupted = type(uncaught_exception()) is KeyboardInterrupt
    try:
        yield
    finally:
        if interrupted:
            with contextlib.suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")


def raised_by_signal_handler(error: BaseException) -> bool:
    """Whether one of the job's signal handlers raised `error` while envprof's code happened to be running."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = (getattr(handler, "func", handler) for handler in handlers if callable(handler))
    codes = {getattr(f, "__code__", None) or getattr(type(f).__call__, "__code__", None) for f in functions}
    traceback = error.__traceback__
    while traceback:
        if traceback.tb_frame.f_code in codes:
            return True
        traceback = traceback.tb_next
    return False
