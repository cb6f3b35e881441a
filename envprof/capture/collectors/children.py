"""Notes what envprof costs the job's forked children, so that a step that waits for them is not blamed."""

from __future__ import annotations

import collections

from envprof import units
from envprof.capture import children
from envprof.capture.context import Collector, Context
from envprof.messages import Message
from envprof.store import snapshots

_MAX_STEPS = 4096


class ChildrenCost(Collector):
    file = snapshots.CHILDREN_COST

    def __init__(self, context: Context) -> None:
        self._context = context
        self._own_ns, self._unrecorded = children.own_ns(), children.unrecorded()
        self._costs: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MAX_STEPS)
        self.changed: bool = False

    def step_began(self, step: int | None) -> None:
        before_ns, self._own_ns = self._own_ns, children.own_ns()
        if not step:
            self.changed |= bool(self._costs)
            self._costs.clear()
        elif self._own_ns > before_ns:
            self._costs.append((step - 1, self._own_ns - before_ns))
            self.changed = True

    def snapshot(self) -> list[tuple[int, int]]:
        return list(self._costs)

    def close(self) -> None:
        context, number = self._context, children.unrecorded() - self._unrecorded
        if number and context.ending and not context.identity.parent_reports:
            ended = units.counted(number, "child process", "child processes")
            text = f"{ended} called a model but ended too soon to be worth recording."
            context.note(Message("children-unrecorded", text))
