"""The wrappers that stand between the job and torch. They are the only frames that envprof adds.

The file's name matters: `warnings` passes over frames of files with both "importlib" and "_bootstrap" in
their names, so a warning's `stacklevel` still lands on the line that it would without envprof.
For the same reason each wrapper takes itself out of a passing traceback (Python 3.11 and later).

While dynamo traces a wrapper, the wrapper must read no state, or the state becomes a guard.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling

from envprof.capture.compat.dynamo import skipped
from envprof.capture.phases import FORWARD, OPTIMIZER, current

Enter = Callable[[int, object], object]
Leave = Callable[[Any, bool], None]
Function = Callable[..., Any]

skipped(is_dynamo_compiling)


class _CompiledStep:
    """An optimizer step that dynamo inlined runs no Python, but dynamo does replay this assignment."""

    optimizer: object = None


compiled_step = _CompiledStep()


def module_call(call: Function, enter: Enter, leave: Leave) -> Function:
    @functools.wraps(call)
    @skipped
    def call_module(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return call(*args, **kwargs)
        token = None if current.thread.skip_modules else enter(FORWARD, args[0])
        try:
            result = call(*args, **kwargs) if kwargs else call(*args)  # passing none on still copies them
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            if token:
                leave(token, False)
            raise
        if token:
            leave(token, True)
        return result

    return call_module


def phase(
    call: Function, which: int, enter: Enter, leave: Leave, subject: Function | None = None
) -> Function:
    """The phase's subject is the first argument, or else what `subject` returns."""

    @functools.wraps(call)
    @skipped
    def call_phase(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            if which == OPTIMIZER and subject is None:
                compiled_step.optimizer = args[0]
            return call(*args, **kwargs)
        token = enter(which, subject() if subject else args[0] if args else None)
        try:
            result = call(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            if token:
                leave(token, False)
            raise
        if token:
            leave(token, True)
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
