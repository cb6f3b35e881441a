"""Notes what envprof costs the job's forked children, so that a step that waits for them is not blamed."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING

from envprof import units
from envprof.capture import children
from envprof.capture.observer import Observer
from envprof.messages import Message
from envprof.store import causes, steps
from envprof.store.folder import ProcessFolder

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

_MAX_STEPS = 4096


class ChildrenCost(Observer):
    skips_steps = True  # it does hear of the step after one that waited

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._own_ns, self._unrecorded = children.own_ns(), children.unrecorded()
        self._costs: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MAX_STEPS)
        self._unsaved = False

    def step_began(self, step: int | None) -> None:
        before_ns, self._own_ns = self._own_ns, children.own_ns()
        if not step:
            self._unsaved |= bool(self._costs)
            self._costs.clear()
        elif self._own_ns > before_ns:
            self._costs.append((step - 1, self._own_ns - before_ns))
            self._unsaved = True

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        if self._unsaved:
            self._unsaved = False
            folder.write_snapshot(causes.CHILDREN_COST, list(self._costs))

    def close(self) -> None:
        recording, number = self._recording, children.unrecorded() - self._unrecorded
        if number and recording.ending and not recording.identity.parent_reports:
            ended = units.counted(number, "child process", "child processes")
            text = f"{ended} called a model but ended too soon to be worth recording."
            recording.tell(Message("children-unrecorded", text))
