"""CUDA, ROCm and XPU through one interface that never initialises a device or gives it a context."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterable
from typing import Any

import torch

from envprof.capture.compat import machine, names, objects
from envprof.originals import os, time
from envprof.summary.profiles import DeviceMemory

# Set by Nsight Systems, by Nsight Compute, and by any other tool that CUDA loads into the process.
_TOOL_VARIABLES = ("NSYS_PROFILING_SESSION_ID", "NV_NSIGHT_INJECTION_PORT_BASE", "CUDA_INJECTION64_PATH")
_POLL_S = 0.0001


class Accelerator:
    def __init__(self, device: str) -> None:
        self._device = device

    @property
    def _backend(self) -> Any:
        return getattr(torch, self._device)  # torch.npu exists only once the job has imported torch_npu

    def ready(self) -> bool:
        return machine.device_ready(self._device)

    def capturing(self) -> bool:
        return machine.capturing_graph(self._device)

    def in_use(self) -> list[int]:
        """The devices on which the job holds memory, the current one first.

        Touching any other, even the current one, would leave a context of some hundred MB on it.
        """
        if not self.ready():
            return []
        indices = range(self._backend.device_count())
        used = [index for index in indices if self._is_used(index)]
        return sorted(used, key=lambda index: index != self._backend.current_device())

    def _is_used(self, index: int) -> bool:
        if memory := self.memory(index):
            return memory.peak_reserved_bytes > 0
        has_context = names.find(f"_C._{self._device}_hasPrimaryContext")
        return bool(has_context(index) if has_context else index == self._backend.current_device())

    def memory(self, index: int) -> DeviceMemory | None:
        """The allocator's own counts, read with no call to the driver. A pluggable allocator has none."""
        try:
            stats = self._backend.memory_stats_as_nested_dict(index)
        except RuntimeError:
            return None
        allocated = stats.get("allocated_bytes", {}).get("all", {})
        reserved = stats.get("reserved_bytes", {}).get("all", {})
        return DeviceMemory(
            index=index,
            allocated_bytes=allocated.get("current", 0),
            reserved_bytes=reserved.get("current", 0),
            peak_allocated_bytes=allocated.get("peak", 0),
            peak_reserved_bytes=reserved.get("peak", 0),
        )

    def wait(self) -> None:
        """An error here is from one of the job's kernels, and the job's next call raises it too."""
        if not self.capturing():
            with contextlib.suppress(RuntimeError):
                for index in self.in_use():
                    self._backend.synchronize(index)

    def wait_for_stream(self, index: int, timeout_s: float) -> bool:
        """Whether the current stream ran empty in time. Unlike `wait`, this cannot hang the job."""
        if self.capturing():
            return False
        deadline_s = time.monotonic() + timeout_s
        with contextlib.suppress(RuntimeError):
            self.record(event := self.new_event(), index)
            while not (is_empty := event.query()) and time.monotonic() < deadline_s:
                time.sleep(_POLL_S)
            return bool(is_empty)
        return False

    def new_event(self) -> Any:
        return self._backend.Event(enable_timing=True)

    def record(self, event: Any, index: int) -> None:
        event.record(self._backend.current_stream(index))

    def allocator_state(self) -> dict[str, bytes]:
        """By file name: a table for people, and a snapshot for pytorch.org/memory_viz where torch has one."""
        files = {}
        if describe := names.find(f"{self._device}.memory_summary"):
            files["allocator.txt"] = "\n".join(describe(index) for index in self.in_use()).encode()
        if snapshot := names.find(f"{self._device}.memory._snapshot"):
            files["snapshot.pickle"] = pickle.dumps(snapshot())
        return files


def device_in_use(model_or_optimizer: object) -> str:
    """The type of device that the job computes on, whichever one the options name."""
    held = (device for device in ("cuda", "xpu", "npu") if Accelerator(device).in_use())
    if device := next(held, None):
        return device
    # Others, such as Apple's MPS, cannot be asked whether they have started, but a parameter shows it.
    parameters: Iterable[torch.Tensor]
    if isinstance(model_or_optimizer, torch.optim.Optimizer):
        parameters = objects.held_parameters(model_or_optimizer)
    elif isinstance(model_or_optimizer, torch.nn.Module):
        parameters = torch.nn.Module.parameters(model_or_optimizer)
    else:
        return "cpu"
    with torch._C.DisableTorchFunction():
        device = next((parameter.device.type for parameter in parameters), "cpu")
    return "cpu" if device == "meta" else device


def is_out_of_memory(error: BaseException | None, *, on_device: bool = False) -> bool:
    """Also true if the job caught such an error and raised another."""
    seen = set()
    while error is not None and id(error) not in seen:
        on_host = type(error) is MemoryError or (type(error) is RuntimeError and "CPUAllocator" in str(error))
        if isinstance(error, torch.OutOfMemoryError) or (on_host and not on_device):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def under_nsight() -> bool:
    """CUPTI allows only one subscriber, and under such a tool that place is taken."""
    return not torch.version.hip and any(map(os.environ.get, _TOOL_VARIABLES))
