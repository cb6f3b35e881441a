"""The ways of ending a process that run no exit hook, but that are called from Python."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from envprof import originals
from envprof.capture.compat.patches import Patches
from envprof.capture.compat.wrappers_like_importlib_bootstrap import Function, around


def install(before_exec: Callable[[], None], before_exit: Callable[[], None]) -> None:
    def if_it_can_run(program: Any) -> None:
        if _can_run(program):  # `os.execvp` tries each folder of PATH in turn
            before_exec()

    patches = Patches()
    for name in ("execv", "execve"):  # the other spellings call these
        patches.wrap(os, name, functools.partial(_announcing, if_it_can_run))
    patches.wrap(os, "_exit", functools.partial(_announcing, lambda status: before_exit()))


def _announcing(callback: Function, call: Function) -> Function:
    wrapper = around(call, before=callback)
    wrapper.__module__ = "os"  # so that it is pickled by its name
    return wrapper


def _can_run(program: object) -> bool:
    if not isinstance(program, str | bytes | os.PathLike):
        return isinstance(program, int)  # a descriptor
    try:
        return originals.os.access(program, os.X_OK) and not originals.os.path.isdir(program)
    except ValueError:
        return False
