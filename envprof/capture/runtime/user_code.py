"""Tells the user's own files from libraries."""

from __future__ import annotations

import functools
import site
import sys
from types import FrameType

import torch

from envprof.capture.runtime.interpreter import OWN_FOLDER, outwards
from envprof.originals import os
from envprof.store import samples

MAX_CHAIN = 16


@functools.cache
def library_folders() -> tuple[str, ...]:
    """Each ends with a separator. An editable install counts as the user's code, except torch's and ours."""
    installed = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
    folders = [
        os.path.dirname(os.__file__),
        os.path.dirname(torch.__file__),
        *site.getsitepackages(),
        *installed,
    ]
    return (OWN_FOLDER, *sorted({os.path.join(folder, "") for folder in folders}))


def is_library(filename: str) -> bool:
    return filename.startswith(("<frozen ", *library_folders()))


def is_users(filename: str) -> bool:
    return samples.is_users(filename, library_folders())


def chain(innermost: FrameType) -> tuple[samples.Frame, ...]:
    """The user's frames from `innermost` outwards, listed outermost first."""
    found = [
        samples.Frame(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)
        for frame in outwards(innermost)
        if is_users(frame.f_code.co_filename)
    ]
    return tuple(reversed(found[:MAX_CHAIN]))
