"""Decides which steps to probe: a few, when much of a step is outside the model or memory grows."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import statistics
from collections.abc import Callable, Container

from envprof.capture.collectors.loaders import Loaders
from envprof.capture.collectors.worker_probes import WorkerProbes
from envprof.capture.compat import data_loader, names
from envprof.capture.compat.accelerator import Accelerator
from envprof.capture.context import ALL_PHASES, Collector, Context, Needs
from envprof.capture.runtime import line_timer
from envprof.capture.steps.phases import DATA, NAMES, OPTIMIZER, OTHER, OWN, current
from envprof.isolation import Unpatched
from envprof.originals import os
from envprof.store import snapshots, steps
from envprof.store.folder import ProcessFolder

# These avoid the steps after which jobs usually log or save, so that a probe does not hide a stall.
_FIRST_CHECKS = (7, 14, 19)
_RECENT_STEPS = 5
_LARGE_NS = 1_000_000
_LARGE_SHARE = 0.15
_REPEATS = 3  # a busy machine can spoil one
_MAX_PROBES = 8
_GROWTH = 2  # a phase that has grown this much is probed again
_DEVICE_WAIT_S = 1.0


class Prober(Collector):
    needs = Needs("slow_path")
    file = snapshots.PROBES

    def __init__(self, context: Context, loaders: Loaders) -> None:
        self._context = context
        self._loaders = loaders
        self._pid = os.getpid()
        self._totals: collections.deque[tuple[int, ...]] = collections.deque(maxlen=_RECENT_STEPS + 1)
        self._next_check = _FIRST_CHECKS[0]
        self._tracer: line_timer.LineTimer | None = None
        self._usual_ns: dict[int, int] = {}
        self._traced: Container[int] = ()
        self._probes: list[snapshots.Probe] = []
        self._workers: WorkerProbes | None = None
        self._counts = (0, 0)
        loaders.before_workers, loaders.after_workers = self._prepare_workers, self._withdraw_from_workers

    def _prepare_workers(self) -> None:
        if not self._workers:
            with contextlib.suppress(OSError), Unpatched():
                self._workers = WorkerProbes()
        if self._workers:
            self._workers.offer()

    def _withdraw_from_workers(self) -> None:
        if self._workers:
            self._workers.withdraw()

    def entered(self, phase: int, subject: object) -> None:
        self._switch(phase)

    def left(self, phase: int, subject: object, returned: bool) -> None:
        self._switch(current.thread.phase)

    def _switch(self, phase: int) -> None:
        if (tracer := self._tracer) and tracer.thread is current.thread:
            tracer.stop()
            if phase in self._traced:
                tracer.start(phase)

    def look_for_lists(self) -> None:
        """Probes the step that has just begun, since memory is growing."""
        if not self._tracer and not self._context.rows.flags:
            self._start({})

    def window_opened(self, name: str, kind: object) -> None:
        self._finish()

    def step_began(self, step: int | None) -> None:
        if self._tracer:
            self._finish()
        if not step:
            self._totals.clear()
            self._next_check = _FIRST_CHECKS[0]
        elif step >= self._next_check - _RECENT_STEPS:
            self._totals.append(tuple(current.thread.totals_ns))
            if step >= self._next_check and not self._context.rows.flags & steps.RECORDED:
                self._next_check = next((n for n in _FIRST_CHECKS if n > step), (step * 3 // 40 + 1) * 20 + 3)
                self._consider()
        self._context.wake_at(self, self._next_check - _RECENT_STEPS)

    def _finish(self) -> None:
        running, self._tracer = self._tracer, None
        if running:
            running.stop()
            self._context.subscribe(self, Prober.needs)
            if running.error:
                raise running.error
            usual_ns = {NAMES[phase]: ns for phase, ns in self._usual_ns.items()}
            self._probes.append(running.result(usual_ns, self._context.rows.step))

    def _consider(self) -> None:
        totals = list(self._totals)
        if len(totals) < 2:
            return
        spent_ns = [[b[phase] - a[phase] for a, b in itertools.pairwise(totals)] for phase in range(OWN)]
        usual_ns = [int(statistics.median(each)) for each in spent_ns]
        # The share is of the quickest step, because a busy machine can slow the model's phases many times.
        least_ns = max(_LARGE_NS, _LARGE_SHARE * min(map(sum, zip(*spent_ns, strict=True))))
        # As under Lightning, the user's step function can run inside the optimizer's phase.
        outside = (OTHER, OPTIMIZER) if current.thread.has_closure else (OTHER,)
        large = list(outside) if sum(usual_ns[phase] for phase in outside) >= least_ns else []
        if self._loaders.latest and self._loaders.latest.workers:
            if statistics.fmean(spent_ns[DATA]) >= least_ns:  # workers deliver in bursts
                self._ask_workers()
        elif usual_ns[DATA] >= least_ns:
            large.append(DATA)
        if any(self._lacks_probes(NAMES[phase], usual_ns[phase]) for phase in large):
            self._start({phase: usual_ns[phase] for phase in large})

    def _start(self, usual_ns: dict[int, int]) -> None:
        """With no phase to time, it looks through the whole step for lists that grow."""
        if line_timer.is_free():
            self._context.rows.flags |= steps.PROBED
            self._usual_ns, self._traced = usual_ns, usual_ns or range(OWN)
            self._tracer = line_timer.LineTimer(
                watches_lists=not usual_ns, wait_for_device=self._device_wait()
            )
            self._context.subscribe(self, Needs("every", ALL_PHASES))
            self._switch(current.thread.phase)

    def _device_wait(self) -> Callable[[], bool] | None:
        options = self._context.options
        device = Accelerator(options.device)
        if options.device in ("cuda", "xpu") and options.sync_enable and (used := device.in_use()):
            return functools.partial(device.wait_for_stream, used[0], _DEVICE_WAIT_S)
        return None

    def _ask_workers(self) -> None:
        if not data_loader.fetchers():
            effect = "the slow line in a DataLoader worker is not found"
            self._context.note(names.unsupported("utils.data._utils.fetch._MapDatasetFetcher", effect))
        elif self._workers:
            self._workers.ask()

    def _lacks_probes(self, phase: str, usual_ns: int) -> bool:
        if len(self._probes) >= _MAX_PROBES:
            return False
        earlier = [probe for probe in self._probes if phase in probe.usual_ns]
        # A probe that ran out of events counts twice: it was costly, and a repeat would find the same.
        if sum(1 + probe.out_of_events for probe in earlier) < _REPEATS:
            return True
        return usual_ns > max(_GROWTH * max(probe.usual_ns[phase] for probe in earlier), _LARGE_NS)

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        counts = (len(self._probes), self._workers.answered() if self._workers else 0)
        self.changed, self._counts = counts != self._counts, counts

    def snapshot(self) -> snapshots.Probes:
        answers = self._workers.answers() if self._workers else []
        return snapshots.Probes(steps=self._probes.copy(), workers=answers)

    def close(self) -> None:
        if self._tracer:
            self._tracer.stop()
            self._tracer = None
        self._withdraw_from_workers()
        if self._workers and self._loaders.starting_workers and os.getpid() != self._pid:
            self._workers.serve()
