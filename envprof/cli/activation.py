"""Whether an interpreter starts envprof by itself, and how to make it."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import envprof

_TIMEOUT_S = 30
_PROBE = "import sys; print('envprof.bootstrap' in sys.modules)"


def starts_by_itself(python: str, environ: dict[str, str] | None = None) -> bool:
    """Asks the interpreter: a .pth file can lie in a folder that it imports from and still go unread."""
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
    """Where the .pth file goes unread, the variable alone would record nothing, in silence."""
    folder = sitecustomize_folder()
    if folder is not None and not starts_by_itself(python):
        environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), environ.get("PYTHONPATH")]))


def sitecustomize_folder() -> Path | None:
    """The folder to put on PYTHONPATH: as a wheel installs it, or as a checkout holds it."""
    root = Path(envprof.__file__).absolute().parents[1]
    folders = (root / "envprof_sitecustomize", root / "sitecustomize_example")
    return next((folder for folder in folders if (folder / "sitecustomize.py").is_file()), None)
