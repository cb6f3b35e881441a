"""The process's resident memory, from the operating system."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import re
import sys

import psutil

from envprof.capture.runtime import procfs
from envprof.originals import open

if sys.platform == "darwin":
    import resource


class _MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


_MAPPED, _IN_USE = 4, 7  # the positions of `hblkhd` and `uordblks` in glibc's `struct mallinfo2`


def heap_bytes() -> int | None:
    """What glibc's malloc has handed out and not got back. None with any other allocator."""
    describe = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
    if describe is None or re.search("malloc", os.environ.get("LD_PRELOAD", "")):
        return None
    describe.restype = _MallocInfo
    counts = describe().counts
    return int(counts[_MAPPED] + counts[_IN_USE])


def resident_bytes() -> int | None:
    if sys.platform == "linux":
        pages = procfs.numbers(b"/proc/self/statm")  # None if the job is out of descriptors
        return pages[1] * mmap.PAGESIZE if pages else None
    with contextlib.suppress(OSError, psutil.Error):
        return psutil.Process().memory_info().rss
    return None


def peak_bytes() -> int | None:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux getrusage would give the peak of whatever program this process was before exec.
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        if found := re.search(rb"VmHWM:\s*(\d+) kB", status.read()):
            return int(found[1]) * 1024
    return None
