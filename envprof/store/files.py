"""Writes that leave a file whole, whenever the process dies or the disk fills."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

_APPENDING = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")


def write_atomically(path: Path, data: bytes) -> None:
    scratch = _scratch_beside(path)
    try:
        scratch.write_bytes(data)
        os.replace(scratch, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            scratch.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None


def link_atomically(path: Path, target: str) -> None:
    scratch = _scratch_beside(path)
    scratch.symlink_to(target, target_is_directory=True)
    try:
        os.replace(scratch, path)
    except OSError:
        scratch.unlink()
        raise


def append(path: Path, data: bytes) -> int:
    """Appends all of `data` or none of it, and returns the file's new size.

    The file is opened each time: no descriptor is there for the job to close or its children to inherit,
    and a deleted folder is noticed.
    """
    descriptor = os.open(path, _APPENDING, 0o666)
    try:
        size = os.lseek(descriptor, 0, os.SEEK_END)
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        except OSError as error:
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, size)
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)
    return size + len(data)
