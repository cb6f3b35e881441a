"""Saves the threads' stacks when a job that was stepping has stopped.

This needs the GIL. faulthandler's watchdog would not, but there is only one, and it is the job's. A process
whose native code keeps the GIL falls silent instead, and readers of the run folder go by that.
"""

from __future__ import annotations

import itertools
import threading

from msgspec.structs import replace

from envprof.capture.collectors.serving import Serving
from envprof.capture.context import Collector
from envprof.capture.runtime import user_code
from envprof.capture.runtime.interpreter import OWN_FOLDER, current_frames, stack_of, uncaught_exception
from envprof.capture.steps import phases
from envprof.capture.steps.rows import RowBuilder
from envprof.originals import main_thread_id, time
from envprof.store import files, snapshots, steps
from envprof.store.folder import ProcessFolder
from envprof.store.samples import Frame

MIN_S = 10.0
_FIRST_WATCHED_STEP = 3  # steps 0 and 1 compile and warm up, and step 2 shows what is usual
_LONGEST_TICK_S = 1.0  # after a longer gap, the process was suspended or this thread could not run
_REFRESH_S = 5.0
_MAX_LOOKS = 20
_MAX_THREADS = 64
_MAX_DEPTH = 128


class Silence:
    """How long the job has shown no progress, and whether that is far longer than usual."""

    def __init__(self) -> None:
        self.length_s = 0.0
        self._progress: object = None
        self._watched_s = 0.0
        self._longest_s = 0.0

    def add(self, elapsed_s: float, step: int, progress: object) -> bool:
        """`progress` is any value that changes while the job gets on."""
        elapsed_s = min(elapsed_s, _LONGEST_TICK_S)
        if progress != self._progress:
            if step >= _FIRST_WATCHED_STEP:
                self._watched_s += self.length_s + elapsed_s
                self._longest_s = max(self._longest_s, self.length_s)
            self._progress, self.length_s = progress, 0
            return False
        self.length_s += elapsed_s
        if step < _FIRST_WATCHED_STEP:
            return False
        usual_s = self._watched_s / (step - _FIRST_WATCHED_STEP + 1)
        return self.length_s >= snapshots.length_of_hang_s(usual_s, self._longest_s, MIN_S)


class HangWatch(Collector):
    def __init__(self, rows: RowBuilder, serving: Serving) -> None:
        self._serving = serving
        self._rows = rows
        self._last_s = time.monotonic()
        self._silence = Silence()
        self._ran_users_code = False
        self._looks = 0
        self._pause: snapshots.Pause | None = None  # never changed in place, as the writer may be saving it
        self._saved: snapshots.Pause | None = None
        self._pauses = 0

    def tick(self) -> None:
        now_s, last_s = time.monotonic(), self._last_s
        self._last_s = now_s
        thread, step = self._rows.thread, self._rows.step
        if thread is None or not step:
            return
        # Evaluation takes no steps, but its model calls show that the job gets on. Idle time is no hang.
        progress = (step, thread.model_calls, thread.no_grad_calls, self._serving.idle_samples)
        hangs = self._silence.add(now_s - last_s, step, progress)
        pause = self._pause if self._pause and not self._pause.over else None
        length_ns = int(self._silence.length_s * 1e9)
        if not length_ns and self._looks < _MAX_LOOKS and not self._ran_users_code:
            self._looks += 1
            self._ran_users_code = _in_users_code(thread)
        if not hangs:
            if pause:
                self._pause = replace(pause, over=True)
        elif pause is None or length_ns - pause.length_ns >= _REFRESH_S * 1e9:
            if pause and uncaught_exception():  # a collective timed out; where it waited is what matters
                return
            if self._ran_users_code and not _in_users_code(thread):
                # The loop has returned, and an actor or a notebook waits for its next task.
                self._pause = replace(pause, over=True) if pause else self._pause
                self._silence = Silence()
                return
            self._pauses += pause is None
            self._pause = snapshots.Pause(
                step=step,
                phase=phases.NAMES[thread.phase],
                length_ns=length_ns,
                over=False,
                threads=_threads(thread.ident),
                library_paths=list(user_code.library_folders()),
                user_paths=list(user_code.user_paths),
                stacks_file=f"stacks-{self._pauses}.txt",
            )

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        pause = self._pause
        if pause is None or (pause is self._saved and (pause.over or not final)):
            return
        if self._saved is None or self._saved.stacks_file != pause.stacks_file:
            files.write_atomically(folder.path / pause.stacks_file, _as_text(pause))
        self._saved = pause
        if not pause.over:
            pause = replace(pause, length_ns=max(pause.length_ns, int(self._silence.length_s * 1e9)))
        folder.write_snapshot(snapshots.PAUSE, pause)


def _in_users_code(thread: phases.ThreadClock) -> bool:
    stack = stack_of(thread.ident) or stack_of(main_thread_id())
    return any(user_code.is_users(file) for file, _, _ in stack)


def _threads(stepping: int) -> list[snapshots.Thread]:
    # Not `threading.enumerate()`, whose lock the stuck thread may hold.
    names = {ident: thread.name for ident, thread in dict(getattr(threading, "_active", {})).items()}
    main = main_thread_id()
    every = sorted(current_frames(), key=lambda ident: (ident != stepping, ident != main))
    found = (snapshots.Thread(name=str(names.get(ident, ident)), frames=_stack(ident)) for ident in every)
    return list(itertools.islice((thread for thread in found if thread.frames), _MAX_THREADS))


def _stack(thread: int) -> list[Frame]:
    """Empty for envprof's own threads."""
    stack = [Frame(file, line or 0, function) for file, line, function in reversed(stack_of(thread))]
    if not stack or stack[0].file.startswith(OWN_FOLDER):
        return []
    stack = [frame for frame in stack if not frame.file.startswith(OWN_FOLDER)]
    del stack[_MAX_DEPTH // 2 : -_MAX_DEPTH // 2]
    return stack


def _as_text(pause: snapshots.Pause) -> bytes:
    lines = [f"No step for {pause.length_ns / 1e9:.0f} s, in step {pause.step}, phase {pause.phase}."]
    for thread in pause.threads:
        lines += ["", f"Thread {thread.name} (most recent call last):"]
        lines += [f'  File "{frame.file}", line {frame.line}, in {frame.function}' for frame in thread.frames]
    return "\n".join([*lines, ""]).encode(errors="backslashreplace")
