"""How long backward passes are blocked. That is where DDP waits for other ranks, and no stack shows it."""

from __future__ import annotations

import collections
import time
from typing import TYPE_CHECKING

from envprof.capture.observer import Observer
from envprof.capture.observers.causes import procfs
from envprof.capture.phases import BACKWARD, current
from envprof.capture.snapshots import Snapshots
from envprof.store import live, steps
from envprof.store.folder import ProcessFolder

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

_MOST_WAITING_PASSES = 100_000
_BRIEF_NS = 2_000_000  # too short for a straggler, and so not worth a read of /proc


class BackwardClock(Observer):
    def __init__(self, recording: Recording) -> None:
        self._identity = recording.identity
        self._ledger = recording.ledger
        self._on_cpu = recording.options.device == "cpu"  # otherwise the device does the waiting
        self._began: tuple[int, int] | None = None  # wall time and CPU time
        self._read_ns = self._queued_ns = 0
        # Numbering and step, then the times of `live.BackwardTime`.
        self._passes: collections.deque[tuple[tuple[int, int], int, int]] = collections.deque(
            maxlen=_MOST_WAITING_PASSES
        )
        self._totals: dict[int, live.BackwardTime] = {}
        self._snapshots = Snapshots(live.BACKWARD, lambda: list(self._totals.values()))

    def follows(self, phase: int) -> bool:
        return phase == BACKWARD and self._on_cpu and (self._identity.placement.world_size or 0) > 1

    def entered(self, phase: int, subject: object) -> None:
        thread = current.thread
        if not thread.backward_depth and thread is self._ledger.thread:
            if time.perf_counter_ns() - self._read_ns > _BRIEF_NS:
                self._read_queue()
            self._began = time.perf_counter_ns(), time.thread_time_ns()

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if self._began:
            thread, ledger = current.thread, self._ledger
            if not thread.backward_depth and thread is ledger.thread:
                wall_ns = time.perf_counter_ns() - self._began[0]
                blocked_ns, self._began = max(wall_ns - (time.thread_time_ns() - self._began[1]), 0), None
                if blocked_ns > _BRIEF_NS:
                    blocked_ns = max(blocked_ns - self._read_queue(), 0)
                self._passes.append(((ledger.numbering, ledger.step or 0), wall_ns, blocked_ns))

    def _read_queue(self) -> int:
        """The time that this thread has waited for a core since the last reading."""
        before_ns, self._queued_ns = self._queued_ns, procfs.run_queue_ns() or 0
        self._read_ns = time.perf_counter_ns()
        return max(self._queued_ns - before_ns, 0)

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        if self._passes and len(rows):
            self._add_passes(rows)
        if self._totals:
            self._snapshots.save_if_due(folder, final)

    def _add_passes(self, rows: steps.Rows) -> None:
        usable = rows[rows["compile_ns"] <= 0][["numbering", "index", "flags"]].tolist()
        flags = {(numbering, index): found for numbering, index, found in usable}
        last = (int(rows["numbering"][-1]), int(rows["index"][-1]))
        while self._passes and self._passes[0][0] <= last:
            step, wall_ns, blocked_ns = self._passes.popleft()
            if step in flags:
                total = self._totals.setdefault(flags[step], live.BackwardTime(flags[step]))
                total.wall_ns += wall_ns
                total.blocked_ns += blocked_ns
