"""Whether an interpreter starts envprof by itself, and how to make it."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

import envprof

_TIMEOUT_S = 30
_PROBE = "import sys; print('envprof.bootstrap' in sys.modules)"


def is_python(program: str) -> bool:
    return re.fullmatch(r"python[\d.]*t?", os.path.basename(program)) is not None


def starts_by_itself(python: str, environ: dict[str, str] | None = None) -> bool:
    """Runs the interpreter to find out, because a .pth file on its import path may still be ignored."""
    try:
        probe = subprocess.run(
            [python, "-c", _PROBE],
            env={**(environ or os.environ), "PROF_OPTIONS": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return probe.stdout.split()[-1:] == [b"True"]


def ensure(python: str, environ: dict[str, str]) -> None:
    """Puts envprof's sitecustomize.py on PYTHONPATH if the interpreter ignores the .pth file."""
    folder = sitecustomize_folder()
    if folder is not None and not starts_by_itself(python):
        environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), environ.get("PYTHONPATH")]))


def sitecustomize_folder() -> Path | None:
    """Finds the folder with envprof's sitecustomize.py, in an installed wheel or in a checkout."""
    root = Path(envprof.__file__).absolute().parents[1]
    folders = (root / "envprof_sitecustomize", root / "sitecustomize_example")
    return next((folder for folder in folders if (folder / "sitecustomize.py").is_file()), None)
