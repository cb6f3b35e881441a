"""What a rule is given: a process's steps, files and traces, or the processes of a run."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from envprof.analysis import device_idle
from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.rows import ALL_PHASES, Floats, each, mean, median, quantile, total
from envprof.analysis.steps import count
from envprof.analysis.trace.view import TraceView
from envprof.analysis.traced_device import TracedDevice, traced_device
from envprof.analysis.work.model import Work
from envprof.store import activity, snapshots, steps
from envprof.store.steps import Rows
from envprof.store.traced import TracedWindow
from envprof.summary.run import Process, Summary

# "work" is a trace's operators with their costs. "traced" is work from a job's own traced steps, and
# "kernels" is work that ran on a device.
# "few_steps" are enough to show a cost that every step pays, and "steps" enough for any rule.
Need = Literal["files", "few_steps", "steps", "trace", "device", "ranks", "work", "traced", "kernels"]
_T = TypeVar("_T")

MS = 1_000_000
ENOUGH_STEPS = 15
_FEW_STEPS, _FEW_STEPS_NS = 4, 500 * MS
_MAX_STOLEN = 0.9
_BUSY_SHARE = 0.1


class Evidence:
    """The properties are grouped by need. A rule may use only the groups whose needs it declares."""

    def __init__(
        self,
        process: Process,
        files: ProcessFiles | None = None,
        *,
        traces: Callable[[], list[TraceView]] = list,
        run: Summary | None = None,
    ) -> None:
        """A foreign trace has no `files`. `traces` reads the traces that are in the tables."""
        self.process, self._files, self._read_traces, self._run = process, files, traces, run
        self._work: Work | None = None
        self._derived: dict[object, Any] = {}

    def has(self, need: Need) -> bool:
        match need:
            case "ranks":
                return self._run is not None
            case "trace":
                return self.process.operators is not None
            case "work":
                return self._work is not None
            case "traced":
                return self._work is not None and self._work.window is not None
            case "kernels":
                return self._work is not None and self._work.on_device
            case "device":
                return self._device is not None
            case "files":
                return self._files is not None
            case "few_steps":
                return self._files is not None and self.enough_for_steady_costs
            case "steps":
                return self._files is not None and self.enough_steps

    def derived(self, kind: Callable[[Evidence], _T]) -> _T:
        """`kind(self)`, worked out once for all the rules."""
        if kind not in self._derived:
            self._derived[kind] = kind(self)
        found: _T = self._derived[kind]
        return found

    # With "work", "traced" or "kernels".

    def set_work(self, work: Work | None) -> None:
        self._work = work

    @property
    def work(self) -> Work:
        assert self._work
        return self._work

    @property
    def window(self) -> TracedWindow:
        assert self.work.window
        return self.work.window

    # With "ranks".

    @property
    def run(self) -> Summary:
        assert self._run
        return self._run

    @functools.cached_property
    def processes(self) -> list[Process]:
        """The processes of the latest attempt."""
        return self.run.last_attempt()

    @functools.cached_property
    def ranks(self) -> dict[int, Process]:
        """A rank's helpers may bear its number too, but they take fewer steps."""
        ordered = sorted(self.processes, key=lambda process: process.steps.count)
        return dict(sorted({p.rank: p for p in ordered if p.rank is not None}.items()))

    # With "trace" or "device".

    @functools.cached_property
    def traces(self) -> list[TraceView]:
        return self._read_traces()

    @functools.cached_property
    def _device(self) -> TracedDevice | None:
        return traced_device(self.process, self.idle_share)

    @property
    def device(self) -> TracedDevice:
        assert self._device
        return self._device

    @property
    def idle_share(self) -> float | None:
        """The most that the device idles in steps that recording does not slow."""
        return self.idle.share if self.has("few_steps") and self.idle else None

    # With "files", "few_steps" or "steps".

    @property
    def files(self) -> ProcessFiles:
        assert self._files
        return self._files

    @functools.cached_property
    def by_segment(self) -> list[tuple[activity.Segment, Evidence]]:
        """Each segment that has steps, with the evidence on those steps alone."""
        files, found = self.files, []
        ends = [*(segment.first_step for segment in files.segments[1:]), math.inf]
        for segment, end in zip(files.segments, ends, strict=False):
            if len((table := files.steps.between(segment.first_step, end)).rows):
                found.append((segment, Evidence(self.process, dataclasses.replace(files, steps=table))))
        return found

    @property
    def has_several_models(self) -> bool:
        return len({(segment.model, segment.parameters) for segment in self.files.segments}) > 1

    def costliest_segments(self) -> list[Evidence]:
        return sorted((part for _, part in self.by_segment), key=lambda part: -part.loop_ns)

    @functools.cached_property
    def rows(self) -> Rows:
        """The steps that rules go by. Compiling has a rule of its own."""
        typical = self.files.steps.typical
        return typical.compress((typical["compile_ns"] <= 0) & (typical["duration_ns"] > 0))

    @property
    def enough_steps(self) -> bool:
        return count(self.rows) >= ENOUGH_STEPS

    @property
    def enough_for_steady_costs(self) -> bool:
        """A cost that every step pays shows in a few steps, if they are long."""
        are_long = count(self.rows) >= _FEW_STEPS and total(self.rows) >= _FEW_STEPS_NS
        return self.enough_steps or (are_long and not self.rows["flags"].any())

    @functools.cached_property
    def loop_ns(self) -> float:
        """The time in steps after step 0. Recorded, set-up and idle ones count at the usual length."""
        later = self.files.steps.rows[self.files.steps.rows["flags"] & steps.FIRST == 0]
        slowed = (later["flags"] & (steps.EVALUATION | steps.OPEN_ENDED) == 0) & (later["flags"] != 0)
        slowed &= later["compile_ns"] <= 0
        return max(total(later[~slowed]) + mean(self.rows) * count(later[slowed]), 1)

    @functools.cached_property
    def _rows_share(self) -> float:
        """The part of the loop that `rows` stand for: all but evaluation and compiling."""
        every = self.files.steps.rows
        is_apart = (every["flags"] & (steps.EVALUATION | steps.OPEN_ENDED) != 0) | (every["compile_ns"] > 0)
        apart = every[is_apart & (every["flags"] & steps.FIRST == 0)]
        return min(1 - (total(apart) - mean(self.rows) * count(apart)) / self.loop_ns, 1)

    @property
    def loop_share(self) -> float:
        """The share of the loop that all of `rows` take. It is never 0, because callers divide by it."""
        return max(self.share(total(self.rows)), 0.001)

    def share(self, time_ns: float) -> float:
        """The share of the loop for a time that was summed over `rows`."""
        return min(time_ns / max(total(self.rows), 1), 1) * self._rows_share

    def reaches(self, least_share: float, share: float, step_ns: float, phases: Sequence[str]) -> bool:
        """Whether `share` reaches `least_share`, or would on a quiet machine. `step_ns` is its time a step.

        On a busy machine, threads that wait for each other slow the model many times over, which hides other
        costs. The quickest passes show what the model needs without that.
        """
        if share >= least_share or (self.queued_share or 0) <= _BUSY_SHARE:
            return share >= least_share
        model_ns = self.quickest_ns("forward", "backward", "optimizer")
        quiet_ns = max(step_ns * (1 - (self.queued_share or 0)), min(step_ns, self.quickest_ns(*phases)))
        if "optimizer" in phases:
            model_ns = max(model_ns - quiet_ns, self.quickest_ns("forward", "backward"))
        return share >= least_share / 3 and quiet_ns >= 1.5 * least_share * (quiet_ns + model_ns)

    def quickest_ns(self, *phases: str) -> float:
        return quantile(self.rows, each(self.rows, *phases), 0.05)

    @functools.cached_property
    def idle(self) -> device_idle.DeviceIdle | None:
        """None for a job that computes on the CPU."""
        return device_idle.of(self.process, self.files, self.rows)

    @property
    def idle_is_unknown(self) -> bool:
        return self.idle is not None and not self.idle.is_known

    def lost_ns(self, mean_ns: float, phases: Sequence[str], rows: Rows | None = None) -> float:
        """What the job loses to `mean_ns` of host time that each of the `rows` spends in `phases`."""
        return min(mean_ns, self.idle.in_step_ns(phases, rows)) if self.idle else mean_ns

    def lost_in_each_ns(self, rows: Rows, host_ns: Floats, phases: Sequence[str] = ALL_PHASES) -> Floats:
        """The same for host time that differs from row to row."""
        return self.idle.during(rows, host_ns, phases) if self.idle else host_ns

    def may_await_device(self, phases: Sequence[str]) -> bool:
        """Whether samples in `phases` may show the host waiting for the device, rather than slow code."""
        return self.idle is not None and list(phases) != ["data"] and self.idle.may_be_awaited_in(phases)

    @property
    def stores_source(self) -> bool:
        return bool((self.process.options or {}).get("with_source", True))

    @property
    def machine(self) -> snapshots.Machine | None:
        return self.files.machine

    @functools.cached_property
    def noise(self) -> snapshots.Noise | None:
        return self.files.snapshot(snapshots.NOISE, snapshots.Noise)

    @functools.cached_property
    def probes(self) -> snapshots.Probes:
        found = self.files.snapshot(snapshots.PROBES, snapshots.Probes)
        return found or snapshots.Probes(steps=[], workers=[])

    @functools.cached_property
    def _loaders(self) -> snapshots.Loaders:
        found = self.files.snapshot(snapshots.LOADERS, snapshots.Loaders)
        return found or snapshots.Loaders(loaders=[], epoch_steps=[])

    @property
    def step_code_phases(self) -> list[str]:
        """Where the user's step code runs: with a closure, as under Lightning, in the optimizer too."""
        has_closure = any("optimizer" in probe.usual_ns for probe in self.probes.steps)
        return ["other", "optimizer"] if has_closure else ["other"]

    @property
    def loader(self) -> snapshots.Loader | None:
        """The loader that feeds the steps, rather than evaluation."""
        return max(self._loaders.loaders, key=lambda loader: loader.steps, default=None)

    @functools.cached_property
    def begins_epoch(self) -> NDArray[np.bool_]:
        return np.isin(np.where(self.rows["count"] == 1, self.rows["index"], -1), self._loaders.epoch_steps)

    @property
    def queued_share(self) -> float | None:
        """The share of the time that the stepping thread was ready to run but had no core."""
        machine = self.machine
        if machine is None or machine.queued_ns is None or not machine.watched_ns:
            return None
        return min(machine.queued_ns / machine.watched_ns, 1)

    @property
    def may_be_busy(self) -> bool:
        return self.queued_share is None or self.queued_share > _BUSY_SHARE

    @functools.cached_property
    def waiting_ns(self) -> float:
        """For each step: the time that its thread was blocked, as in a sleep or a read."""
        off_core_ns = quantile(self.rows, each(self.rows, "duration") - each(self.rows, "thread_cpu"), 0.5)
        stolen = min(self.noise.stolen_share or 0, _MAX_STOLEN) if self.noise else 0
        stolen_ns = median(self.rows, "thread_cpu") * stolen / (1 - stolen)
        return max(off_core_ns - stolen_ns - (self.queued_share or 0) * median(self.rows, "duration"), 0)
