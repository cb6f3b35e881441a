"""Decides what to trace: two early steps, and later whatever has become the costlier part of the job."""

from __future__ import annotations

import math
from collections.abc import Callable

from envprof.capture.context import Collector, Needs, WindowContext
from envprof.capture.steps.phases import BACKWARD, FORWARD, MIN_REPEATS, current
from envprof.capture.tracing.slowdown import Slowdown
from envprof.originals import perf_counter_ns
from envprof.store import steps, traced
from envprof.store.activity import Segment
from envprof.store.folder import ProcessFolder

FIRST_STEP = 6
STEPS = 2
_LEAD_STEPS = 2  # a device needs one to warm up
_MAX_WINDOWS = 8
_MAX_FOR_GROWTH = 3
_STEPS_TO_JUDGE = 5
_COSTLIER = 1.25
_EVALUATION_NS, _EVALUATION_SHARE = 300_000_000, 0.3
_EVALUATION_CALLS = 4

_USUAL = Needs("slow_path")


class TraceTiming(Collector):
    needs = _USUAL

    def __init__(self, context: WindowContext, segments: Callable[[], list[Segment]]) -> None:
        self._context, self._segments = context, segments
        self._windows = self._for_growth = 0
        self._last_step = 0  # the last that was asked for
        self._slowdown = self._new_slowdown()
        self._was_spoiled = False  # a traced step compiled, so it has to be traced again
        self._began_ns = perf_counter_ns()
        # The present segment: its first step, when its second began, and whether it has been traced.
        self._segment, self._segment_ns, self._segment_is_traced = 0, 0, True
        self._longest_ns = self._slowest_ns = 0.0  # among the segments that were traced, and their steps
        self._evaluation_calls: int | None = None  # those left to trace; None until it is asked for

    def step_began(self, step: int | None) -> None:
        if self.needs is not _USUAL and self._context.windows and self._context.windows.idle:
            self._stop_following()
        if not step:
            self._began_ns = perf_counter_ns()
        elif step == 1:
            self._segment, self._segment_is_traced, self._segment_ns = 0, True, perf_counter_ns()
            self._ask(FIRST_STEP)
        elif begun := self._segments():
            self._follow_segment(step, begun[-1].first_step)

    def _ask(self, earliest: int) -> bool:
        context = self._context
        if self._windows >= _MAX_WINDOWS or not context.records_windows() or context.plan.extras:
            return False
        if (first := context.plan.first_gap(earliest, STEPS)) is None:
            return False
        self._windows, self._last_step = self._windows + 1, first + STEPS - 1
        self._slowdown = self._new_slowdown()
        context.plan.add(f"traced-{first}", first, STEPS, "traced")
        return True

    def _new_slowdown(self) -> Slowdown:
        return Slowdown(self._last_step, on_device=self._context.options.device != "cpu")

    def _follow_segment(self, step: int, segment: int) -> None:
        """A segment is traced once its steps, or it as a whole, outlast those that were traced so far."""
        now_ns = perf_counter_ns() - self._context.saving_ns
        if segment != self._segment:
            self._segment, self._segment_ns, self._segment_is_traced = segment, now_ns, False
        elapsed_ns, ended = now_ns - self._segment_ns, step - segment - 1
        step_ns = elapsed_ns / max(ended, 1)
        if self._segment_is_traced:
            self._longest_ns = max(self._longest_ns, elapsed_ns)
            self._slowest_ns = step_ns
        elif (
            ended >= _STEPS_TO_JUDGE
            and max(step_ns / (self._slowest_ns or 1), elapsed_ns / (self._longest_ns or 1)) > _COSTLIER
        ):
            self._segment_is_traced = self._ask(step + _LEAD_STEPS)
        self._context.wake_at(
            self, segment + 1 + _STEPS_TO_JUDGE if ended < _STEPS_TO_JUDGE and segment else math.inf
        )

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        """Steps that have become much slower are traced again, and so are steps that compiled."""
        if final or not len(rows) or self._for_growth >= _MAX_FOR_GROWTH:
            return
        compiled = rows["index"][rows["compile_ns"] > 0].tolist()
        self._was_spoiled |= any(self._last_step - STEPS < step <= self._last_step for step in compiled)
        has_grown = self._slowdown.is_seen_in(rows)
        if not self._segment_is_traced or not (has_grown or self._was_spoiled):
            return
        has_settled = (
            rows["index"][-1] > self._last_step + _STEPS_TO_JUDGE
            and rows["compile_ns"][-_STEPS_TO_JUDGE:].max() <= 0
        )
        if has_grown or has_settled:
            self._was_spoiled = False
            self._for_growth += self._ask((self._context.rows.step or 0) + _LEAD_STEPS)

    def tick(self) -> None:
        rows, now_ns = self._context.rows, perf_counter_ns()
        thread = rows.thread
        if (
            self._evaluation_calls is not None
            or thread is None
            or not rows.trains
            or not thread.is_in_rollout(now_ns)
        ):
            return
        if thread.rollout_ns >= max(_EVALUATION_NS, _EVALUATION_SHARE * (now_ns - self._began_ns)):
            self._evaluation_calls = _EVALUATION_CALLS
            self._context.subscribe(self, Needs("every", [FORWARD, BACKWARD]))

    def entered(self, phase: int, subject: object) -> None:
        """Only while an evaluation is to be traced."""
        context, thread, windows = self._context, current.thread, self._context.windows
        if windows is None or thread is not context.rows.thread:
            return
        is_repeat = phase == FORWARD and thread.repeats >= MIN_REPEATS and id(subject) == thread.repeated
        if windows.segment and windows.segment.wanted.name == traced.EVALUATION:
            self._evaluation_calls = (self._evaluation_calls or 0) - is_repeat
            if self._evaluation_calls <= 0 or phase == BACKWARD or not thread.repeats:
                context.record_now(thread, None)
                self._stop_following()
        elif is_repeat and windows.idle and context.records_windows() and self._evaluation_calls:
            context.record_now(thread, traced.EVALUATION)
            if not windows.segment:
                context.record_now(thread, None)
                self._evaluation_calls = 0

    def window_closing(self) -> None:
        """A full window, or the end of the step, also ends an evaluation's trace."""
        if self._evaluation_calls is not None and self._evaluation_calls < _EVALUATION_CALLS:
            self._evaluation_calls = 0

    def _stop_following(self) -> None:
        """An evaluation that ended before its trace began is waited for again."""
        self._evaluation_calls = None if self._evaluation_calls == _EVALUATION_CALLS else 0
        self._context.subscribe(self, _USUAL)
