"""Counts and times phases and regions in every step, in constant memory."""

from __future__ import annotations

import sys

from msgspec.structs import replace

from envprof.capture.collectors.phase_durations import PhaseDurations
from envprof.capture.context import Collector, Context, Needs
from envprof.capture.steps.phases import OWN, current
from envprof.messages import Message
from envprof.originals import threads, time
from envprof.store import snapshots, steps
from envprof.store.folder import ProcessFolder

MAX_NAMES = 1000
MAX_NAME_CHARS = 200
FURTHER_NAMES = "(further regions)"
_MAX_OPEN = 10_000
_MAX_UNCOUNTED = 10_000


class _Totals:
    __slots__ = ("pending_ns", "pending_step", "stored")

    def __init__(self, name: str) -> None:
        self.stored = snapshots.RegionTotals(name, "region", 0, 0, sys.maxsize, 0, {})
        # Time in the step in progress, which counts only once that step has ended.
        self.pending_ns = self.pending_step = 0

    def add(self, duration_ns: int, pending_ns: int, step: int) -> None:
        snapshots.add_duration(self.stored, duration_ns)
        if step == self.pending_step:
            self.pending_ns += pending_ns
        else:
            self.stored.in_steps_ns += self.pending_ns
            self.pending_ns, self.pending_step = pending_ns, step

    def snapshot(self, step: int) -> snapshots.RegionTotals:
        in_steps_ns = self.stored.in_steps_ns + (self.pending_ns if self.pending_step != step else 0)
        return replace(self.stored, in_steps_ns=in_steps_ns, bins=self.stored.bins.copy())


class _OpenRegion:
    __slots__ = ("depth", "own_ns", "saving_ns", "started_ns", "thread")

    def __init__(self, saving_ns: int) -> None:
        self.depth = 1
        self.thread = current.thread
        self.own_ns = self.thread.totals_ns[OWN]
        self.saving_ns = saving_ns
        self.started_ns = time.perf_counter_ns()


class Regions(Collector):
    """A phase has the time in which it was the innermost phase. A region has all the time inside it."""

    needs = Needs("slow_path")
    file = snapshots.REGIONS

    def __init__(self, context: Context) -> None:
        self._context = context
        self._phases = PhaseDurations(context.rows.phase_durations)
        self._regions: dict[str, _Totals] = {}
        self._open: dict[tuple[int, str], _OpenRegion] = {}
        self._step = 0
        # When step 1 and the latest step began, on a clock that stands still while windows are saved.
        self._first_ns = self._latest_ns = 0

    def _catch_up(self) -> None:
        """Takes in the steps that passed on the fast path. No window was saved in them."""
        rows = self._context.rows
        rows.catch_up()
        step, began = rows.step, rows.began
        if began and step and step > self._step > 0:
            self._step, self._latest_ns = step, began.time_ns - self._context.saving_ns

    def tick(self) -> None:
        if len(self._context.rows.phase_durations) > _MAX_UNCOUNTED:
            self._phases.count()

    def region_entered(self, name: str) -> None:
        key = (_thread_or_task(), name)
        if region := self._open.get(key):
            region.depth += 1
            return
        if len(self._open) >= _MAX_OPEN:  # the job enters regions that it never leaves
            self._open.clear()
        self._open[key] = _OpenRegion(self._context.saving_ns)

    def region_left(self, name: str) -> None:
        now_ns = time.perf_counter_ns()
        key = (_thread_or_task(), name)
        if key not in self._open:  # a generator can enter on one thread and leave on another
            key = next((other for other in list(self._open) if other[1] == name), key)
        if (region := self._open.get(key)) is None:
            return
        region.depth -= 1
        if region.depth:
            return
        self._open.pop(key, None)
        self._catch_up()
        duration_ns = max(now_ns - region.started_ns - (region.thread.totals_ns[OWN] - region.own_ns), 0)
        started_ns = region.started_ns - region.saving_ns
        in_ended_steps_ns = max(self._latest_ns - max(started_ns, self._first_ns), 0)
        totals = self._regions.get(name) or self._totals_for_new(name)
        totals.stored.in_steps_ns += min(in_ended_steps_ns, duration_ns)
        totals.add(duration_ns, max(duration_ns - max(self._latest_ns - started_ns, 0), 0), self._step)

    def _totals_for_new(self, name: str) -> _Totals:
        if not self._regions:  # a process with a region gets a folder, even without steps
            self._context.write(lambda folder: None)
        name = str.__str__(name)[:MAX_NAME_CHARS]
        if name not in self._regions and len(self._regions) >= MAX_NAMES:
            name = FURTHER_NAMES
            if name not in self._regions:
                text = f"the job has over {MAX_NAMES:,} region names; later ones are counted as {name}. "
                self._context.note(Message("regions-limit", text + "Keep step numbers out of names."))
        return self._regions.get(name) or self._regions.setdefault(name, _Totals(name))

    def step_began(self, step: int | None) -> None:
        self._latest_ns = time.perf_counter_ns() - self._context.saving_ns
        step, before = step or 0, self._step
        self._step = step
        self._context.rows.phase_durations.append(~step)
        if step <= 1 or not before:
            self._first_ns = self._latest_ns
            for totals in self._regions.copy().values():
                totals.stored.in_steps_ns = totals.pending_ns = 0

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        api = sys.modules.get("envprof.api.annotations")
        if getattr(getattr(api, "compiled_code", None), "called_step", False):
            text = "envprof.step() does nothing inside compiled code; call it outside the compiled function."
            self._context.note(Message("step-compiled", text))

    def snapshot(self) -> snapshots.Regions:
        self._catch_up()
        regions = [totals.snapshot(self._step) for totals in self._regions.copy().values()]
        return snapshots.Regions(
            steps_ns=self._latest_ns - self._first_ns,
            process_ns=time.time_ns() - self._context.identity.started_ns - self._context.saving_ns,
            totals=[totals for totals in (*self._phases.totals(), *regions) if totals.bins],
        )


def _thread_or_task() -> int:
    """Tasks take turns on one thread, so their calls of a region overlap without being nested."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and getattr(asyncio, "_get_running_loop", bool)()
    task = asyncio.current_task(loop) if asyncio and loop else None
    return id(task) if task else threads.get_ident()
