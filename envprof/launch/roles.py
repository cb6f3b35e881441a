"""What kind of process this is."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from types import FrameType

from envprof.originals import main_thread_id

# Programs that import torch only to start or serve the job's own processes.
_HELPER_PROGRAMS = (
    "torch.distributed.run",
    "torch.distributed.launch",
    "torchrun",
    "accelerate",
    "accelerate-launch",
    "deepspeed",
    "deepspeed.launcher.launch",
    "torch._inductor.compile_worker",
)


def is_helper(script: str) -> bool:
    return script in _HELPER_PROGRAMS or "_inductor/compile_worker" in "".join(sys.argv[:1])


def is_multiprocessing_child() -> bool:
    """True also while a spawned child or a fork server is still importing the main module."""
    command = " ".join(sys.orig_argv)
    starting = "--multiprocessing-fork" in command or "from multiprocessing.forkserver import" in command
    return starting or multiprocessing.parent_process() is not None


def is_still_starting() -> bool:
    """A spawned child imports the main module before it knows what it is for."""
    return is_multiprocessing_child() and multiprocessing.parent_process() is None


def watch_child_outcome() -> Callable[[], bool]:
    """Called inside a multiprocessing child. Returns a function that tells whether the child raised."""
    frame: FrameType | None = sys._current_frames().get(main_thread_id())
    while frame and frame.f_code is not BaseProcess._bootstrap.__code__:  # type: ignore[attr-defined]
        frame = frame.f_back

    def raised() -> bool:
        # COMPAT: since Python 3.12.4, finalizers run after the exception was printed. multiprocessing
        # imports `traceback` only to print it, so that local name shows that there was one.
        printed = frame is not None and "traceback" in frame.f_locals
        return printed or not isinstance(sys.exc_info()[1], SystemExit | None)

    return raised
