"""The wrappers that stand between the job and torch. They are the only frames that envprof adds.

The file's name matters: `warnings` passes over frames of files with both "importlib" and "_bootstrap" in
their names, so a warning's `stacklevel` still lands on the line that it would without envprof.
For the same reason each wrapper takes itself out of a passing traceback (Python 3.11 and later).

While dynamo traces a wrapper, the wrapper must read no state, or the state becomes a guard.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling

from envprof.capture.compat.dynamo import skipped
from envprof.capture.cruise import BEFORE_CLOSURE
from envprof.capture.phases import BACKWARD, FORWARD, OPTIMIZER, current

Enter = Callable[[int, object], object]
Leave = Callable[[Any, bool], None]
Function = Callable[..., Any]

skipped(is_dynamo_compiling)


class _CompiledStep:
    """An optimizer step that dynamo inlined runs no Python, but dynamo does replay this assignment."""

    optimizer: object = None


compiled_step = _CompiledStep()


def phase(
    call: Function, which: int, enter: Enter, leave: Leave, subject: Function | None = None
) -> Function:
    """The phase's subject is the first argument, or else what `subject` returns.

    The short way (see `cruise`) is written out here, since each further call would cost a step microseconds.
    """
    is_module, is_optimizer = which == FORWARD, which == OPTIMIZER

    @functools.wraps(call)
    @skipped
    def call_phase(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            if is_optimizer and subject is None:
                compiled_step.optimizer = args[0]
            return call(*args, **kwargs)
        thread = current.thread
        token = taken = None
        try:
            if is_module and thread.skip_modules:
                return call(*args, **kwargs) if kwargs else call(*args)  # passing none on still copies them
            cruise, previous = thread.cruise, thread.phase
            if (
                cruise is not None
                and args
                and compiled_step.optimizer is None
                and (not previous or (previous == OPTIMIZER and not is_optimizer))  # a closure is ordinary
                and (
                    is_grad_enabled()
                    if is_module
                    else subject is None
                    if which >= BACKWARD
                    else args[0] is cruise.iterator()
                )
            ):
                began_ns = perf_counter_ns()
                if previous:
                    cruise.tape += (BEFORE_CLOSURE, thread.since_ns, began_ns)
                taken, thread.phase, thread.since_ns = cruise, which, began_ns
                if is_optimizer:
                    thread.optimizer_depth = 1
                else:
                    thread.skip_modules = True
            else:
                token = enter(which, subject() if subject else args[0] if args else None)
            result = call(*args, **kwargs) if kwargs else call(*args)
            if taken is not None:
                if is_optimizer:
                    if compiled_step.optimizer is None and taken.end_step(args[0]):
                        return result
                else:
                    ended_ns = perf_counter_ns()
                    if thread.cruise is taken:
                        taken.tape += (which, began_ns, ended_ns)
                        thread.phase, thread.since_ns, thread.skip_modules = previous, ended_ns, False
                        return result
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            if token or (taken and thread.phase == which):
                leave(token or (thread, which, previous, taken, args[0], ()), False)
            raise
        if token or taken:
            leave(token or (thread, which, previous, taken, args[0], ()), True)
        return result

    return call_phase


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
