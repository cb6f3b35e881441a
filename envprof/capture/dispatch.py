"""The way in from the job's threads: keeps each thread's phases and passes events on to the recordings.

Nothing that fails behind this module reaches the job.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import is_grad_enabled
from torch.utils.data import DataLoader

from envprof.capture.compat import ranges
from envprof.capture.compat.dynamo import set_eval_frame, skipped, unseen
from envprof.capture.hooks import install
from envprof.capture.hooks.wrappers_like_importlib_bootstrap import compiled_step
from envprof.capture.recording import Recording, has_parameters
from envprof.capture.runtime import interpreter, user_code
from envprof.capture.steps import graphs
from envprof.capture.steps.event_log import EventLog
from envprof.capture.steps.phases import (
    BACKWARD,
    DATA,
    DURATION_SHIFT,
    FORWARD,
    NO_ARGUMENTS,
    NO_CALL,
    OPTIMIZER,
    OTHER,
    Arguments,
    ThreadClock,
    current,
)
from envprof.messages import Message
from envprof.originals import perf_counter_ns

Action = Callable[[Recording, ThreadClock], object]
# The thread, the phase, the phase before it, the phase's total so far, its subject, and the recordings that
# heard of it. For a phase that was entered on the fast path, the event log stands in place of the total.
_Token = tuple[ThreadClock, int, int, int | EventLog, object, tuple[Recording, ...]]

_NESTED_MODULE = -1
_HIDES_MODULES = (FORWARD, DATA, BACKWARD)  # a module called in these belongs to that phase
_WHOLE_STEP_GRAPH = Message(
    "graph-steps",
    "steps are replays of a graph, whose phases cannot be told apart: all of a replay counts as forward.",
)


class _FreedOptimizer:
    """Stands for one that the job has let go of since its last step."""


recordings: tuple[Recording, ...] = ()
start_at_first_hook: Callable[[int | None, object], None] | None = None  # given the phase and its subject
_stepped_in_backward: list[object] = []


def contain(recording: Recording, error: Exception) -> None:
    if interpreter.raised_by_signal_handler(error):
        raise error
    recording.fail(error)


@unseen
def _contain_all(error: Exception) -> None:
    for recording in recordings:
        contain(recording, error)


@unseen
def each(action: Action, *, also_failed: bool = False, starts: bool = False) -> None:
    """Applies `action` to every recording. With `starts`, it counts as a hook that starts a waiting one."""
    thread = current.thread
    if thread.busy:
        return
    thread.busy = True
    try:
        if starts and start_at_first_hook:
            start_at_first_hook(None, None)
        for recording in recordings:
            if also_failed or not recording.failed:
                try:
                    action(recording, thread)
                except Exception as error:
                    contain(recording, error)
    finally:
        thread.busy = False


@skipped
def enter(phase: int, subject: object, arguments: Arguments) -> _Token | None:
    thread = current.thread
    if thread.busy:
        return None
    compiler = set_eval_frame(None)
    thread.busy, thread.arguments = True, arguments
    try:
        if thread.event_log:
            _stop_fast_path()
        if start_at_first_hook:
            start_at_first_hook(phase, subject)
        active = recordings
        if not active:
            return _enter_unrecorded(thread, phase, subject)
        if phase == FORWARD:
            if thread.phase in _HIDES_MODULES:
                return _enter_nested_module(thread, subject, active)
            if torch.compiler.is_compiling():  # torch.export runs the model on stand-ins
                return None
            thread.model_calls += 1
            if is_grad_enabled() and (
                id(subject) != thread.trained_model or getattr(subject, "training", True)
            ):
                thread.repeats = 0
            else:
                thread.call_without_gradients(subject, perf_counter_ns())
        elif phase == DATA and thread.phase == DATA:
            return None
        stepped = None if compiled_step.optimizer is None else _take_compiled_step(thread)
        watching = False
        for recording in active:
            try:
                if recording.failed:
                    _drop_window(recording, thread)
                    continue
                if stepped is not None and not thread.optimizer_depth:
                    recording.step_event(thread, recording.rule.optimizer_stepped, stepped, True)
                windows = recording.windows
                unsettled = recording.rows.step is None or recording.rule.batch_in_use
                if unsettled or (windows and (windows.segment or windows.needs_poll)):
                    recording.entering(thread, phase)
                for entered in recording.subscriptions.entered[phase]:
                    entered(phase, subject)
                watching |= recording.watch_modules
            except Exception as error:
                contain(recording, error)
        if phase == OPTIMIZER:
            thread.optimizer_depth += 1
        elif phase == BACKWARD:
            thread.backward_depth, thread.repeats = thread.backward_depth + 1, 0
            thread.has_closure = thread.optimizer_depth > 0
        thread.skip_modules = phase != OPTIMIZER and not watching
        previous = thread.switch(phase, perf_counter_ns())
        return thread, phase, previous, thread.totals_ns[phase], subject, active
    except Exception as error:
        _contain_all(error)
        return None
    finally:
        thread.busy, thread.arguments = False, NO_ARGUMENTS
        set_eval_frame(compiler)


@skipped
def leave(token: _Token, returned: bool, result: object) -> None:
    thread, phase, previous, before_ns, subject, active = token
    compiler = set_eval_frame(None)
    thread.busy, thread.result = True, result
    try:
        if isinstance(before_ns, EventLog):
            _stop_fast_path()
            before_ns = before_ns.optimizer_ns if phase == OPTIMIZER else before_ns.totals_ns[phase]
            active = recordings
            thread.backward_depth += phase == BACKWARD  # the fast path does not count it
        active = active or recordings  # a child may have begun to record during this call
        if phase == _NESTED_MODULE:
            _leave_nested_module(subject, active)
            return
        thread.switch(previous, perf_counter_ns())
        thread.skip_modules = previous in _HIDES_MODULES and not _watching_modules(active)
        thread.worked |= phase != OPTIMIZER
        thread.call_ns = thread.totals_ns[phase] - before_ns
        duration = thread.call_ns << DURATION_SHIFT | phase
        if phase == DATA and (not returned or isinstance(subject, DataLoader)):
            duration |= NO_CALL
        stepped = _optimizers_done(thread, phase, subject, returned) if phase >= BACKWARD else None
        if graph := thread.graph:
            if stepped:
                graph.add_optimizer(stepped[0])
            elif phase == FORWARD and has_parameters(subject):
                graph.add_model(subject, is_grad_enabled())
        for recording in active:
            if recording.failed or recording.ending:
                continue
            try:
                if previous != phase:  # else it is part of an outer call, such as a wrapping optimizer's
                    recording.rows.phase_durations.append(duration)
                for left in recording.subscriptions.left[phase]:
                    left(phase, subject, returned)
                if graph:  # nothing has run yet
                    continue
                rule = recording.rule
                if stepped and len(stepped) == 1:
                    recording.step_event(thread, rule.optimizer_stepped, stepped[0])
                    if phase == OPTIMIZER and previous == OTHER:
                        recording.try_fast_path(thread)
                elif stepped:
                    recording.step_event(thread, rule.optimizers_stepped, stepped)
                elif phase == FORWARD and returned and not rule.ignores_models:
                    recording.step_event(thread, rule.model_called, subject, is_grad_enabled())
                elif rule.counts_batches and phase == DATA and not duration & NO_CALL:
                    rule.batch_delivered()
            except Exception as error:
                contain(recording, error)
    except Exception as error:
        _contain_all(error)
    finally:
        thread.busy, thread.result = False, None
        set_eval_frame(compiler)


def _enter_unrecorded(thread: ThreadClock, phase: int, subject: object) -> _Token | None:
    """A child that waits to record has to tell a model's call from the module calls inside it."""
    if start_at_first_hook is None or phase != FORWARD or thread.phase != OTHER:
        return None
    return thread, phase, thread.switch(phase, perf_counter_ns()), thread.totals_ns[phase], subject, ()


