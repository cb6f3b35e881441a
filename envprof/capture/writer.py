"""All of a recording's writes, kept off the job's threads so that slow storage does not slow the steps."""

from __future__ import annotations

import collections
import errno
from collections.abc import Callable, Sequence

import numpy as np

from envprof.capture.context import Collector
from envprof.capture.runtime.background import Background
from envprof.originals import threads, time
from envprof.store import records, steps
from envprof.store.folder import ProcessFolder, Write

FLUSH_INTERVAL_S = 1.0
_HEARTBEAT_INTERVAL_S = 10.0
_MAX_WAITING_ROWS = 1_000_000
# In all, the job waits for storage at most this long, plus this share of its running time.
_PATIENCE_S = 0.5
_PATIENCE_SHARE = 0.002
_MAX_SAVE_GAP_S = 30.0
_MAX_SAVE_SHARE = 0.0003  # of wall time; a file that is costly to save gets longer gaps still


def check_backlog(waiting_rows: int) -> None:
    if waiting_rows > _MAX_WAITING_ROWS:
        raise OSError(errno.ETIMEDOUT, "the storage has stopped answering")


class Writer:
    """Writes nothing until `activate`, so that a process with nothing to show leaves nothing."""

    def __init__(
        self,
        make_folder: Callable[[], ProcessFolder],
        take_rows: Callable[[], bytes],
        on_error: Callable[[Exception], None],
        tend: Callable[[ProcessFolder | None], ProcessFolder | None],
    ) -> None:
        self.folder: ProcessFolder | None = None
        self.active = False
        self.collectors: Sequence[Collector] = ()
        self._schedules: dict[Collector, tuple[float, float]] = {}  # the times of its first and next save
        self.background = Background(self._work)
        self._make_folder = make_folder
        self._tend = tend
        self._take_rows = take_rows
        self._on_error = on_error
        self._jobs: collections.deque[Write] = collections.deque()
        self._lock = threads.allocate_lock()
        self._ended = False
        self._next_beat_s = 0.0
        self._started_s = time.monotonic()
        self._waited_s = 0.0

    def activate(self) -> None:
        if not self.active:
            self.active = True
            self.background.wake()

    def log(self, record: records.Record) -> None:
        self._jobs.append(lambda folder: folder.append(record))

    def submit(self, job: Write, wait_s: float = 0.0) -> None:
        """Waits up to `wait_s` for the job, so that on healthy storage a kill cannot lose it."""
        done, now_s = self._enqueue(job), time.monotonic()
        patience_s = _PATIENCE_S + _PATIENCE_SHARE * (now_s - self._started_s) - self._waited_s
        if (wait_s := min(wait_s, patience_s)) > 0:
            done.acquire(timeout=wait_s)
            self._waited_s += min(time.monotonic() - now_s, wait_s)

    def await_flush(self, wait_s: float) -> None:
        """For a process that is about to end. Its writing thread may be stopped, as just after a fork."""
        self.background.start()
        self._enqueue(lambda folder: None).acquire(timeout=wait_s)

    def save_totals(self, wait_s: float) -> None:
        """Saves the steps and every collector's file now, for a reader that is about to look."""
        self._enqueue(lambda folder: self._schedules.clear()).acquire(timeout=wait_s)
        self._enqueue(lambda folder: None).acquire(timeout=wait_s)  # this runs in the flush after that one

    def _enqueue(self, job: Write) -> threads.LockType:
        """Returns a lock that is released when the job is done."""
        done = threads.allocate_lock()
        done.acquire()
        self._jobs.append(job)
        self._jobs.append(lambda _: done.release())
        self.active = True
        self.background.wake()
        return done

    def flush(self, *, final: bool = False) -> None:
        with self._lock:
            if self._ended:
                return
            self._ended = True  # stays so after an error
            self.folder = self._tend(self.folder)
            if not self.active:
                self._ended = False
                return
            folder = self.folder = self.folder or self._make_folder()
            # Steps are written first, so that a reader who finds a window also finds its steps.
            jobs = [self._jobs.popleft() for _ in range(len(self._jobs))]
            data = self._take_rows()
            if data:
                steps.append(folder.steps, data)
            for job in jobs:
                job(folder)
            rows = np.frombuffer(data, steps.ROW)
            for collector in self.collectors:
                collector.flush(folder, rows, final)
                self._save_if_due(folder, collector, final)
            if time.monotonic() >= self._next_beat_s:
                self._next_beat_s = time.monotonic() + _HEARTBEAT_INTERVAL_S
                folder.beat()
            self._ended = final

    def _save_if_due(self, folder: ProcessFolder, collector: Collector, final: bool) -> None:
        """Unless the collector says when it has changed, it is saved whenever its age has doubled."""
        if collector.changed:
            collector.changed = False
            _save(folder, collector)
        elif collector.changed is None:
            now_s = time.monotonic()
            first_s, due_s = self._schedules.get(collector, (now_s, now_s))
            if final or now_s >= due_s:
                cpu_s = time.thread_time()
                if _save(folder, collector):
                    gap_s = min(now_s - first_s, _MAX_SAVE_GAP_S)
                    affordable_gap_s = (time.thread_time() - cpu_s) / _MAX_SAVE_SHARE
                    self._schedules[collector] = first_s, now_s + max(gap_s, affordable_gap_s)

    def _work(self) -> float | None:
        try:
            self.flush()
        except Exception as error:
            self._on_error(error)
        return None if self._ended else FLUSH_INTERVAL_S


def _save(folder: ProcessFolder, collector: Collector) -> bool:
    """Returns whether the collector had anything to save."""
    contents = {file: found for file, found in collector.contents().items() if found is not None}
    for file, content in contents.items():
        folder.write_snapshot(file, content)
    return bool(contents)
