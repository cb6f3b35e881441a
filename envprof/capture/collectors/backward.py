"""How long backward passes are blocked. That is where DDP waits for other ranks, and no stack shows it.

In a long job with short steps, only some steps are timed. They show how long a step's passes work, which is
steady. In the other steps, any time beyond that counts as waiting, so a rare long wait is not missed.
"""

from __future__ import annotations

import collections
import math

from envprof.capture.compat import machine
from envprof.capture.context import Collector, Context, Needs
from envprof.capture.runtime import procfs
from envprof.capture.steps.phases import BACKWARD, current
from envprof.capture.steps.sample import StepSample
from envprof.originals import time
from envprof.store import snapshots, steps
from envprof.store.folder import ProcessFolder

_MAX_WAITING_PASSES = 100_000
_BRIEF_NS = 2_000_000  # too short for a straggler, and so not worth a read of /proc
_LONG_NS = 100_000_000  # beside passes this long, timing every step costs little
_RECENT_STEPS = 4
_MAX_WORK_RATIO = 3
_COLUMNS = ["numbering", "index", "flags", "compile_ns", "backward_ns"]


class BackwardClock(Collector):
    needs = Needs("slow_path")
    file = snapshots.BACKWARD

    def __init__(self, context: Context) -> None:
        self._context = context
        self._rows = context.rows
        self._device = context.options.device
        self._began: tuple[int, int] | None = None  # wall time and CPU time
        self._read_ns = self._queued_ns = 0
        self._sample, self._sample_numbering = StepSample(), self._rows.numbering
        self._is_timed = True  # the step in progress
        self._had_long_pass = False
        # Numbering and step, then the times of `snapshots.BackwardTime`.
        self._passes: collections.deque[tuple[tuple[int, int], int, int]] = collections.deque(
            maxlen=_MAX_WAITING_PASSES
        )
        # These two are keyed by the steps' flags.
        self._recent_work_ns: dict[int, collections.deque[int]] = collections.defaultdict(
            lambda: collections.deque(maxlen=_RECENT_STEPS)
        )
        self._totals_ns: dict[int, list[int]] = collections.defaultdict(lambda: [0, 0])  # wall, blocked

    def step_began(self, step: int | None) -> None:
        is_rank = (self._context.identity.placement.world_size or 0) > 1
        # A device that is in use does the waiting, and the host's clock does not see it.
        follows = is_rank and not machine.device_ready(self._device)
        if follows != bool(self.needs.phases):
            self._context.subscribe(self, Needs("slow_path", [BACKWARD] if follows else []))
        if step is None or not follows:
            self._is_timed = step is None
            self._context.wake_at(self, math.inf)
            return
        if self._rows.numbering != self._sample_numbering:
            self._sample, self._sample_numbering = StepSample(), self._rows.numbering
        self._is_timed = self._had_long_pass or self._sample.first_from(step) == step
        self._had_long_pass = False
        self._context.wake_at(self, step + 1 if self._is_timed else self._sample.first_from(step))

    def entered(self, phase: int, subject: object) -> None:
        thread = current.thread
        if self._is_timed and not thread.backward_depth and thread is self._rows.thread:
            if time.perf_counter_ns() - self._read_ns > _BRIEF_NS:
                self._read_queue()
            self._began = time.perf_counter_ns(), time.thread_time_ns()

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if self._began:
            thread, rows = current.thread, self._rows
            if not thread.backward_depth and thread is rows.thread:
                wall_ns = time.perf_counter_ns() - self._began[0]
                blocked_ns, self._began = max(wall_ns - (time.thread_time_ns() - self._began[1]), 0), None
                if blocked_ns > _BRIEF_NS:
                    blocked_ns = max(blocked_ns - self._read_queue(), 0)
                self._passes.append(((rows.numbering, rows.step or 0), wall_ns, blocked_ns))
                self._had_long_pass |= wall_ns > _LONG_NS

    def _read_queue(self) -> int:
        """The time that this thread has waited for a core since the last reading."""
        before_ns, self._queued_ns = self._queued_ns, procfs.run_queue_ns() or 0
        self._read_ns = time.perf_counter_ns()
        return max(self._queued_ns - before_ns, 0)

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        if (self._passes or self._totals_ns) and len(rows):
            self._add_steps(rows[_COLUMNS].tolist())

    def _add_steps(self, rows: list[tuple[int, ...]]) -> None:
        timed = self._take_timed(up_to=rows[-1][:2])
        for numbering, index, flags, compile_ns, backward_ns in rows:
            if compile_ns > 0 or not backward_ns:
                continue
            recent_ns = self._recent_work_ns[flags]
            if times_ns := timed.get((numbering, index)):
                wall_ns, blocked_ns = times_ns
                recent_ns.append(wall_ns - blocked_ns)
            elif recent_ns:
                # Errors of either sign cancel out. The limit is for a timed step that was far from usual.
                work_ns = min(sum(recent_ns) // len(recent_ns), _MAX_WORK_RATIO * backward_ns)
                wall_ns, blocked_ns = backward_ns, backward_ns - work_ns
            else:
                continue
            totals_ns = self._totals_ns[flags]
            totals_ns[0] += wall_ns
            totals_ns[1] += blocked_ns

    def _take_timed(self, up_to: tuple[int, ...]) -> dict[tuple[int, int], tuple[int, int]]:
        timed: dict[tuple[int, int], tuple[int, int]] = {}
        while self._passes and self._passes[0][0] <= up_to:
            step, wall_ns, blocked_ns = self._passes.popleft()
            had_wall_ns, had_blocked_ns = timed.get(step, (0, 0))
            timed[step] = had_wall_ns + wall_ns, had_blocked_ns + blocked_ns
        return timed

    def snapshot(self) -> list[snapshots.BackwardTime] | None:
        return [
            snapshots.BackwardTime(flags, wall_ns, max(blocked_ns, 0))
            for flags, (wall_ns, blocked_ns) in self._totals_ns.items()
        ] or None
