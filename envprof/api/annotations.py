"""`step`, `region` and `mark`. They use torch and the capture only if those are already loaded.

While dynamo traces these functions they read no state of envprof's, so that starting or stopping a
recording fails no guard.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from envprof.api.tracing import traced
from envprof.isolation import Isolated

if TYPE_CHECKING:
    from envprof.capture.recording import Recording
    from envprof.capture.steps.phases import ThreadClock

_F = TypeVar("_F", bound=Callable[..., Any])

_DISPATCH = "envprof.capture.dispatch"


class _CompiledCode:
    """Compiled code runs none of our Python, but dynamo does replay an assignment to this."""

    called_step = False


compiled_code = _CompiledCode()


def _capture() -> Any:
    """The capture's `dispatch` module if anything records, or waits to, and dynamo is not tracing."""
    try:
        # This is `traced`, inlined, because a call would add a tenth to the cost of a region.
        if (compiler := sys.modules.get("torch.compiler")) is None or compiler.is_dynamo_compiling():
            return None
        dispatch = sys.modules.get(_DISPATCH)
        return dispatch if dispatch and (dispatch.recordings or dispatch.start_at_first_hook) else None
    except AttributeError:  # another thread is still importing it
        return None


def step() -> None:
    """Ends a step. From the first call on, only these calls do."""
    if traced():
        compiled_code.called_step = True
    elif dispatch := _capture():
        dispatch.each(_end_step, starts=True)


def mark(name: str) -> None:
    """Puts a named moment on the timeline, if a window is open."""
    if traced():
        return
    if not isinstance(name, str):
        raise _not_a_name(name)
    if dispatch := _capture():
        dispatch.each(functools.partial(_announce, "marked", name), starts=True)


def region(name: str) -> Region:
    """Times a block, as a context manager, or every call of a function, as a decorator."""
    if traced():
        # Dynamo can break the graph inside this context manager; inside any of ours it gives up the frame.
        return contextlib.nullcontext()  # type: ignore[return-value]
    if not isinstance(name, str):
        raise _not_a_name(name)
    made = Region()  # an `__init__` would take a fifth of the time that a region costs
    made.name = name
    return made


class Region:
    """Holds no state of a call, so one object serves any number of threads, tasks and nested calls."""

    __slots__ = ("name",)
    name: str

    def __enter__(self) -> None:
        if dispatch := _capture():
            dispatch.each(functools.partial(_announce, "region_entered", self.name), starts=True)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if dispatch := _capture():
            dispatch.each(functools.partial(_announce, "region_left", self.name))

    def __call__(self, function: _F) -> _F:
        with Isolated():
            from envprof.api.decorate import decorate

        return cast("_F", decorate(function, self))


def _not_a_name(name: object) -> TypeError:
    return TypeError(f"envprof needs a name as a str, not {type(name).__name__}")


def _end_step(recording: Recording, thread: ThreadClock) -> None:
    recording.step_event(thread, recording.rule.manual_step)


def _announce(event: str, name: str, recording: Recording, thread: ThreadClock) -> None:
    if recording.ending:
        return
    if recording.windows and recording.windows.needs_poll:
        recording.poll(thread)
    for listener in getattr(recording.subscriptions, event):
        listener(name)
