"""Writes that leave a file whole, whenever the process dies or the disk fills."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path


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
    with open(path, "ab", buffering=0) as file:
        size = file.tell()
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            with contextlib.suppress(OSError):
                file.truncate(size)
            raise OSError(error.errno, error.strerror, str(path)) from None
    return size + len(data)
