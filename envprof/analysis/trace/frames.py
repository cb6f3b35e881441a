"""What the names of Python events say."""

from __future__ import annotations

import re
from functools import lru_cache

from envprof.store.samples import Frame
from envprof.tracefile import own, tracks
from envprof.tracefile.model import Trace

_FRAME = re.compile(r"(.+)\(([0-9]{1,9})\): (.*)", re.DOTALL)
_OWN_MODULE = re.compile(r"(<.*) \((.*)\)", re.DOTALL)
_INSTANCE = re.compile(r"_[0-9]+$")


@lru_cache(maxsize=4096)
def place(name: str) -> Frame | None:
    """None for a built-in function or a module."""
    found = None if is_module(name) else _FRAME.fullmatch(name)
    return Frame(found[1], int(found[2]), found[3]) if found else None


def are_exact(trace: Trace) -> bool:
    """Whether the frames are envprof's, which are of the user's code alone and have the running line."""
    return any(side.track == tracks.LINES for side in tracks.listed_in(trace.metadata))


def is_module(name: str) -> bool:
    return name.startswith(own.MODULE_PREFIX)


def module(name: str, caller_path: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """Its path, from its model on, and its class. torch's events have no path, so the callers make one."""
    label = name.removeprefix(own.MODULE_PREFIX)
    if found := _OWN_MODULE.fullmatch(label):
        return tuple(found[1].split(".")), found[2]
    return (*caller_path, label if caller_path else f"<{label}>"), _INSTANCE.sub("", label)


def path_text(path: tuple[str, ...]) -> str:
    return ".".join(path[1:]) or path[0]
