"""Which window each step belongs in."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from typing import NamedTuple

from envprof.schedule import Action, Cycles
from envprof.store.records import WindowKind


class WindowRequest(NamedTuple):
    name: str
    kind: WindowKind

    @property
    def is_of_steps(self) -> bool:
        return self.kind in ("scheduled", "traced")


class _Extra(NamedTuple):
    name: str
    first_step: int
    steps: int
    kind: WindowKind


STARTUP = WindowRequest("startup", "startup")
WHOLE_PROCESS = WindowRequest("process", "process")
NEAR_STEPS = 100


class Plan:
    def __init__(self, schedule: Callable[[int], Action] | None, startup: bool) -> None:
        """Without a schedule, the whole process is recorded."""
        self.records_everything = schedule is None
        self.schedule_began = False
        self._schedule = schedule
        self._startup = STARTUP if startup else None
        self._unfinished: WindowRequest | None = None
        self.extras: collections.deque[_Extra] = collections.deque()
        self._extra: WindowRequest | None = None
        self._extra_ends = 0
        self._schedule_ends = math.inf
        if isinstance(schedule, Cycles) and schedule.repeat:
            length = schedule.wait + schedule.warmup + schedule.active
            self._schedule_ends = schedule.skip_first + schedule.repeat * length
        self._wanted_last = True
        # Of the latest call of `window_for`.
        self._step = self._offset = self._last_wanted_step = 0
        self._action = Action.NONE
        self.on_add: Callable[[], None] = lambda: None

    def is_over(self, step: int | None, offset: int) -> bool:
        """Whether `window_for` gave None last time and would again, so that it need not be called."""
        return not (self._wanted_last or self.extras or not step or step - offset < self._schedule_ends)

    def add(self, name: str, first_step: int, steps: int, kind: WindowKind = "scheduled") -> None:
        """Adds a window that overrides the schedule, and opens late if its step has passed.

        Any thread may call it.
        """
        self.extras.append(_Extra(name, first_step, steps, kind))
        self.on_add()

    def first_gap(self, earliest: int, steps: int) -> int | None:
        """Where a window of `steps` fits between the schedule's. A user's own schedule cannot be asked."""
        if not isinstance(self._schedule, Cycles):
            return None
        for first in range(earliest, earliest + NEAR_STEPS):
            around = range(max(first - 1 - self._offset, 0), first + steps + 1 - self._offset)
            if all(self._schedule(step) is Action.NONE for step in around):
                return first
        return None

    def window_for(self, step: int | None, offset: int = 0) -> WindowRequest | None:
        """Called once a step, in order. None is the time before step 0; the schedule starts at `offset`."""
        wanted = self._choose(step, offset)
        self._wanted_last = wanted is not None
        self._step, self._offset = step or 0, offset
        if wanted:
            self._last_wanted_step = self._step
        return wanted

    def is_warm_up(self) -> bool:
        """Whether a window follows this step, and this step may be slowed to prepare it."""
        if self._wanted_last or any(extra.first_step == self._step + 1 for extra in self.extras.copy()):
            return not self._wanted_last
        is_last = not isinstance(self._schedule, Cycles) or self._steps_to_schedule() == 1
        return self._action is Action.WARMUP and is_last

    def window_is_near(self) -> bool:
        """Whether this step or one of the next `NEAR_STEPS` is expected to be recorded."""
        if self._wanted_last or self.extras or self.is_warm_up():
            return True
        if isinstance(self._schedule, Cycles):
            return self._steps_to_schedule() <= NEAR_STEPS
        # Calling the user's schedule for future steps could have side effects, so go by the recent steps.
        return self._step - self._last_wanted_step <= NEAR_STEPS

    def _steps_to_schedule(self) -> float:
        assert isinstance(self._schedule, Cycles)
        return self._schedule.steps_to_record(self._step - self._offset)

    def _choose(self, step: int | None, offset: int) -> WindowRequest | None:
        if self._schedule is None:
            return WHOLE_PROCESS
        action = self._action = Action.NONE if step is None else self._schedule(step - offset)
        if (self._extra or self.extras) and (extra := self._extra_for(step)):
            self._unfinished = None
            return extra
        if action not in (Action.RECORD, Action.RECORD_AND_SAVE):
            self._unfinished = None
            return None if step else self._startup
        wanted = (step and self._unfinished) or WindowRequest(f"from-step-{step}", "scheduled")
        self._unfinished = wanted if action is Action.RECORD else None
        self.schedule_began = True
        return wanted

    def _extra_for(self, step: int | None) -> WindowRequest | None:
        if not step or step < self._step:  # the numbers that were asked for no longer mean anything
            self.extras.clear()
            self._extra = None
        elif self._extra is None or step >= self._extra_ends:
            self._extra = None
            if due := next((extra for extra in self.extras.copy() if extra.first_step <= step), None):
                self.extras.remove(due)
                self._extra, self._extra_ends = WindowRequest(due.name, due.kind), step + due.steps
        return self._extra
