"""Times phases to completion on the device, without ever waiting for it.

An event goes into the job's stream at each edge of a phase. The time between two of them belongs to the
phase that the host was in between them, and is read some steps later, when both have completed.
"""

from __future__ import annotations

import collections
import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

from envprof.capture.compat.accelerator import Accelerator
from envprof.capture.observer import Observer
from envprof.capture.phases import NAMES, OTHER, OWN, current
from envprof.capture.snapshots import Snapshots
from envprof.messages import Message
from envprof.store import steps, timing
from envprof.store.folder import ProcessFolder

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

MOST_EVENTS = 2048
_READ_AT_EVENTS = 256  # inside a step with this many edges
_MOST_UNMATCHED_STEPS = 10_000

_Step = tuple[int, int]  # numbering, index


class _Edge(NamedTuple):
    event: Any
    phase: int  # of the time up to this edge
    whole: bool  # no edge has been left out since the step began
    ends_step: bool
    step: _Step | None


class DeviceClock(Observer):
    """Follows the thread that steps. Another that touched an event could spoil a graph capture."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._ledger = recording.ledger
        self._device = Accelerator(recording.options.device)
        self._index: int | None = None
        self._off = False
        self._pool: list[Any] = []
        self._edges: collections.deque[_Edge] = collections.deque()
        self._last_read: Any = None
        self._read_ns = [0] * len(NAMES)
        self._step: _Step | None = None
        self._whole = False
        self._saving_ns = 0
        # Steps that the device has finished, and the flags of those that the host has: either may be ahead.
        self._finished: collections.deque[tuple[_Step, list[int]]] = collections.deque(
            maxlen=_MOST_UNMATCHED_STEPS
        )
        self._flags: dict[_Step, int] = {}
        self._totals: dict[tuple[int, int], timing.DevicePhases] = {}
        self._snapshots = Snapshots(timing.DEVICE_PHASES, lambda: list(self._totals.values()))

    def entered(self, phase: int, subject: object) -> None:
        now_in = current.thread.phase
        if current.thread is self._ledger.thread:
            self._edge(now_in)

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if current.thread is self._ledger.thread:
            self._edge(phase)

    def step_began(self, step: int | None) -> None:
        if self._index is None:
            self._index = next(iter(self._device.in_use()), None)
        saved = self._recording.saving_ns != self._saving_ns  # a window opened or closed since the last edge
        recorded = self._edge(OWN if saved else current.thread.phase, ends_step=True)
        self._step = None if step is None else (self._ledger.numbering, step)
        self._whole = recorded

    def close(self) -> None:
        try:
            if self._recording.ending and self._edges and not self._device.capturing():
                self._read()
        except RuntimeError as error:
            self._give_up(error)

    def _edge(self, phase: int, *, ends_step: bool = False) -> bool:
        if self._index is None or self._off:
            return False
        self._saving_ns = self._recording.saving_ns
        try:
            if self._device.capturing():
                self._whole = False
                return False
            if ends_step or len(self._edges) >= _READ_AT_EVENTS:
                self._read()
            if len(self._edges) >= MOST_EVENTS:
                self._whole = False
                return False
            event = self._pool.pop() if self._pool else self._device.new_event()
            self._device.record(event, self._index)
        except RuntimeError as error:
            self._give_up(error)
            return False
        self._edges.append(_Edge(event, phase, self._whole, ends_step, self._step))
        return True

    def _read(self) -> None:
        edges = self._edges
        while edges and edges[0].event.query():
            edge, before = edges.popleft(), self._last_read
            self._last_read = edge.event
            if before is not None:
                # Events on two streams can complete out of order.
                self._read_ns[edge.phase] += max(round(before.elapsed_time(edge.event) * 1e6), 0)
                self._pool.append(before)
            if edge.ends_step:
                if edge.whole and edge.step:
                    self._finished.append((edge.step, self._read_ns))
                self._read_ns = [0] * len(NAMES)

    def _give_up(self, error: RuntimeError) -> None:
        self._off = True
        self._edges.clear()
        cause = str(error).partition("\n")[0][:200]
        text = f"device events failed ({cause}); later steps' phases are not timed on the device."
        self._recording.tell(Message("device-clock-off", text))

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        recent = rows[-_MOST_UNMATCHED_STEPS:]
        keys = zip(recent["numbering"].tolist(), recent["index"].tolist(), strict=True)
        self._flags.update(zip(keys, recent["flags"].tolist(), strict=True))
        newest = next(reversed(self._flags), (-1, -1))
        while self._finished and self._finished[0][0] <= newest:
            step, spent_ns = self._finished.popleft()
            if (flags := self._flags.get(step)) is not None:
                self._add(step[0], flags, spent_ns)
        for step in list(itertools.islice(self._flags, max(len(self._flags) - _MOST_UNMATCHED_STEPS, 0))):
            del self._flags[step]
        if self._totals:
            self._snapshots.save_if_due(folder, final)

    def _add(self, numbering: int, flags: int, spent_ns: list[int]) -> None:
        blank = timing.DevicePhases(numbering, flags, 0, dict.fromkeys(NAMES[OTHER:OWN], 0))
        totals = self._totals.setdefault((numbering, flags), blank)
        totals.steps += 1
        for phase in range(OTHER, OWN):
            totals.phases_ns[NAMES[phase]] += spent_ns[phase]
