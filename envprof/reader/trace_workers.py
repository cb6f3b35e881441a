"""Worker processes that analyse one trace file at a time.

multiprocessing does not serve: `envprof.load()` runs in users' programs, where a fork is unsafe beside
torch's threads and a spawned child would run the main script again.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from envprof.messages import InputError
from envprof.reader import foreign
from envprof.tracefile.source import Progress

_START = "import sys; sys.path[:] = sys.argv[1:]; from envprof.reader.trace_workers import serve; serve()"


def outcomes(number: int, files: Sequence[Path], progress: Progress | None) -> list[foreign.Outcome]:
    idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()

    def ask(file: Path) -> foreign.Outcome | None:
        worker = idle.get()
        try:
            return _ask(worker, file)
        finally:
            idle.put(worker)

    sizes = {file: file.stat().st_size for file in files}
    found: dict[Path, foreign.Outcome | None] = {}
    with ThreadPoolExecutor(number) as threads, contextlib.ExitStack() as stack:
        for _ in range(number):
            with contextlib.suppress(OSError):  # as at a limit on processes
                worker = _start()
                stack.callback(_stop, worker)
                idle.put(worker)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        largest_first = [] if idle.empty() else sorted(files, key=lambda file: -sizes[file])
        tasks = {threads.submit(ask, file): file for file in largest_first}
        done_bytes, total_bytes = 0, sum(sizes.values())
        for task in as_completed(tasks):
            found[tasks[task]] = task.result()
            done_bytes += sizes[tasks[task]]
            if progress:
                progress(done_bytes, total_bytes)
    # A file on which a worker died, perhaps out of memory, is read here after the workers have ended.
    return [found.get(file) or foreign.outcome(file) for file in files]


def _start() -> subprocess.Popen[bytes]:
    environment = {name: value for name, value in os.environ.items() if name != "PROF_OPTIONS"}
    return subprocess.Popen(
        [sys.executable, "-c", _START, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"OPENBLAS_NUM_THREADS": "1", **environment},
    )


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    with contextlib.suppress(OSError), worker:
        pass


def _ask(worker: subprocess.Popen[bytes], file: Path) -> foreign.Outcome | None:
    assert worker.stdin
    assert worker.stdout
    try:
        pickle.dump(file, worker.stdin)
        worker.stdin.flush()
        found: foreign.Outcome = pickle.load(worker.stdout)
    except Exception:  # it died, or a sitecustomize has printed into the pipe
        worker.kill()
        return None
    return found


def serve() -> None:
    with contextlib.suppress(EOFError):
        while True:
            found = foreign.outcome(pickle.load(sys.stdin.buffer))
            # A subclass with arguments of its own cannot be unpickled.
            pickle.dump(InputError(str(found)) if isinstance(found, InputError) else found, sys.stdout.buffer)
            sys.stdout.buffer.flush()
