"""Starts and ends recordings, and carries them across forks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from envprof.capture import children, dispatch
from envprof.capture.compat.dynamo import unseen
from envprof.capture.compat.patches import Patches
from envprof.capture.hooks import install
from envprof.capture.recording import Recording
from envprof.capture.runtime import interpreter, signals
from envprof.capture.steps import phases
from envprof.capture.steps.phases import ThreadClock
from envprof.launch.identity import Identity
from envprof.options import Options
from envprof.originals import os, perf_counter_ns
from envprof.schedule import Action
from envprof.store.records import EndStatus

_FORK_WAIT_S = 0.25

after_fork_in_child: list[Callable[[], None]] = []
_patches: Patches | None = None
_interrupts: list[BaseException] = []


def install_hooks() -> None:
    global _patches
    if _patches is None:
        _patches = install.install(dispatch.HOOKS)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=_before_fork, after_in_parent=_resume, after_in_child=_forget_parent)


def start(options: Options, identity: Identity, schedule: Callable[[int], Action] | None = None) -> Recording:
    """Only the newest recording opens windows; all of them time steps."""
    install_hooks()
    dispatch.each(Recording.pause_windows, also_failed=True)
    recording = Recording(
        options, identity, dispatch.main_thread_poll.request, dispatch.thread_ending, schedule
    )
    _set_recordings((*dispatch.recordings, recording))
    _apply(recording, lambda recording, _: recording.start())
    return recording


def count_model_call(recording: Recording, model: object) -> None:
    _apply(recording, lambda found, thread: found.step_event(thread, found.rule.model_called, model, True))


def finish(recording: Recording, status: EndStatus, error: BaseException | None = None) -> None:
    try:
        with signals.held_back():
            dispatch.count_compiled_step()
            _apply(recording, lambda recording, thread: recording.finish(thread, status, error))
    finally:
        _set_recordings(tuple(other for other in dispatch.recordings if other is not recording))
        if dispatch.recordings and (windows := dispatch.recordings[-1].windows):
            windows.paused = False


@contextlib.contextmanager
def own_time() -> Iterator[None]:
    """Keeps the start or end of one recording out of the steps of the others."""
    for recording in dispatch.recordings:
        recording.stop_fast_path()
    thread = phases.current.thread
    previous = thread.switch(phases.OWN, perf_counter_ns())
    try:
        yield
    finally:
        thread.switch(previous, perf_counter_ns())


def _set_recordings(recordings: tuple[Recording, ...]) -> None:
    for recording in recordings:
        recording.shares_hooks = len(recordings) > 1
        recording.stop_fast_path()
    dispatch.recordings = recordings


@unseen
def _apply(recording: Recording, action: dispatch.Action) -> None:
    thread = phases.current.thread
    was_busy, thread.busy = thread.busy, True
    try:
        action(recording, thread)
    except Exception as error:
        dispatch.contain(recording, error)
    finally:
        thread.busy = was_busy


@unseen
def _before_fork() -> None:
    """A child forked inside a window would go on recording, and one of our threads might hold a lock."""

    def pause(recording: Recording, thread: ThreadClock) -> None:
        if not (recording.backend and recording.backend.survives_fork):
            recording.interrupt_window(thread)
        with recording.own_time(thread):
            recording.ticker.stop(_FORK_WAIT_S)
            recording.writer.background.stop(_FORK_WAIT_S)

    _in_fork_hook(pause)


def _in_fork_hook(action: dispatch.Action) -> None:
    """Python discards what such a hook raises, so an interrupt is kept until the fork has returned."""
    try:
        with signals.held_back():
            dispatch.each(action, also_failed=True)
    except BaseException as interrupt:
        _interrupts.append(interrupt)


def _raise_interrupt() -> None:
    if _interrupts:
        raise _interrupts.pop()


def _start_threads(recording: Recording, _: ThreadClock) -> None:
    recording.ticker.start()
    recording.writer.background.start()


_restart = interpreter.AfterFork(lambda: dispatch.each(_start_threads, also_failed=True))
_interrupt_job = interpreter.AfterFork(_raise_interrupt, always_waits=True)


@unseen
def _resume() -> None:
    def resume(recording: Recording, thread: ThreadClock) -> None:
        if recording.windows and recording.windows.needs_poll:
            recording.poll(thread)

    _in_fork_hook(resume)
    _restart.request()
    if _interrupts:
        _interrupt_job.request()


@unseen
def _forget_parent() -> None:
    """A forked child drops the recordings that it inherited, because the parent saves them."""

    def drop(recording: Recording, _: ThreadClock) -> None:
        recording.failed = True  # keeps it silent
        recording.stop_fast_path()
        if recording.windows:
            recording.windows.discard()
        recording.close_collectors()

    since_ns = perf_counter_ns()
    for recording in dispatch.recordings:
        _apply(recording, drop)
    dispatch.recordings = ()
    _interrupts.clear()
    dispatch.main_thread_poll.pending = False
    phases.forget_parent()
    for callback in after_fork_in_child:
        callback()
    children.add_own_time(perf_counter_ns() - since_ns)
