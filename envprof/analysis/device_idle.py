"""How long a job's device stood idle. Work on the host costs such a job no more than that.

Device events give the most that it can have idled in each phase. The recorded kernels give the most for a
whole step, which also holds where the events cannot tell a busy device from an idle one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.rows import ALL_PHASES, Floats, each, following, mean, total
from envprof.analysis.steps import PHASES, count
from envprof.store import snapshots, steps
from envprof.store.steps import Rows
from envprof.summary.run import Process

_MIN_TIMED_STEPS = 3
_HOST_ALONE = 0.75  # the host is not waiting in a phase if the device idles for this share of it


def of(process: Process, files: ProcessFiles, ordinary: Rows) -> DeviceIdle | None:
    """None for a job that computes on the CPU. `ordinary` are the steps that rules go by."""
    stored = files.snapshot(snapshots.DEVICE_STEPS, list[snapshots.DeviceStep]) or []
    machine = files.machine
    # Format version 1 began without `machine.device`.
    on_device = machine.device != "cpu" if machine and machine.device else process.device not in ("cpu", None)
    return DeviceIdle(process, files, ordinary, stored) if on_device or stored else None


class DeviceIdle:
    def __init__(
        self, process: Process, files: ProcessFiles, ordinary: Rows, stored: list[snapshots.DeviceStep]
    ) -> None:
        every = files.steps.rows
        numbering = every["numbering"].max(initial=0)
        timed = [step for step in stored if step.numbering == numbering]
        self._ordinary = ordinary
        self._any_idle = _as_rows(timed, "idle_ns")
        compiling = set(every["index"][(every["compile_ns"] > 0) & (every["count"] == 1)].tolist())
        flags = set(ordinary["flags"].tolist())
        usual = [step for step in timed if step.flags in flags and step.index not in compiling]
        if len(usual) < _MIN_TIMED_STEPS:
            usual = []
        # The ordinary steps that were timed, with three kinds of time in the columns of the phases.
        self._host, self.on_device, self._idle = (
            _as_rows(usual, kind) for kind in ("host_ns", "device_ns", "idle_ns")
        )
        self.is_timed = bool(usual)
        self.backlog_ns = max((step.backlog_ns for step in timed), default=0)
        self._recorded = _recorded_step_ns(process, files)
        self.is_known = self.is_timed or self._recorded is not None

    @property
    def share(self) -> float | None:
        """The largest share of the ordinary steps for which the device can have been idle."""
        whole_ns = total(self._ordinary)
        if not self.is_known or not whole_ns:
            return None
        return min(self.in_step_ns(ALL_PHASES) * count(self._ordinary) / whole_ns, 1)

    def in_step_ns(self, phases: Sequence[str], rows: Rows | None = None) -> float:
        """The most that it idles in `phases`, as a mean over `rows` or else over all ordinary steps."""
        rows = self._ordinary if rows is None else rows
        left_out = np.setdiff1d(self._ordinary["index"], rows["index"])
        chosen = ~np.isin(self._host["index"], left_out)
        host_ns = total(self._host[chosen], *phases)
        part = total(self._idle[chosen], *phases) / host_ns if host_ns else 1
        mean_ns = part * total(rows, *phases) / max(count(rows), 1)
        return min(mean_ns, self._beside_kernels_ns(self._ordinary) / max(count(self._ordinary), 1))

    def may_be_awaited_in(self, phases: Sequence[str]) -> bool:
        """Whether much of the host's time in `phases` may be waiting for the device."""
        return not self.is_known or self.in_step_ns(phases) < _HOST_ALONE * mean(self._ordinary, *phases)

    def during(self, rows: Rows, host_ns: Floats, phases: Sequence[str] = ALL_PHASES) -> Floats:
        """How much of `host_ns`, which each of the `rows` spent in `phases`, it can have been idle for."""
        idle_ns = host_ns
        if self.is_timed:
            position = following(self._any_idle, rows)
            timed = (self._any_idle["index"][position] == rows["index"]) & (rows["count"] == 1)
            measured_ns = np.minimum(host_ns, each(self._any_idle, *phases)[position])
            part = measured_ns[timed].sum() / max(host_ns[timed].sum(), 1)
            # The device cannot stay busy for longer than its backlog lasts.
            idle_ns = np.where(timed, measured_ns, np.maximum(part * host_ns, host_ns - self.backlog_ns))
        capped: Floats = idle_ns * min(self._beside_kernels_ns(rows) / max(idle_ns @ rows["count"], 1), 1)
        return capped

    def _beside_kernels_ns(self, rows: Rows) -> float:
        """The time in `rows` that kernels leave. The recorded steps may have had more work than most."""
        if self._recorded is None:
            return np.inf
        busy_ns, idle_ns = self._recorded
        return max(total(rows) - busy_ns * count(rows), idle_ns * count(rows))


def _as_rows(timed: list[snapshots.DeviceStep], kind: str) -> Rows:
    rows = np.zeros(len(timed), steps.ROW)
    rows["index"] = rows["last_index"] = [step.index for step in timed]
    rows["count"] = [step.weight for step in timed]
    times_ns = np.array([getattr(step, kind) for step in timed], np.int64)
    times_ns = times_ns.reshape(-1, len(snapshots.STEP_PHASES)) * rows["count"][:, None]
    rows["duration_ns"] = rows["thread_cpu_ns"] = times_ns.sum(axis=1)
    for phase in PHASES:
        rows[f"{phase}_ns"] = times_ns[:, snapshots.STEP_PHASES.index(phase)]
    return rows


def _recorded_step_ns(process: Process, files: ProcessFiles) -> tuple[float, float] | None:
    """The busiest device's busy and idle time in a recorded step."""
    numbers, tabled = files.numbers, [window for window in process.windows if window.in_tables]
    # Without waits at its edges, a window holds other steps' kernels and lacks some of its own.
    is_whole = (process.options or {}).get("sync_enable", True) and all(window.steps for window in tabled)
    if not (numbers and numbers.devices and numbers.steps.count and is_whole):
        return None
    if any(0 in window.steps for window in tabled):
        return None
    device = max(numbers.devices, key=lambda device: device.busy_us)
    busy_us = device.busy_us - (device.opening_wait_us or 0)
    return busy_us * 1000 / numbers.steps.count, device.idle_us * 1000 / numbers.steps.count
