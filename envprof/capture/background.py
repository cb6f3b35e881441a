"""A thread that the job cannot notice."""

from __future__ import annotations

import _thread
import contextlib
import os
import signal
import time
from collections.abc import Callable


class Background:
    """Calls `work` again and again; it returns how long to wait, or None to end.

    The thread is unknown to `threading`, so a job that joins every thread does not wait for it.
    """

    def __init__(self, work: Callable[[], float | None]) -> None:
        self._work = work
        self._wake = _thread.allocate_lock()
        self._wake.acquire()
        self._running = _thread.allocate_lock()
        self._alive = _thread.allocate_lock()  # held from before the newest thread begins until it ends
        self._epoch = 0
        self._native_id: int | None = None

    def start(self) -> None:
        self._epoch += 1
        alive = _thread.allocate_lock()
        alive.acquire()
        with contextlib.suppress(RuntimeError):  # the interpreter is shutting down; the exit hook saves
            _thread.start_new_thread(self._run, (self._epoch, alive))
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
            while os.path.exists(f"/proc/self/task/{self._native_id}") and time.monotonic() < deadline_s:
                time.sleep(0.0001)

    def _run(self, epoch: int, alive: _thread.LockType) -> None:
        if hasattr(signal, "pthread_sigmask"):  # signals sent to the process are for the job's threads
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
        try:
            with self._running:
                self._native_id = _thread.get_native_id()
                while epoch == self._epoch and (wait_s := self._work()) is not None:
                    self._wake.acquire(timeout=wait_s)
        finally:
            alive.release()


_FAULTS = {getattr(signal, name, None) for name in ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT")}
