"""Reads small files of /proc without releasing the GIL.

Python's own reads release it several times. Each time would interrupt the job, and the next stack sample
would land on another line.
"""

from __future__ import annotations

import ctypes
import sys

from envprof.originals import os

_MAX_BYTES = 256
_libc = ctypes.PyDLL(None) if sys.platform == "linux" else None


def run_queue_ns(native_id: int | None = None) -> int | None:
    """How long this thread, or the one given, has been ready to run but had no core."""
    # Time on a core, time in the queue, and turns; all 0 if the kernel does not count them.
    found = numbers(
        b"/proc/self/task/%d/schedstat" % native_id if native_id else b"/proc/thread-self/schedstat"
    )
    return found[1] if found and found[0] else None


def numbers(path: bytes) -> list[int] | None:
    """None where there is no such file."""
    return [int(word) for word in words(path)] or None


def words(path: bytes) -> list[bytes]:
    """The file is opened each time, as the job may close any descriptor."""
    if _libc is None or (descriptor := _libc.open(path, os.O_RDONLY | os.O_CLOEXEC)) < 0:
        return []
    try:
        buffer = ctypes.create_string_buffer(_MAX_BYTES)
        _libc.read(descriptor, buffer, ctypes.c_size_t(_MAX_BYTES - 1))
    finally:
        _libc.close(descriptor)
    return buffer.value.split()
