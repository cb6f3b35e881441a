"""The self-test's job. It runs as a script of its own, knows nothing of envprof, and prints what it saw.

Usage: python job.py DEVICE
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
from typing import Any

import torch

HEAVY_STEPS = 60
LIGHT_STEPS = 2000
_FORWARD_S = 0.005
_BLOCK_STEPS = 50

device = sys.argv[1]
backend: Any = None if device == "cpu" else getattr(torch, device)


class Model(torch.nn.Linear):
    """Its forward pass can do a large product, which on a device outlasts its launch."""

    large: torch.Tensor | None = None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.large is not None:
            torch.mm(self.large, self.large)
        return super().forward(input)


def now() -> Any:
    if backend is None:
        return time.perf_counter()
    event = backend.Event(enable_timing=True)
    event.record()
    return event


def seconds_between(start: Any, end: Any) -> float:
    if backend is None:
        return float(end - start)
    backend.synchronize()
    return float(start.elapsed_time(end) / 1000)


def child_can_use_device() -> bool | None:
    """It cannot once this process has started the driver."""
    if backend is None or not hasattr(os, "fork"):
        return None
    if (child := os.fork()) == 0:
        try:
            torch.ones(1, device=device).item()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def large_matrix() -> torch.Tensor:
    for width in (2**power for power in range(7, 14)):
        matrix = torch.ones(width, width, device=device)
        torch.mm(matrix, matrix)  # the first call loads its kernel
        start = now()
        torch.mm(matrix, matrix)
        if seconds_between(start, now()) >= _FORWARD_S:
            break
    return matrix


def own_profiler_sees_kernels(matrix: torch.Tensor) -> bool | None:
    if device not in ("cuda", "xpu"):
        return None
    with torch.profiler.profile() as profiler:
        torch.mm(matrix, matrix)
        backend.synchronize()
    profiler.export_chrome_trace("own.json")
    with open("own.json") as file:
        return any(event.get("cat") == "kernel" for event in json.load(file)["traceEvents"])


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    early = torch.nn.Linear(2, 2)
    for _ in range(8):  # enough for a window to open before the device is in use
        early(torch.ones(2))
    seen: dict[str, object] = {"child_can_use_device": child_can_use_device()}

    model, batch, matrix = Model(8, 1, device=device), torch.randn(4, 8, device=device), large_matrix()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def finish_step(output: torch.Tensor) -> None:
        torch.autograd.backward(output.square().mean())
        optimizer.step()
        optimizer.zero_grad()

    model.large, forwards = matrix, []
    for _ in range(HEAVY_STEPS):
        start, output, end = now(), model(batch), now()
        forwards.append((start, end))
        finish_step(output)
    seen["forward_s"] = statistics.median(seconds_between(*pair) for pair in forwards)

    # The host is the limit in these steps, so they show what envprof adds.
    model.large, blocks_s = None, []
    for _ in range(LIGHT_STEPS // _BLOCK_STEPS):
        started_s = time.perf_counter()
        for _ in range(_BLOCK_STEPS):
            finish_step(model(batch))
        blocks_s.append(time.perf_counter() - started_s)
    seen["light_step_s"] = statistics.quantiles(blocks_s, n=10)[0] / _BLOCK_STEPS
    seen["result"] = [value.hex() for value in model.weight.flatten().tolist()]
    seen["own_profiler_sees_kernels"] = own_profiler_sees_kernels(matrix)
    seen["device_name"] = backend.get_device_properties(backend.current_device()).name if backend else None
    print(json.dumps({**seen, "heavy_steps": HEAVY_STEPS, "steps": HEAVY_STEPS + LIGHT_STEPS}))


if __name__ == "__main__":
    main()
