"""Counts and times phases and regions in every step, in constant memory."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING

from envprof.capture.observer import Observer
from envprof.capture.observers.timing.phase_visits import PhaseVisits
from envprof.capture.phases import OWN, current
from envprof.capture.snapshots import Snapshots
from envprof.messages import Message
from envprof.originals import threads, time
from envprof.store import steps, timing
from envprof.store.folder import ProcessFolder
from envprof.store.timing import BINS_PER_DOUBLING

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

MOST_NAMES = 1000
MOST_NAME_CHARS = 200
FURTHER_NAMES = "(further regions)"
_MOST_OPEN = 10_000
_MOST_VISITS = 10_000


class _Totals:
    __slots__ = ("bins", "in_steps_ns", "max_ns", "min_ns", "pending_ns", "pending_step", "total_ns")

    def __init__(self) -> None:
        self.bins: dict[int, int] = {}
        self.total_ns = self.max_ns = self.in_steps_ns = 0
        self.min_ns = sys.maxsize
        # Time in the step in progress, which counts only once that step has ended.
        self.pending_ns = self.pending_step = 0

    def add(self, duration_ns: int, pending_ns: int, step: int) -> None:
        self.total_ns += duration_ns
        if step == self.pending_step:
            self.pending_ns += pending_ns
        else:
            self.in_steps_ns += self.pending_ns
            self.pending_ns, self.pending_step = pending_ns, step
        which = int(math.log2(duration_ns or 1) * BINS_PER_DOUBLING)
        self.bins[which] = self.bins.get(which, 0) + 1
        self.max_ns, self.min_ns = max(self.max_ns, duration_ns), min(self.min_ns, duration_ns)


class _Visit:
    __slots__ = ("depth", "own_ns", "saving_ns", "started_ns", "thread")

    def __init__(self, saving_ns: int) -> None:
        self.depth = 1
        self.thread = current.thread
        self.own_ns = self.thread.totals_ns[OWN]
        self.saving_ns = saving_ns
        self.started_ns = time.perf_counter_ns()


class Regions(Observer):
    """A phase has the time in which it was the innermost phase. A region has all the time inside it."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._phases = PhaseVisits(recording.visits)
        self._regions: dict[str, _Totals] = {}
        self._open: dict[tuple[int, str], _Visit] = {}
        self._step = 0
        # When step 1 and the latest step began, on a clock that stands still while windows are saved.
        self._first_ns = self._latest_ns = 0
        self._snapshots = Snapshots(timing.REGIONS, self._snapshot)

    def next_step(self, step: int) -> float:
        return math.inf

    def _catch_up(self) -> None:
        """With the steps that have passed unannounced. No window was saved in them."""
        self._recording.cruising.catch_up()
        ledger = self._recording.ledger
        step, began = ledger.step, ledger.began
        if began and step and step > self._step > 0:
            self._step, self._latest_ns = step, began.time_ns - self._recording.saving_ns

    def tick(self) -> None:
        if len(self._recording.visits) > _MOST_VISITS:
            self._phases.count()

    def region_entered(self, name: str) -> None:
        key = (_thread_or_task(), name)
        if visit := self._open.get(key):
            visit.depth += 1
            return
        if len(self._open) >= _MOST_OPEN:  # the job enters regions that it never leaves
            self._open.clear()
        self._open[key] = _Visit(self._recording.saving_ns)

    def region_left(self, name: str) -> None:
        now_ns = time.perf_counter_ns()
        key = (_thread_or_task(), name)
        if key not in self._open:  # a generator can enter on one thread and leave on another
            key = next((other for other in list(self._open) if other[1] == name), key)
        if (visit := self._open.get(key)) is None:
            return
        visit.depth -= 1
        if visit.depth:
            return
        self._open.pop(key, None)
        self._catch_up()
        duration_ns = max(now_ns - visit.started_ns - (visit.thread.totals_ns[OWN] - visit.own_ns), 0)
        started_ns = visit.started_ns - visit.saving_ns
        in_ended_steps_ns = max(self._latest_ns - max(started_ns, self._first_ns), 0)
        totals = self._regions.get(name) or self._totals_for_new(name)
        totals.in_steps_ns += min(in_ended_steps_ns, duration_ns)
        totals.add(duration_ns, max(duration_ns - max(self._latest_ns - started_ns, 0), 0), self._step)

    def _totals_for_new(self, name: str) -> _Totals:
        self._recording.writer.activate()
        name = str.__str__(name)[:MOST_NAME_CHARS]
        if name not in self._regions and len(self._regions) >= MOST_NAMES:
            name = FURTHER_NAMES
            if name not in self._regions:
                text = f"the job has over {MOST_NAMES:,} region names; later ones are counted as {name}. "
                self._recording.tell(Message("regions-limit", text + "Keep step numbers out of names."))
        return self._regions.get(name) or self._regions.setdefault(name, _Totals())

    def step_began(self, step: int | None) -> None:
        self._latest_ns = time.perf_counter_ns() - self._recording.saving_ns
        step, before = step or 0, self._step
        self._step = step
        self._recording.visits.append(~step)
        if step <= 1 or not before:
            self._first_ns = self._latest_ns
            for totals in self._regions.copy().values():
                totals.in_steps_ns = totals.pending_ns = 0

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        api = sys.modules.get("envprof.api.annotations")
        if getattr(getattr(api, "compiled_code", None), "called_step", False):
            text = "envprof.step() does nothing inside compiled code; call it outside the compiled function."
            self._recording.tell(Message("step-compiled", text))
        self._snapshots.save_if_due(folder, final)

    def _snapshot(self) -> timing.Regions:
        self._catch_up()
        regions = [_stored(name, each, self._step) for name, each in self._regions.copy().items()]
        return timing.Regions(
            steps_ns=self._latest_ns - self._first_ns,
            process_ns=time.time_ns() - self._recording.identity.started_ns - self._recording.saving_ns,
            totals=[totals for totals in (*self._phases.totals(), *regions) if totals.bins],
        )


def _stored(name: str, totals: _Totals, step: int) -> timing.RegionTotals:
    in_steps_ns = totals.in_steps_ns + (totals.pending_ns if totals.pending_step != step else 0)
    return timing.RegionTotals(
        name, "region", totals.total_ns, in_steps_ns, totals.min_ns, totals.max_ns, totals.bins.copy()
    )


def _thread_or_task() -> int:
    """Tasks take turns on one thread, so their visits to a region overlap without being nested."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and getattr(asyncio, "_get_running_loop", bool)()
    task = asyncio.current_task(loop) if asyncio and loop else None
    return id(task) if task else threads.get_ident()
