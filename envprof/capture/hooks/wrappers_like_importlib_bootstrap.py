"""The wrappers that stand between the job and torch. They are the only frames that envprof adds.

The file's name matters: `warnings` passes over frames of files with both "importlib" and "_bootstrap" in
their names, so a warning's `stacklevel` still lands on the line that it would without envprof.
For the same reason each wrapper takes itself out of a passing traceback (Python 3.11 and later).

While dynamo traces a wrapper, the wrapper must read no state, or the state becomes a guard.
The fast path (see `fast_path`) is written out here, since each further call would cost a step microseconds.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling

from envprof.capture.compat.dynamo import REPLAYS_WEAK_REFERENCES, skipped
from envprof.capture.steps.cpu_clocks import READING_GAP_NS, UNREAD
from envprof.capture.steps.event_log import BEFORE_CLOSURE, FETCH
from envprof.capture.steps.phases import (
    DATA,
    FORWARD,
    NO_ARGUMENTS,
    OPTIMIZER,
    OTHER,
    Arguments,
    ThreadClock,
    current,
    is_main,
    main,
)
from envprof.capture.steps.rule import ENDS_STEP, PART_OF_STEP, StepRule
from envprof.originals import perf_counter_ns, process_time_ns, thread_time_ns

Enter = Callable[[int, object, Arguments], object]
Leave = Callable[[Any, bool, object], None]
Function = Callable[..., Any]

# The wrappers call these while dynamo is looking for frames to compile.
skipped(is_dynamo_compiling)
skipped(StepRule.judge)
skipped(ThreadClock.call_without_gradients)


class _CompiledStep:
    """An optimizer step that dynamo inlined runs no Python, but dynamo does replay this assignment."""

    def __init__(self) -> None:
        self.optimizer: object = None  # or a weak reference to it


compiled_step = _CompiledStep()


def phase(call: Function, which: int, enter: Enter, leave: Leave) -> Function:
    """For data, forward and backward. The phase's subject is the first argument."""
    is_module, is_fetch = which == FORWARD, which == DATA

    @functools.wraps(call)
    @skipped
    def call_phase(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return call(*args, **kwargs)
        thread = main if is_main() else current.thread
        token = fast = None
        try:
            if is_module and thread.skip_modules:
                return call(*args, **kwargs) if kwargs else call(*args)  # passing none on still copies them
            log, previous = thread.event_log, thread.phase
            if (
                log is not None
                and args
                and compiled_step.optimizer is None
                and (not previous or previous == OPTIMIZER)  # a closure is ordinary
                and (not is_fetch or (source := log.sources.get(id(args[0]), -1)) >= 0)
            ):
                began_ns = perf_counter_ns()
                if is_fetch:
                    log.entries += (FETCH, source, 0)
                elif is_module and (
                    not is_grad_enabled()
                    or (id(args[0]) == thread.trained_model and not getattr(args[0], "training", True))
                ):
                    thread.call_without_gradients(args[0], began_ns)
                else:
                    thread.repeats = 0
                if previous:
                    log.entries += (BEFORE_CLOSURE, thread.since_ns, began_ns)
                fast, thread.phase, thread.since_ns, thread.skip_modules = log, which, began_ns, True
            elif log is None or previous != which or is_module:  # else it is part of the outer call
                token = enter(which, args[0] if args else None, (args[1:], kwargs))
            result = call(*args, **kwargs) if kwargs else call(*args)
            if fast is not None:
                ended_ns = perf_counter_ns()
                if thread.event_log is fast:
                    fast.entries += (which, began_ns, ended_ns)
                    thread.worked = True
                    thread.phase, thread.since_ns, thread.skip_modules = previous, ended_ns, False
                    return result
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            if token or (fast and thread.phase == which):
                leave(token or (thread, which, previous, fast, args[0], ()), False, None)
            raise
        if token or fast:
            leave(token or (thread, which, previous, fast, args[0], ()), True, result)
        return result

    return call_phase


def optimizer_step(call: Function, enter: Enter, leave: Leave, subject: Function | None = None) -> Function:
    """The optimizer is the first argument, or else what `subject` returns."""

    @functools.wraps(call)
    @skipped
    def call_step(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            if subject is None:
                compiled_step.optimizer = weakref.ref(args[0]) if REPLAYS_WEAK_REFERENCES else args[0]
            return call(*args, **kwargs)
        thread = main if is_main() else current.thread
        token = fast = None
        try:
            log = thread.event_log
            if log and not (thread.phase or subject) and args and compiled_step.optimizer is None:
                thread.since_ns = perf_counter_ns()
                fast, thread.phase, thread.optimizer_depth = log, OPTIMIZER, 1
            elif log is None or thread.phase != OPTIMIZER:  # else it is part of the outer call
                token = enter(OPTIMIZER, subject() if subject else args[0] if args else None, NO_ARGUMENTS)
            result = call(*args, **kwargs) if kwargs else call(*args)
            if fast is not None:
                now_ns, position = perf_counter_ns(), fast.position
                step = (position.step or 0) + 1
                verdict = fast.judge(args[0], fast.stepped_in.get(id(args[0])) == step, thread.worked)
                other = id(args[0]) if verdict == PART_OF_STEP else 0
                is_ordinary = verdict == PART_OF_STEP or (verdict == ENDS_STEP and step < fast.until_step)
                if now_ns < fast.long_at_ns and now_ns < fast.cpu_due_ns:
                    cpu_ns = all_cpu_ns = UNREAD
                else:
                    cpu_ns, all_cpu_ns = thread_time_ns(), process_time_ns()
                    if not other:
                        fast.cpu_due_ns = now_ns + READING_GAP_NS
                        is_ordinary &= now_ns < fast.until_ns and now_ns - cpu_ns < fast.until_off_core_ns
                # No call follows, so no other thread runs until this is in the log.
                if is_ordinary and thread.event_log is fast and compiled_step.optimizer is None:
                    counters = position.counters
                    fast.entries += (
                        OPTIMIZER,
                        thread.since_ns,
                        now_ns,
                        other,
                        thread.no_grad_calls,
                        cpu_ns,
                        all_cpu_ns,
                        counters.gc_ns,
                        counters.compile_ns,
                        thread.rollout_ns,
                    )
                    if other:
                        fast.stepped_in[other] = step
                    else:
                        position.step, fast.long_at_ns, thread.worked = step, now_ns + fast.short_ns, False
                    thread.phase, thread.optimizer_depth = OTHER, 0
                    return result
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            if token or (fast and thread.phase == OPTIMIZER):
                leave(token or (thread, OPTIMIZER, OTHER, fast, args[0], ()), False, None)
            raise
        if token or fast:
            leave(token or (thread, OPTIMIZER, OTHER, fast, args[0], ()), True, None)
        return result

    return call_step


def forwarding(link: Any) -> Function:
    """Calls `link.call`. It uses no global, so that it can be pickled without this module."""

    @skipped
    def call_link(*args: Any, **kwargs: Any) -> Any:
        try:
            return link.call(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    return call_link


def around(call: Function, before: Function | None = None, after: Function | None = None) -> Function:
    """`before` and `after` get the call's first argument, if it has one."""

    @functools.wraps(call)
    @skipped
    def call_around(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return call(*args, **kwargs)
        if before:
            before(args[0] if args else None)
        try:
            result = call(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        if after:
            after(args[0] if args else None)
        return result

    return call_around
