"""Keeps a run of the job from changing the user's files.

Checkpoints, and whatever Python would write to a file that is older than the tuning, go to the run's scratch
folder. The job reads them back from there. This starts with the interpreter, before the job's first line.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import io
import os as job_os
import pathlib
import shutil
import stat
import sys
import zlib
from collections.abc import Callable
from typing import Any

from envprof.originals import open, os

Function = Callable[..., Any]

BEGAN_FILE = "began"
_MADE_FOLDERS = "checkpoint-folders"
_CHECKPOINT_WORDS = ("checkpoint", "ckpt")
_SYSTEM_FOLDERS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/", "/sys/")

before_saving: Callable[[], None] = lambda: None  # noqa: E731 (the gate replaces it)
_folder = ""
_began_ns = 0
_spared_folders: set[tuple[int, int]] = set()  # that the job believes it has removed


class _StandIn:
    """Like the builtin that it replaces, it does not become a method in a class, and pickles by its name."""

    def __init__(self, replacement: Function, original: Function) -> None:
        self._replacement, self.__wrapped__ = replacement, original
        self.__name__ = self.__qualname__ = original.__name__
        self.__module__ = "builtins" if original.__name__ == "open" else "os"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._replacement(self.__wrapped__, *args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__


def protect(folder: str) -> None:
    """`folder` is the run's. The file beside it was made when the tuning began."""
    global _folder, _began_ns
    _folder = folder
    _began_ns = os.stat(os.path.join(os.path.dirname(folder), BEGAN_FILE)).st_mtime_ns
    builtins.open = io.open = _StandIn(_open, open)
    replacements: dict[str, Function] = {
        "rename": _rename,
        "replace": _rename,
        "remove": _remove,
        "unlink": _remove,
        "link": _link,
        "symlink": _link,
        "stat": _here_or_diverted,
        "chmod": _change_attributes,
        "utime": _change_attributes,
        "rmdir": _remove_folder,
        "mkdir": _make_folder,
    }
    for name, replacement in replacements.items():
        original = getattr(job_os, name)
        setattr(job_os, name, stand_in := _StandIn(replacement, original))
        for supported in (job_os.supports_dir_fd, job_os.supports_fd, job_os.supports_follow_symlinks):
            if original in supported:
                supported.add(stand_in)
    _replace_bound_names()
    _divert_safetensors()


def to_write(target: Any) -> Any:
    """Where a checkpoint goes in place of `target`, which may also be an open file."""
    path = _path(target)
    if path is None:
        return target
    before_saving()
    return _diverted(path)


def to_read(source: Any) -> Any:
    path = _path(source)
    return diverted if path and os.access(diverted := _diverted(path), os.F_OK) else source


def remove_checkpoint_folders(folder: str) -> None:
    """Called after the run. Without their weights, such folders would break a job that resumes from them."""
    with contextlib.suppress(FileNotFoundError), open(os.path.join(folder, _MADE_FOLDERS), "rb") as made:
        for path in made.read().split(b"\0")[:-1]:
            shutil.rmtree(path, ignore_errors=True)


def _path(given: object) -> str | None:
    """None for what is not a path, and for envprof's own files."""
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    path = os.path.abspath(os.fsdecode(given))
    return None if path.startswith((_folder, *_SYSTEM_FOLDERS)) else path


def _diverted(path: str) -> str:
    parent, name = os.path.split(os.fsencode(path))
    return os.path.join(_folder, f"{zlib.crc32(parent):08x}-{os.fsdecode(name[-200:])}")


def _is_old(path: Any, dir_fd: int | None = None, *, follows: bool = True) -> bool:
    try:
        found = os.stat(path, dir_fd=dir_fd, follow_symlinks=follows)
    except OSError:
        return False
    is_file = stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode) or stat.S_ISLNK(found.st_mode)
    # A copy or an archive can give a new file an old mtime, but not an old ctime.
    return is_file and found.st_ctime_ns <= _began_ns


def _is_protected(path: str) -> bool:
    """Lightning writes its checkpoints itself, from a buffer."""
    return path.endswith(".ckpt") or _is_old(path) or os.access(_diverted(path), os.F_OK)


