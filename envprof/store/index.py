"""The user's recent runs, for `envprof list`.

One small file per run, replaced atomically: concurrent jobs need no lock, which a network home may lack.
"""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path

import msgspec
import platformdirs

from envprof.originals import os
from envprof.store import files

MAX_RUNS = 200
_MAX_ENTRY_BYTES = 64 * 1024


class Entry(msgspec.Struct, frozen=True):
    run_path: Path
    run_id: str
    script: str
    started_us: int


def folder() -> Path:
    return platformdirs.user_state_path("envprof", appauthor=False) / "runs"


def add(run_path: Path, run_id: str, script: str, started_us: int, index: Path | None = None) -> None:
    """Records a run, replacing an earlier attempt at the same path. May raise OSError."""
    path = os.fsencode(os.path.abspath(run_path))
    index = index or folder()
    files.make_folder(index, parents=True)
    # Bytes, because a file name need not be valid UTF-8.
    record = (path, os.fsencode(run_id), os.fsencode(script), started_us)
    files.write_atomically(
        index / f"{hashlib.sha256(path).hexdigest()[:32]}.run", msgspec.msgpack.encode(record)
    )
    _prune(index)


def recent() -> list[Entry]:
    """Newest first. A damaged entry is skipped."""
    entries = []
    for file in folder().glob("*.run"):
        with contextlib.suppress(OSError, msgspec.DecodeError), file.open("rb") as stream:
            path, run_id, script, started_us = msgspec.msgpack.decode(
                stream.read(_MAX_ENTRY_BYTES), type=tuple[bytes, bytes, bytes, int]
            )
            entries.append(
                Entry(Path(os.fsdecode(path)), os.fsdecode(run_id), os.fsdecode(script), started_us)
            )
    return sorted(entries, key=lambda entry: entry.started_us, reverse=True)


def _prune(index: Path) -> None:
    entries = [index / name for name in os.listdir(index) if name.endswith((".run", ".tmp"))]
    if len(entries) <= MAX_RUNS:
        return
    by_age = []
    for file in entries:
        # Another job may be pruning too.
        with contextlib.suppress(FileNotFoundError):
            by_age.append((os.stat(file).st_mtime_ns, file))
    for _, file in sorted(by_age)[:-MAX_RUNS]:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(file)
