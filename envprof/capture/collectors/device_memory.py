"""What the device's allocator holds between steps, and when it runs out."""

from __future__ import annotations

import math

from envprof.capture.compat import accelerator
from envprof.capture.context import Collector, Context
from envprof.messages import Message
from envprof.originals import time
from envprof.store import snapshots, steps
from envprof.store.folder import ProcessFolder
from envprof.summary.profiles import DeviceMemory

_READING_INTERVAL_S = 0.02  # a reading builds a dictionary of some hundred entries
_OUT_OF_MEMORY = "out-of-memory"


class AllocatorWatch(Collector):
    """Reads where a step begins, so that a leak is not hidden by the activations of the moment."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._device = accelerator.Accelerator(context.options.device)
        self._latest: DeviceMemory | None = None
        self._written: DeviceMemory | None = None
        self._next_reading_s = 0.0

    def step_began(self, step: int | None) -> None:
        if time.monotonic() >= self._next_reading_s:
            self._read()

    def _read(self) -> None:
        index = self._latest.index if self._latest else next(iter(self._device.in_use()), None)
        if index is None or not self._device.ready():
            return
        self._next_reading_s = time.monotonic() + _READING_INTERVAL_S
        memory = self._latest = self._device.memory(index)
        if memory is None:
            self._next_reading_s = math.inf
            text = "the job's device allocator keeps no statistics, so the device's memory is unknown."
            self._context.note(Message("device-memory-unknown", text))
            return
        counters = self._context.rows.counters
        counters.device_allocated_bytes = memory.allocated_bytes
        counters.device_reserved_bytes = memory.reserved_bytes

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        if final and self._next_reading_s < math.inf:
            self._read()
        if self._latest != self._written:
            self._written = self._latest
            folder.write_snapshot(snapshots.DEVICE_MEMORY, self._written)

    def job_failed(self, error: BaseException) -> None:
        """The traceback still holds the frames, and with them most of what was alive at the error."""
        if not accelerator.is_out_of_memory(error, on_device=True) or not self._device.ready():
            return
        try:
            files = self._device.allocator_state()
            problem = "this torch cannot describe it"
        except RuntimeError as failure:  # as with the cudaMallocAsync backend
            files, problem = {}, str(failure).partition("\n")[0][:200]
        outcome = (
            f"is in the process's folder, under {_OUT_OF_MEMORY}/" if files else f"is not saved: {problem}"
        )
        text = f"the device ran out of memory. The allocator's state {outcome}."
        self._context.note(Message("device-out-of-memory", text))
        self._context.write(
            lambda folder: [folder.write_window_file(_OUT_OF_MEMORY, *file) for file in files.items()]
        )