def _stop_fast_path() -> None:
    for recording in recordings:
        try:
            recording.stop_fast_path()
        except Exception as error:
            contain(recording, error)


def _optimizers_done(thread: ThreadClock, phase: int, subject: object, returned: bool) -> list[object] | None:
    """The optimizers whose steps count now. Those that step inside backward count when it has ended."""
    if phase == OPTIMIZER:
        thread.optimizer_depth -= 1
        compiled_step.optimizer = None
        if thread.optimizer_depth or not returned:
            return None
        if not ranges.in_backward():
            return [subject]
        _stepped_in_backward.append(subject)
        _stop_fast_path()  # so that backward, which may be another thread's, ends on the slow path
        return None
    thread.backward_depth -= 1
    if not _stepped_in_backward or thread.backward_depth or ranges.in_backward():
        return None
    stepped = _stepped_in_backward.copy()
    _stepped_in_backward.clear()
    return stepped


def _watching_modules(active: tuple[Recording, ...]) -> bool:
    for recording in active:  # noqa: SIM110 (twice as fast as `any`)
        if recording.watch_modules:
            return True
    return False


def _enter_nested_module(thread: ThreadClock, module: object, active: tuple[Recording, ...]) -> _Token | None:
    """Reached only while modules are watched, or once when another thread wants this one's window closed."""
    for recording in active:
        try:
            if recording.windows and recording.windows.needs_poll:
                recording.poll(thread)
            if recording.watch_modules and not recording.failed:
                for entered in recording.subscriptions.module_entered:
                    entered(module)
        except Exception as error:
            contain(recording, error)
    watching = tuple(recording for recording in active if recording.watch_modules)
    thread.skip_modules = not watching
    return (thread, _NESTED_MODULE, OTHER, 0, module, watching) if watching else None


