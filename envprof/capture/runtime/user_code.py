"""Tells the user's own files from libraries."""

from __future__ import annotations

import contextlib
import csv
import functools
import site
import sys
from collections.abc import Iterator, Sequence
from types import FrameType

from envprof.capture.compat.names import TORCH_FOLDER
from envprof.capture.runtime.interpreter import OWN_FOLDER, outwards
from envprof.messages import Message
from envprof.originals import open, os
from envprof.store import samples

MAX_CHAIN = 16
# These run a job, and are not its code.
_RUNNERS = frozenset(
    {
        "ipykernel",
        "ipykernel_launcher",
        "IPython",
        "pytest",
        "_pytest",
        "ray",
        "uvicorn",
        "gunicorn",
        "flask",
        "fastapi",
        "fastapi_cli",
        "celery",
        "coverage",
        "debugpy",
        "accelerate",
        "deepspeed",
        "submitit",
        "streamlit",
        "joblib",
        "torch",
        "envprof",
    }
)
_STANDARD = os.path.join(os.path.dirname(os.__file__), "")

user_paths: tuple[str, ...] = ()  # inside library folders. A folder ends with a separator.


@functools.cache
def _site_folders() -> tuple[str, ...]:
    installed = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
    return tuple(sorted({os.path.join(folder, "") for folder in (*site.getsitepackages(), *installed)}))


@functools.cache
def library_folders() -> tuple[str, ...]:
    """Each ends with a separator. An editable install counts as the user's code, except torch's and ours."""
    return (OWN_FOLDER, *sorted({_STANDARD, TORCH_FOLDER, *_site_folders()}))


def find(named: Sequence[str]) -> list[Message]:
    """Sets `user_paths`: the program's own package, what was installed from source, and `named`.

    Returns a message for each of `named` that is neither a package nor a path.
    """
    global user_paths
    found = [
        path
        for name in {*_program_packages(), *_installed_from_source()} - _RUNNERS
        for path in _paths_of(name)
    ]
    given = {name: _paths_of(name) or _existing(os.path.abspath(os.path.expanduser(name))) for name in named}
    user_paths = tuple(sorted({*found, *(path for paths in given.values() for path in paths)}))
    return [
        Message("user-code-unknown", f"user_code: {name!r} is neither a package nor a path.")
        for name, paths in given.items()
        if not paths
    ]


def _paths_of(package: str) -> list[str]:
    if not all(part.isidentifier() for part in package.split(".")):
        return []
    stems = [
        os.path.join(folder or os.curdir, *package.split("."))
        for folder in sys.path
        if isinstance(folder, str)
    ]
    return [path for stem in stems for path in (*_existing(stem), *_existing(f"{stem}.py"))]


def _existing(path: str) -> list[str]:
    if os.path.isdir(path):
        return [os.path.join(path, "")]
    return [path] if os.path.isfile(path) else []


def _program_packages() -> Iterator[str]:
    """The package of `python -m`, or the one that a console script calls or is importing."""
    main = vars(sys.modules["__main__"]) if "__main__" in sys.modules else {}
    if spec := main.get("__spec__"):
        yield str(spec.name).partition(".")[0]
    elif sys.argv[:1] == ["-m"] and "-m" in sys.orig_argv[:-1]:  # its package is still being imported
        yield sys.orig_argv[sys.orig_argv.index("-m") + 1].partition(".")[0]
    elif os.path.basename(os.path.dirname(script := main.get("__file__") or "")) in ("bin", "Scripts"):
        with contextlib.suppress(OSError), open(script, errors="replace") as file:
            lines = file.read(1024).splitlines()
            if any("sys.exit(" in line for line in lines):
                yield from (
                    line.split()[1].partition(".")[0] for line in lines if line.strip().startswith("from ")
                )


def _installed_from_source() -> Iterator[str]:
    """The packages of distributions that were installed from a folder or a VCS (PEP 610)."""
    for folder in _site_folders():
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                origin = os.path.join(folder, name, "direct_url.json")
                if name.endswith(".dist-info") and os.path.isfile(origin):
                    yield from _packages(origin, os.path.join(folder, name, "RECORD"))


def _packages(origin: str, record: str) -> set[str]:
    with contextlib.suppress(OSError), open(origin, errors="replace") as file:
        text = file.read()
        # conda's own builds are installed from a folder too, which no longer exists.
        is_conda = "/conda-bld/" in text or "/feedstock_root/" in text or "/croot/" in text
        if ('"dir_info"' in text or '"vcs_info"' in text) and not is_conda:
            with open(record, errors="replace", newline="") as listing:
                files = [row[0] for row in csv.reader(listing) if row and row[0].endswith(".py")]
            return {path.partition("/")[0].removesuffix(".py") for path in files}
    return set()


def is_library(filename: str) -> bool:
    return filename.startswith(("<frozen ", *library_folders())) and not filename.startswith(user_paths)


def is_users(filename: str) -> bool:
    return samples.is_users(filename, library_folders(), user_paths) and not filename.startswith(OWN_FOLDER)


def chain(innermost: FrameType) -> tuple[samples.Frame, ...]:
    """The user's frames from `innermost` outwards, listed outermost first."""
    found = [
        samples.Frame(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)
        for frame in outwards(innermost)
        if is_users(frame.f_code.co_filename)
    ]
    return tuple(reversed(found[:MAX_CHAIN]))
