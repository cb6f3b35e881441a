"""Tells from a Python stack whether its thread waits for other ranks."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Sequence

from envprof.store.samples import Frame

_C10D = (
    "/torch/distributed/distributed_c10d.py",
    "/torch/distributed/_functional_collectives.py",
    "/torch/distributed/c10d_logger.py",
)
_DDP_CALLS = {
    "_distributed_broadcast_coalesced": "DDP's broadcast of buffers",
    "_sync_params_and_buffers": "DDP's broadcast of parameters",
}
_POINT_TO_POINT = (
    "send",
    "recv",
    "isend",
    "irecv",
    "batch_isend_irecv",
    "send_object_list",
    "recv_object_list",
)
# These calls are native, so the stack ends at the line that makes them: a work handle's, or mpi4py's.
_NATIVE_WAIT = re.compile(r"\.(wait|[Bb]arrier|[Aa]llreduce|[Aa]llgather|[Bb]cast)\(")
# A backward pass with no Python of its own to run.
_ENGINE = ("/torch/autograd/graph.py", "/torch/autograd/__init__.py")


def collective(stack: Sequence[Frame]) -> str | None:
    """The name of the call in which `stack`, outermost first, waits. None if it does not."""
    if not stack:
        return None
    for frame in stack:
        if _file(frame).endswith(_C10D) and frame.function != "wrapper":
            return frame.function
    leaf = stack[-1]
    if leaf.function in _DDP_CALLS and "/torch/" in _file(leaf):
        return _DDP_CALLS[leaf.function]
    # Python's own waits, as for a queue or a child, end in the standard library.
    if not _is_standard(leaf) and (found := _NATIVE_WAIT.search(_source(leaf))):
        return f"{found[1]}()"
    return None


def is_point_to_point(stack: Sequence[Frame]) -> bool:
    in_pipeline = any("/torch/distributed/pipelining/" in _file(frame) for frame in stack)
    return in_pipeline or collective(stack) in _POINT_TO_POINT


def in_engine(stack: Sequence[Frame]) -> bool:
    """Inside backward, where DDP's wait and the computing look the same."""
    return bool(stack) and _file(stack[-1]).endswith(_ENGINE)


def _file(frame: Frame) -> str:
    return frame.file.replace("\\", "/")


def _is_standard(frame: Frame) -> bool:
    return bool(re.search(r"/(python3[.\dt]*|Lib)/(?!(site|dist)-packages/)", _file(frame)))


def _source(frame: Frame) -> str:
    readable = frame.file.endswith(".py") and os.path.isfile(frame.file)
    return linecache.getline(frame.file, frame.line).partition("#")[0] if readable else ""
