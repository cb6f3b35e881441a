"""A thread that the job cannot notice."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable

from envprof.originals import threads, time
from envprof.store import files


class Background:
    """Calls `work` again and again; it returns how long to wait, or None to end.

    The thread is unknown to `threading`, so a job that joins every thread does not wait for it.
    """

    def __init__(self, work: Callable[[], float | None]) -> None:
        self._work = work
        self._wake = threads.allocate_lock()
        self._wake.acquire()
        self._running = threads.allocate_lock()
        self._alive = threads.allocate_lock()  # held from before the newest thread begins until it ends
        self._epoch = 0
        self._native_id: int | None = None

    def start(self) -> None:
        self._epoch += 1
        alive = threads.allocate_lock()
        alive.acquire()
        with contextlib.suppress(RuntimeError):  # the interpreter is shutting down; the exit hook saves
            threads.start_new_thread(self._run, (self._epoch, alive))
            self._alive = alive

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._wake.release()

    def stop(self, timeout_s: float) -> None:
        self._epoch += 1
        self.wake()
        deadline_s = time.monotonic() + timeout_s
        alive = self._alive
        if alive.acquire(timeout=timeout_s):
            alive.release()
            # Python 3.12 warns of a fork beside threads, and counts them in /proc.
            while files.exists(f"/proc/self/task/{self._native_id}") and time.monotonic() < deadline_s:
                time.sleep(0.0001)

    def _run(self, epoch: int, alive: threads.LockType) -> None:
        if _set_mask:  # signals sent to the process are for the job's threads
            _set_mask(signal.SIG_BLOCK, _BLOCKED)
        try:
            with self._running:
                self._native_id = threads.get_native_id()
                while epoch == self._epoch and (wait_s := self._work()) is not None:
                    self._wake.acquire(timeout=wait_s)
        finally:
            alive.release()


_FAULTS = {getattr(signal, name, None) for name in ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT")}
_BLOCKED = signal.valid_signals() - _FAULTS
_set_mask = getattr(signal, "pthread_sigmask", None)