def _open(call: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    path = None if kwargs.get("opener") else _path(file)
    if path is None or not isinstance(mode, str):
        return call(file, mode, *args, **kwargs)
    if "w" in mode or "x" in mode:
        before_saving()
    is_writing = any(letter in mode for letter in "wa+")
    if is_writing and _is_protected(path) and not os.path.isdir(path):
        if "w" not in mode and to_read(file) is file and os.access(path, os.F_OK):
            _copy(path, _diverted(path))
        return call(_diverted(path), mode, *args, **kwargs)
    return call(to_read(file), mode, *args, **kwargs)


def _rename(call: Function, src: Any, dst: Any, **kwargs: Any) -> None:
    source, target = _path(src), _path(dst)
    if source is None or target is None or any(value is not None for value in kwargs.values()):
        call(src, dst, **kwargs)
    elif os.path.isdir(source):
        if _holds_old_files(source):
            _spare(source)
        else:
            call(src, dst)
            _note_folder(target)
    elif (diverted := to_read(source)) is not source:
        os.replace(diverted, _diverted(target))
    elif _is_old(source):
        _copy(source, _diverted(target))
    elif _is_protected(target):
        _copy(source, _diverted(target))
        os.unlink(source)
        before_saving()
    else:
        call(src, dst)


def _remove(call: Function, path: Any, *, dir_fd: int | None = None) -> None:
    was_diverted = dir_fd is None and (diverted := to_read(path)) is not path
    if was_diverted:
        os.unlink(diverted)
    elif not _is_old(path, dir_fd, follows=False):
        call(path, dir_fd=dir_fd)


def _link(call: Function, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
    """The job believes that it has removed the old one."""
    if not _is_old(dst, follows=False):
        call(src, dst, *args, **kwargs)


def _change_attributes(call: Function, path: Any, *args: Any, **kwargs: Any) -> None:
    """An old file would look new afterwards."""
    if not _is_old(path, kwargs.get("dir_fd")):
        _here_or_diverted(call, path, *args, **kwargs)


def _here_or_diverted(call: Function, path: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return call(path, *args, **kwargs)
    except FileNotFoundError:
        if (diverted := to_read(path)) is path:
            raise
    return call(diverted, *args, **kwargs)


def _remove_folder(call: Function, path: Any, *, dir_fd: int | None = None) -> None:
    """It may still hold files that the job believes it has removed."""
    try:
        if not _is_old(path, dir_fd):
            call(path, dir_fd=dir_fd)
            return
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise
    _spare(path, dir_fd)


def _make_folder(call: Function, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
    try:
        call(path, mode, dir_fd=dir_fd)
    except FileExistsError:
        if _identity(path, dir_fd) not in _spared_folders:
            raise
    else:
        if dir_fd is None and (made := _path(path)):
            _note_folder(made)


def _note_folder(path: str) -> None:
    """Only a numbered one, such as `checkpoint-500`. One named `checkpoints` may hold downloaded weights."""
    name = os.path.basename(path).lower()
    if any(word in name for word in _CHECKPOINT_WORDS) and name[-1:].isdecimal():
        with open(os.path.join(_folder, _MADE_FOLDERS), "ab") as made:
            made.write(os.fsencode(path) + b"\0")


def _holds_old_files(folder: str) -> bool:
    inside = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return _is_old(folder) or any(map(_is_old, inside))


def _spare(path: Any, dir_fd: int | None = None) -> None:
    _spared_folders.add(_identity(path, dir_fd))


def _identity(path: Any, dir_fd: int | None) -> tuple[int, int]:
    found = os.stat(path, dir_fd=dir_fd, follow_symlinks=False)
    return found.st_dev, found.st_ino


def _copy(source: str, target: str) -> None:
    with open(source, "rb") as reading, open(target, "wb") as writing:
        shutil.copyfileobj(reading, writing)


def _replace_bound_names() -> None:
    """Modules such as `bz2` and `tarfile` take their own name for a function when they are imported."""
    stand_ins = [*vars(job_os).values(), builtins.open]
    by_original = {id(found.__wrapped__): found for found in stand_ins if isinstance(found, _StandIn)}
    holders = [
        module
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] != "envprof" and name not in sys.builtin_module_names
    ]
    # COMPAT: Python 3.10's pathlib keeps its functions in this class.
    for holder in (*holders, getattr(pathlib, "_NormalAccessor", None)):
        for name, value in list(getattr(holder, "__dict__", {}).items()):
            if id(value) in by_original:
                setattr(holder, name, by_original[id(value)])


def _divert_safetensors() -> None:
    """Its `save_file` functions all take this one from the package, which imports nothing else."""
    with contextlib.suppress(ImportError):
        __import__("safetensors")
        package: Any = sys.modules["safetensors"]
        serialize = package.serialize_file
        package.serialize_file = lambda tensors, filename, *args, **kwargs: serialize(
            tensors, to_write(filename), *args, **kwargs
        )
