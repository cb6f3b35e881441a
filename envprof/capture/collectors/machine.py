"""Whether the job gets the cores that it asks for, how fast they run, and how much memory is left."""

from __future__ import annotations

import contextlib
import heapq
from collections.abc import Callable
from typing import Any

import torch

from envprof.capture.compat import accelerator, machine, names
from envprof.capture.context import Collector
from envprof.capture.runtime import cpu_use, procfs
from envprof.capture.runtime.cgroups import Cgroups
from envprof.capture.steps.cadence import Cadence
from envprof.launch import local_ranks
from envprof.originals import os, threads, time
from envprof.store import snapshots, steps, system
from envprof.store.folder import ProcessFolder
from envprof.store.roof import DeviceModel

_READING_INTERVAL_NS = 20_000_000  # so every step that could be a stall ends with a reading
_LONG_QUEUE_NS = 10_000_000
_MAX_LONG_QUEUES = 1024
_FIRST_MARK_INTERVAL_NS = 40_000_000
_MAX_MARKS = 512  # then every other one goes, and the interval doubles
_BUSY_SHARE = 0.02  # of the time since the last reading


class MachineLoad(Collector):
    def __init__(self, cadence: Cadence, stepping: Callable[[], object]) -> None:
        """`stepping` gives the optimizer or model that ends the steps."""
        self._cadence = cadence
        self._stepping = stepping
        self._device_type = "cpu"
        self._next_device_check = 1
        self._folder: ProcessFolder | None = None
        self._counted_ranks = 1
        self._read_ns = 0
        self._last: tuple[int, int] | None = None  # the thread, and its time in the run queue so far
        self._watched_ns = 0
        self._queued_ns: int | None = None
        self._long_queues: list[tuple[int, int]] = []  # a heap of nanoseconds and step
        self._threads: int | None = None
        self._device: object = None
        self._cgroups: Cgroups | None = None
        self._first_periods: tuple[int, int] | None = None
        self._first_use: cpu_use.Reading | None = None
        self._first_thread = 0  # the system's id of the thread that began step 1
        self._marks: list[snapshots.Mark] = []
        self._mark_interval_ns, self._mark_due_ns = _FIRST_MARK_INTERVAL_NS, 0

    def step_began(self, step: int | None) -> None:
        if not step:
            return
        now_ns = time.perf_counter_ns()
        if step == 1:
            self._last, self._queued_ns, self._watched_ns, self._long_queues = None, None, 0, []
            self._next_device_check = 1
            self._first_use, self._first_thread = cpu_use.read(), threads.get_native_id()
            self._marks, self._mark_interval_ns, self._mark_due_ns = [], _FIRST_MARK_INTERVAL_NS, 0
        if self._device_type == "cpu" and step >= self._next_device_check:
            self._next_device_check = 2 * step
            self._device_type = accelerator.device_in_use(self._stepping())
            self._device = _device_properties()
        if step > 1 and now_ns - self._read_ns < _READING_INTERVAL_NS:
            return
        self._threads = torch.get_num_threads()
        thread, total_ns = threads.get_ident(), procfs.run_queue_ns()
        if self._last and self._last[0] == thread and total_ns is not None:
            queued_ns = max(total_ns - self._last[1], 0)
            self._queued_ns = (self._queued_ns or 0) + queued_ns
            self._watched_ns += now_ns - self._read_ns
            if queued_ns > _LONG_QUEUE_NS:
                full = len(self._long_queues) >= _MAX_LONG_QUEUES
                (heapq.heappushpop if full else heapq.heappush)(self._long_queues, (queued_ns, step - 1))
                if queued_ns > _BUSY_SHARE * (now_ns - self._read_ns):
                    self._cadence.watch_waits(now_ns)
        self._read_ns, self._last = now_ns, None if total_ns is None else (thread, total_ns)
        if now_ns >= self._mark_due_ns:
            if len(self._marks) > _MAX_MARKS:
                self._marks, self._mark_interval_ns = self._marks[::2], 2 * self._mark_interval_ns
            self._mark_due_ns = now_ns + self._mark_interval_ns
            self._marks.append(
                snapshots.Mark(step, procfs.run_queue_ns(self._first_thread), cpu_use.calibration_ns())
            )

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        self._folder = folder

    def contents(self) -> dict[str, object]:
        if self._first_use is None:
            return {}
        noise = cpu_use.between(self._first_use, cpu_use.read(), self._first_thread, self._marks.copy())
        return {snapshots.MACHINE: self._machine(), snapshots.NOISE: noise}

    def _machine(self) -> snapshots.Machine:
        cgroups = self._cgroups = self._cgroups or Cgroups()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        in_group, on_machine = cgroups.memory_left_bytes(), system.memory_bytes()[1]
        left = min((found for found in (in_group, on_machine) if found is not None), default=None)
        ranks = self._local_ranks()
        return snapshots.Machine(
            cores=min(cores, cgroups.cores or cores),
            threads=self._threads,
            local_ranks=ranks,
            ranks_on_cores=local_ranks.sharing_cores(ranks, os.environ, cores, os.cpu_count() or cores),
            device=self._device_type,
            watched_ns=self._watched_ns,
            queued_ns=self._queued_ns,
            throttled_share=self._throttled_share(cgroups.periods()),
            long_queues=[(step, queued_ns) for queued_ns, step in self._long_queues.copy()],
            memory_left_bytes=left,
            memory_limited=left is not None and left == in_group,
            device_memory_bytes=getattr(self._device, "total_memory", None),
            device_name=getattr(self._device, "name", None),
            device_model=_model(self._device),
        )

    def _local_ranks(self) -> int:
        stated = local_ranks.from_variables(os.environ) or 1
        if stated == 1 and (folder := self._folder):
            with contextlib.suppress(OSError):
                self._counted_ranks = local_ranks.from_folders(os.listdir(folder.path.parent), folder.name)
        return max(stated, self._counted_ranks)

    def _throttled_share(self, periods: tuple[int, int] | None) -> float | None:
        first = self._first_periods = self._first_periods or periods
        if not periods or not first or periods[0] <= first[0]:
            return None
        return (periods[1] - first[1]) / (periods[0] - first[0])


def _model(properties: Any) -> DeviceModel | None:
    if not all(hasattr(properties, name) for name in ("major", "minor", "multi_processor_count")):
        return None
    return DeviceModel(
        name=properties.name,
        major=properties.major,
        minor=properties.minor,
        units=properties.multi_processor_count,
        memory_bytes=properties.total_memory,
    )


def _device_properties() -> object:
    for device in ("cuda", "xpu", "npu"):
        if machine.device_ready(device):
            with contextlib.suppress(RuntimeError, AttributeError):
                module = names.find(device)
                return module.get_device_properties(module.current_device())
    return None
