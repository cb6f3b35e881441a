"""Many trace files, analysed side by side: on this machine's cores, or on a Ray cluster."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from envprof.reader import foreign
from envprof.summary.run import Summary
from envprof.tracefile.source import Progress

_GZIP_RATIO = 15
_TEXT_BYTES_PER_WORKER = 40 << 20  # less is read in the time that a worker takes to start
_WORKER_BYTES = 100 << 20
_MAX_WORKERS = 32


def foreign_summary(
    paths: Sequence[Path], progress: Progress | None = None, ray_address: str | None = None
) -> Summary:
    if ray_address is None:
        return foreign.foreign_summary(paths, progress, _on_cores)
    from envprof.reader import on_ray

    return foreign.foreign_summary(paths, progress, functools.partial(on_ray.outcomes, ray_address))


def _on_cores(files: Sequence[Path], progress: Progress | None) -> Iterable[foreign.Outcome]:
    if (number := _workers_for(files)) < 2:
        return foreign.one_by_one(files, progress)
    from envprof.reader import trace_workers

    return trace_workers.outcomes(number, files, progress)


def _workers_for(files: Sequence[Path]) -> int:
    # A pipe, such as /dev/stdin, is this process's alone.
    if len(files) < 2 or not all(
        os.path.isfile(file) and not str(file).startswith("/dev/") for file in files
    ):
        return 1
    text_bytes = [_text_bytes(file) for file in files]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (number := min(cores, len(files), sum(text_bytes) // _TEXT_BYTES_PER_WORKER, _MAX_WORKERS)) < 2:
        return 1
    import psutil

    # A trace takes less memory than its text does.
    return min(number, psutil.virtual_memory().available // 2 // (_WORKER_BYTES + max(text_bytes)))


def _text_bytes(file: Path) -> int:
    with contextlib.suppress(OSError):
        return file.stat().st_size * (_GZIP_RATIO if file.suffix == ".gz" else 1)
    return 0
