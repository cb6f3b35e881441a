"""Times a sample of steps on the device, without ever waiting for it.

An event goes into the job's stream at each edge of a phase. The time between two of them belongs to the
phase that the host was in between them, and is read some steps later, when both have completed.
"""

from __future__ import annotations

import collections
import math
from typing import Any, NamedTuple

from envprof.capture.collectors.device_steps import Backlog, DeviceSteps
from envprof.capture.compat.accelerator import Accelerator
from envprof.capture.context import ALL_PHASES, Collector, Context, Needs
from envprof.capture.steps.phases import OWN, current
from envprof.capture.steps.sample import StepSample
from envprof.messages import Message
from envprof.originals import perf_counter_ns
from envprof.store import snapshots, steps
from envprof.store.folder import ProcessFolder

MAX_EVENTS = 2048
_READ_AT_EVENTS = 256  # inside a step with this many edges
_LONG_STEP_NS = 100_000_000  # beside steps this long, timing every one costs little


class _Edge(NamedTuple):
    event: Any
    time_ns: int  # on the host
    was_behind: bool  # the device had not yet reached the edge before this one
    phase: int  # of the time up to this edge
    step: snapshots.DeviceStep | None  # to which that time belongs
    completes_step: bool  # it ends a step of which no edge was left out


class DeviceClock(Collector):
    """Only the thread that steps touches events, because another could spoil a graph capture."""

    needs = Needs("slow_path", ALL_PHASES)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._rows = context.rows
        self._device = Accelerator(context.options.device)
        self._index: int | None = None
        self._off = False
        self._sample, self._numbering = StepSample(), 0
        self._last_timed = -1
        self._step_1_ns = 0
        self._step: snapshots.DeviceStep | None = None  # the step in progress, if it is timed
        self._whole = False
        self._saving_ns = 0
        self._pool: list[Any] = []
        self._edges: collections.deque[_Edge] = collections.deque()
        self._last_read: _Edge | None = None
        self._backlog = Backlog()
        self._finished = DeviceSteps()

    def entered(self, phase: int, subject: object) -> None:
        if self._step and current.thread is self._rows.thread:
            self._whole &= self._edge(current.thread.phase)

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if self._step and current.thread is self._rows.thread:
            self._whole &= self._edge(phase)

    def step_began(self, step: int | None) -> None:
        following = self._new_step(step) if step is not None and not self._off else None
        if self._step or following:
            saved = self._context.saving_ns != self._saving_ns  # envprof has worked since the last edge
            self._whole = self._edge(OWN if saved else current.thread.phase, ends_step=True)
        self._step = following
        if self._off or step is None:
            self._context.wake_at(self, math.inf)
        else:
            self._context.wake_at(self, step + 1 if following else self._sample.first_from(step))

    def _new_step(self, step: int) -> snapshots.DeviceStep | None:
        """A blank record, if this step is to be timed."""
        if self._rows.numbering != self._numbering or step <= self._last_timed:
            self._sample, self._numbering, self._last_timed = StepSample(), self._rows.numbering, step - 1
        if step == 1:
            self._step_1_ns = perf_counter_ns()
        is_sampled = self._sample.first_from(step) == step
        if not is_sampled and perf_counter_ns() - self._step_1_ns < _LONG_STEP_NS * step:
            return None
        weight, self._last_timed = step - self._last_timed, step
        if self._index is None:
            self._index = next(iter(self._device.in_use()), None)
        return None if self._index is None else snapshots.DeviceStep.blank(self._numbering, step, weight)

    def close(self) -> None:
        try:
            if self._context.ending and self._edges and not self._device.capturing():
                self._read()
        except RuntimeError as error:
            self._give_up(error)

    def _edge(self, phase: int, *, ends_step: bool = False) -> bool:
        """Whether the edge got its event."""
        if self._index is None or self._off:
            return False
        self._saving_ns = self._context.saving_ns
        try:
            if self._device.capturing():
                return False
            if ends_step or len(self._edges) >= _READ_AT_EVENTS:
                self._read()
            if len(self._edges) >= MAX_EVENTS:
                return False
            was_behind = bool(self._edges) and not self._edges[-1].event.query()
            event = self._pool.pop() if self._pool else self._device.new_event()
            self._device.record(event, self._index)
        except RuntimeError as error:
            self._give_up(error)
            return False
        self._edges.append(
            _Edge(event, perf_counter_ns(), was_behind, phase, self._step, ends_step and self._whole)
        )
        return True

    def _read(self) -> None:
        while self._edges and self._edges[0].event.query():
            edge, before = self._edges.popleft(), self._last_read
            self._last_read = edge
            if before is not None:
                self._add(before, edge)
                self._pool.append(before.event)

    def _add(self, before: _Edge, edge: _Edge) -> None:
        host_ns = edge.time_ns - before.time_ns
        # Events on two streams can complete out of order.
        device_ns = max(round(before.event.elapsed_time(edge.event) * 1e6), 0)
        idle_ns = self._backlog.advance(host_ns, device_ns, was_behind=edge.was_behind)
        if step := edge.step:
            step.backlog_ns = max(step.backlog_ns, self._backlog.least_ns)
            if edge.phase != OWN:
                step.host_ns[edge.phase] += host_ns
                step.device_ns[edge.phase] += device_ns
                step.idle_ns[edge.phase] += idle_ns
            if edge.completes_step:
                self._finished.add(step)

    def _give_up(self, error: RuntimeError) -> None:
        self._off = True
        self._edges.clear()
        cause = str(error).partition("\n")[0][:200]
        text = f"device events failed ({cause}); later steps' phases are not timed on the device."
        self._context.note(Message("device-clock-off", text))

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        self._finished.match(rows)

    def contents(self) -> dict[str, object]:
        return self._finished.contents()
