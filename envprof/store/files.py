"""File operations that bypass the job's patches, such as a mocked `pathlib`.

A write never leaves half a file, even if the process dies or the disk fills.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

from envprof.originals import open, os

_APPENDING = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


def exists(path: Path | str) -> bool:
    return os.access(path, os.F_OK)


def read(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write(path: Path, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)


def make_folder(path: Path, *, parents: bool = False) -> bool:
    """False if it was there already."""
    if parents and not exists(path.parent):
        make_folder(path.parent, parents=True)
    try:
        os.mkdir(path)
    except FileExistsError:
        return False
    return True


def remove_if_empty(folder: Path) -> bool:
    try:
        os.rmdir(folder)
    except OSError:
        return False
    return True


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")


def write_atomically(path: Path, data: bytes) -> None:
    scratch = _scratch_beside(path)
    try:
        write(scratch, data)
        os.replace(scratch, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
        raise OSError(error.errno, error.strerror, str(path)) from None


def link_atomically(path: Path, target: str) -> None:
    scratch = _scratch_beside(path)
    os.symlink(target, scratch, target_is_directory=True)
    try:
        os.replace(scratch, path)
    except OSError:
        os.unlink(scratch)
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


def write_if_allowed(path: Path, content: bytes) -> bool:
    """False if the write fails, as it does in another user's run, which must stay readable."""
    try:
        write_atomically(path, content)
    except OSError:
        return False
    return True
