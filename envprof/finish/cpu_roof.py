"""Measures a CPU's peak rates, in a process of its own and once for each kind of machine."""

from __future__ import annotations

import contextlib
import hashlib
import os
import subprocess
import sys

import msgspec
import platformdirs

from envprof.store import files
from envprof.store.roof import CpuRoof

_TIMEOUT_S = 3
# The thread's CPU time is the clock, so that a busy machine does not lower the result.
_PROGRAM = """
import json, sys, time
sys.path[:] = sys.argv[1:]
import numpy as np

def quickest_s(work, times):
    spans = []
    for _ in range(times):
        began = time.thread_time()
        work()
        spans.append(time.thread_time() - began)
    return min(spans)

size = 768
left, result = np.ones((size, size), np.float32), np.empty((size, size), np.float32)
right, source, target = left.copy(), np.ones(2**23, np.float32), np.ones(2**23, np.float32)
print(json.dumps({
    "flops_per_s": 2 * size**3 / quickest_s(lambda: np.matmul(left, right, out=result), 8),
    "bytes_per_s": 2 * source.nbytes / quickest_s(lambda: np.copyto(target, source), 4),
}))
"""
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


def of(cpu_name: str) -> CpuRoof | None:
    """None if it cannot be measured."""
    digest = hashlib.sha256(cpu_name.encode(errors="replace")).hexdigest()[:16]
    cached = platformdirs.user_cache_path("envprof") / f"cpu-roof-{digest}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(cached.read_bytes(), type=CpuRoof)
    if (measured := _measure()) is not None:
        with contextlib.suppress(OSError):
            cached.parent.mkdir(parents=True, exist_ok=True)
            files.write_atomically(cached, msgspec.json.encode(measured))
    return measured


def _measure() -> CpuRoof | None:
    numpy = sys.modules["numpy"].__path__[0]
    folders = [
        os.path.dirname(os.__file__),
        *(path for path in sys.path if path.endswith(("lib-dynload", "DLLs"))),
        os.path.dirname(numpy),
    ]
    try:
        output = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, *folders],
            env={**os.environ, **_ONE_THREAD},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        ).stdout
        return msgspec.json.decode(output, type=CpuRoof)
    except (OSError, RuntimeError, subprocess.SubprocessError, msgspec.DecodeError):
        return None
