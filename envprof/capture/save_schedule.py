"""How often a file is rewritten: whenever the job's age has doubled, up to a longest gap."""

from __future__ import annotations

from collections.abc import Callable

from envprof.originals import time

_MAX_GAP_S = 30.0
_MAX_SHARE = 0.0003  # of wall time, which can make a gap longer still


class SaveSchedule:
    def __init__(self) -> None:
        self._first_s: float | None = None
        self._due_s = 0.0

    def run_if_due(self, save: Callable[[], bool], final: bool) -> None:
        """`save` returns whether it had anything to save."""
        now_s = time.monotonic()
        if final or now_s >= self._due_s:
            cpu_s = time.thread_time()
            if save():
                self._first_s = self._first_s or now_s
                gap_s = min(now_s - self._first_s, _MAX_GAP_S)
                self._due_s = now_s + max(gap_s, (time.thread_time() - cpu_s) / _MAX_SHARE)
