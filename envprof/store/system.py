"""Facts about this process and machine, read without the calls that a job may have patched."""

from __future__ import annotations

import contextlib
import socket
import sys

import psutil

from envprof.originals import open, os
from envprof.store import files

_created_s: dict[int, float] = {}  # by process id


def host_name() -> str:
    return socket.gethostname() if sys.platform == "win32" else os.uname().nodename


def created_s() -> float:
    """The creation time, which tells a reused PID apart. Call this on the job's thread first."""
    if (pid := os.getpid()) not in _created_s:
        _created_s[pid] = psutil.Process(pid).create_time()
    return _created_s[pid]


def is_alive(pid: int, created_at_s: float) -> bool:
    try:
        process = psutil.Process(pid)
        # The creation time moves a little when the system's clock is set.
        return abs(process.create_time() - created_at_s) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def memory_bytes() -> tuple[int | None, int | None]:
    """The machine's total and available memory."""
    with contextlib.suppress(OSError):  # the job may be out of descriptors
        if not files.exists("/proc/meminfo"):
            memory = psutil.virtual_memory()
            return memory.total, memory.available
        with open("/proc/meminfo") as file:
            sizes = {words[0]: int(words[1]) * 1024 for words in map(str.split, file) if len(words) == 3}
        return sizes.get("MemTotal:"), sizes.get("MemAvailable:")
    return None, None
