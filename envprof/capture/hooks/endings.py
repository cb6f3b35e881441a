"""The ways of ending a process that run no exit hook, but that are called from Python."""

from __future__ import annotations

import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from envprof import originals
from envprof.capture.compat.patches import Patches
from envprof.capture.hooks.wrappers_like_importlib_bootstrap import Function, around


def install(
    before_exec: Callable[[], None], before_exit: Callable[[], None], before_sigterm: Callable[[], None]
) -> None:
    def if_it_can_run(program: Any) -> None:
        if _can_run(program):  # `os.execvp` tries each folder of PATH in turn
            before_exec()

    def if_it_kills(number: object) -> None:
        """Servers such as uvicorn handle SIGTERM, shut down, and then raise it again to die by it."""
        if number == signal.SIGTERM and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            before_sigterm()

    patches = Patches()
    patches.wrap(signal, "raise_signal", lambda call: _announcing(if_it_kills, call, "signal"))
    for name in ("execv", "execve"):  # the other spellings call these
        patches.wrap(os, name, functools.partial(_announcing, if_it_can_run))
    patches.wrap(os, "_exit", functools.partial(_announcing, lambda status: before_exit()))


def after_each_ray_task(callback: Callable[[], None]) -> None:
    """Ray kills its workers when a job ends, so the end of a task is the last safe moment."""
    worker = getattr(sys.modules.get("ray._private.worker"), "Worker", None)
    if hasattr(worker, "record_task_log_end"):
        Patches().wrap(worker, "record_task_log_end", lambda call: around(call, before=lambda _: callback()))


def _announcing(callback: Function, call: Function, module: str = "os") -> Function:
    wrapper = around(call, before=callback)
    wrapper.__module__ = module  # so that it is pickled by its name
    return wrapper


def _can_run(program: object) -> bool:
    if not isinstance(program, str | bytes | os.PathLike):
        return isinstance(program, int)  # a descriptor
    try:
        return originals.os.access(program, os.X_OK) and not originals.os.path.isdir(program)
    except ValueError:
        return False
