"""Tells the user's own files from libraries."""

from __future__ import annotations

import functools
import site
import sys

import torch

from envprof.originals import os

OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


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
