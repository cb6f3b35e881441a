"""When Kineto tears CUPTI down. Left attached, CUPTI slows every later launch.

Kineto reads TEARDOWN_CUPTI as a session stops. It reads it again later, on a thread that waits for the job's
next CUDA call, so the variable has to stay set for a while.
"""

from __future__ import annotations

import torch

from envprof.originals import os, time

_VARIABLE = "TEARDOWN_CUPTI"
_TEARDOWN_S = 10.0  # far longer than Kineto's thread needs in a job that makes CUDA calls

attached = False  # by a session of ours
_torn_down = False
_set_at_s: float | None = None  # when we set the variable


def may_tear_down() -> bool:
    """Before CUDA 12.6 a teardown crashes jobs that use CUDA graphs, and no one can tell which will."""
    version = tuple(int(part) for part in (torch.version.cuda or "0").split(".")[:2])
    return version >= (12, 6) and (_VARIABLE not in os.environ or variable_is_ours())


def variable_is_ours() -> bool:
    """torch.compile sets it to 0 for some jobs. That is respected like a setting of the user's."""
    return _set_at_s is not None and os.environ.get(_VARIABLE) == "1"


def request_teardown() -> None:
    """The session that stops next tears CUPTI down."""
    global attached, _torn_down
    attached, _torn_down = False, may_tear_down()
    allow_attaching_again()


def allow_attaching_again() -> None:
    """After a teardown, Kineto subscribes to CUPTI again only if it is prepared with the variable set."""
    global _set_at_s
    if _torn_down and may_tear_down():
        os.environ[_VARIABLE] = "1"
        _set_at_s = time.monotonic()


def note_attached(*, by_job: bool = False) -> None:
    """The job's own profiler must stop as it would without envprof."""
    global attached, _torn_down
    attached, _torn_down = not by_job, False
    withdraw_request()


def withdraw_request() -> None:
    global _set_at_s
    if variable_is_ours():
        del os.environ[_VARIABLE]
    _set_at_s = None


def withdraw_old_request() -> None:
    """Keeps the variable from the processes that the job starts later."""
    if _set_at_s is not None and time.monotonic() - _set_at_s > _TEARDOWN_S:
        withdraw_request()
