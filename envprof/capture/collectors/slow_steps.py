"""`capture_slow`: a window when the steps have become slower, and stay so."""

from __future__ import annotations

import collections
import statistics

from envprof.capture.context import Collector, Needs, WindowContext
from envprof.messages import Message
from envprof.originals import time
from envprof.store import requests

MAX_WINDOWS = 3
WINDOW_STEPS = 3
# Ranks that wait for each other see the same times and judge at the same steps, so they decide alike.
_BLOCK_STEPS = 5
_MIN_BLOCKS = 2
_RECENT_BLOCKS = 9
_MIN_SLOW_NS = 300_000_000


class Slowing:
    """Compares blocks of steps with the quickest stretch so far, so that a slow drift counts too."""

    def __init__(self, factor: float) -> None:
        self.usual_ns: float | None = None
        self._factor = factor
        self._block_ns: list[int] = []
        self._recent_ns: collections.deque[float] = collections.deque(maxlen=_RECENT_BLOCKS)
        self._slow_blocks = 0
        self._slow_ns = 0.0

    def add(self, step: int, duration_ns: int | None) -> bool:
        """`duration_ns` is None for a step that envprof slowed. True if it is time for a window."""
        if duration_ns is not None:
            self._block_ns.append(duration_ns)
        if step % _BLOCK_STEPS != _BLOCK_STEPS - 1:
            return False
        block_ns, self._block_ns = self._block_ns, []
        return 2 * len(block_ns) > _BLOCK_STEPS and self._judge(statistics.median_low(block_ns))

    def _judge(self, step_ns: float) -> bool:
        if self.usual_ns is None or step_ns < self._factor * self.usual_ns:
            self._slow_blocks, self._slow_ns = 0, 0
            self._recent_ns.append(step_ns)
            if len(self._recent_ns) >= _MIN_BLOCKS:
                recent_ns = statistics.median_high(self._recent_ns)
                self.usual_ns = min(self.usual_ns or recent_ns, recent_ns)
            return False
        self._slow_blocks += 1
        self._slow_ns += step_ns * _BLOCK_STEPS
        if self._slow_blocks < _MIN_BLOCKS or self._slow_ns < _MIN_SLOW_NS:
            return False
        # The next window is for steps that are slower again, or for a relapse after a recovery.
        self.usual_ns = self._slow_ns / (self._slow_blocks * _BLOCK_STEPS)
        self._slow_blocks, self._slow_ns = 0, 0
        self._recent_ns.clear()
        return True


class SlowCapture(Collector):
    needs = Needs("every")

    def __init__(self, context: WindowContext, factor: float) -> None:
        self._context = context
        self._factor = factor
        self._slowing = Slowing(factor)
        self._began_ns: int | None = None  # of an ordinary step
        self._windows = 0
        self._asked_for_healthy = False
        if context.plan.records_everything:
            text = "capture_slow adds nothing, because schedule.enable_schedule false records every step."
            context.note(Message("capture-slow-idle", text))

    def step_began(self, step: int | None) -> None:
        now_ns, began_ns = time.perf_counter_ns(), self._began_ns
        self._began_ns = now_ns if step and not self._context.rows.flags else None
        if not step:
            self._slowing = Slowing(self._factor)
            return
        plan = self._context.plan
        if self._slowing.add(step - 1, None if began_ns is None else now_ns - began_ns):
            self._windows += 1
            if self._windows <= MAX_WINDOWS:
                plan.add(f"{requests.SLOW}{step + 1}", step + 1, WINDOW_STEPS)
            else:
                text = (
                    f"the steps slowed down again, but capture_slow has recorded its {MAX_WINDOWS} windows."
                )
                self._context.note(Message("capture-slow-limit", f"{text} `envprof capture` records more."))
        elif self._slowing.usual_ns and not (plan.schedule_began or self._asked_for_healthy):
            self._asked_for_healthy = True  # a late schedule would leave nothing to compare with
            plan.add(f"{requests.HEALTHY}{step + 1}", step + 1, WINDOW_STEPS)