def _leave_nested_module(module: object, watching: tuple[Recording, ...]) -> None:
    for recording in watching:
        try:
            for left in () if recording.failed else recording.subscriptions.module_left:
                left(module)
        except Exception as error:
            contain(recording, error)


def _drop_window(recording: Recording, thread: ThreadClock) -> None:
    if recording.windows and recording.windows.segment:
        recording.poll(thread)


def count_compiled_step() -> None:
    """Counts a step that compiled code took since the last hook."""
    if (stepped := _take_compiled_step(current.thread)) is not None:
        each(lambda found, thread: found.step_event(thread, found.rule.optimizer_stepped, stepped, True))


def _take_compiled_step(thread: ThreadClock) -> object:
    reference, compiled_step.optimizer = compiled_step.optimizer, None
    if reference is None:
        return None
    stepped = (reference() or _FreedOptimizer()) if isinstance(reference, weakref.ref) else reference
    if thread.graph is None:
        return stepped
    thread.graph.add_optimizer(stepped)
    return None


def _capture_starting(graph: object) -> None:
    _stop_fast_path()
    current.thread.graph = graphs.begin_capture(graph)


def _capture_ending(graph: object) -> None:
    if current.thread.graph:
        count_compiled_step()
    current.thread.graph = None


def _graph_replayed(graph: object) -> None:
    """A replay inside a model or a backward pass is only a part of that."""

    def count(recording: Recording, thread: ThreadClock) -> None:
        if graphs.holds_whole_step(graph):
            recording.note(_WHOLE_STEP_GRAPH)
        elif recording.rule.ignores_models:
            return
        recording.step_event(thread, graphs.replay, graph, recording.rule)

    if current.thread.phase == OTHER:
        each(count)


def _poll_anywhere(recording: Recording, thread: ThreadClock) -> None:
    if ranges.between_range_edges():  # otherwise the sampling thread asks again
        recording.poll(thread)


main_thread_poll = interpreter.MainThreadCall(lambda: each(_poll_anywhere, also_failed=True))


def _optimizer_built(optimizer: object) -> None:
    each(lambda recording, thread: recording.optimizer_built(thread, optimizer), starts=True)


def _job_profiler_starting(takes_kineto: bool) -> None:
    each(lambda recording, thread: recording.give_way(thread, takes_kineto=takes_kineto), also_failed=True)


def _thread_starting(new: Any) -> None:
    """The main thread may now wait for the new one, unable to close a window that the new one needs gone."""

    def close_startup(recording: Recording, thread: ThreadClock) -> None:
        segment = recording.windows and recording.windows.segment
        if segment and segment.wanted.kind == "startup" and not _is_housekeeping(new):
            recording.missed_operators = True
            recording.interrupt_window(thread)

    each(close_startup)


def _is_housekeeping(thread: threading.Thread) -> bool:
    """A daemon that runs a library's code, such as a progress bar's monitor or a queue's feeder."""
    code = getattr(getattr(thread, "_target", None) or thread.run, "__code__", None)
    return thread.daemon and code is not None and user_code.is_library(code.co_filename)


def thread_ending() -> None:
    each(Recording.release_window, also_failed=True)


HOOKS = install.Hooks(
    enter,
    leave,
    _optimizer_built,
    _job_profiler_starting,
    _thread_starting,
    _capture_starting,
    _capture_ending,
    _graph_replayed,
    _contain_all,
)
