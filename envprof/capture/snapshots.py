"""How often an observer rewrites its file: whenever the job's age has doubled, up to a longest gap."""

from __future__ import annotations

from collections.abc import Callable

from envprof.originals import time
from envprof.store.folder import ProcessFolder

_LONGEST_GAP_S = 30.0
_MOST_SHARE = 0.0003  # of wall time, which can make a gap longer still


class Snapshots:
    def __init__(self, name: str, take: Callable[[], object]) -> None:
        self._name = name
        self._take = take
        self._first_s: float | None = None
        self._due_s = 0.0

    def save_if_due(self, folder: ProcessFolder, final: bool) -> None:
        now_s = time.monotonic()
        if final or now_s >= self._due_s:
            cpu_s = time.thread_time()
            folder.write_snapshot(self._name, self._take())
            self._first_s = self._first_s or now_s
            gap_s = min(now_s - self._first_s, _LONGEST_GAP_S)
            self._due_s = now_s + max(gap_s, (time.thread_time() - cpu_s) / _MOST_SHARE)
