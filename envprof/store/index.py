"""The user's recent runs, for `envprof list`.

One small file per run, replaced atomically: concurrent jobs need no lock, which a network home may lack.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec
import platformdirs

from envprof.store.files import write_atomically

MAX_RUNS = 200
_MAX_ENTRY_BYTES = 64 * 1024


class Entry(msgspec.Struct, frozen=True):
    run_path: Path
    run_id: str
    script: str
    started_us: int


def folder() -> Path:
    return platformdirs.user_state_path("envprof", appauthor=False) / "runs"


def add(run_path: Path, run_id: str, script: str, started_us: int) -> None:
    """Records a run, replacing an earlier attempt at the same path. May raise OSError."""
    path = os.fsencode(os.path.abspath(run_path))
    index = folder()
    index.mkdir(parents=True, exist_ok=True)
    # Bytes, because a file name need not be valid UTF-8.
    record = (path, os.fsencode(run_id), os.fsencode(script), started_us)
    write_atomically(index / f"{hashlib.sha256(path).hexdigest()[:32]}.run", msgspec.msgpack.encode(record))
    _prune(index)


def recent() -> list[Entry]:
    """Newest first. A damaged entry costs only itself."""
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
    files = [file for file in index.iterdir() if file.suffix in (".run", ".tmp")]
    if len(files) <= MAX_RUNS:
        return
    by_age = []
    for file in files:
        # Another job may be pruning too.
        with contextlib.suppress(FileNotFoundError):
            by_age.append((file.stat().st_mtime_ns, file))
    for _, file in sorted(by_age)[:-MAX_RUNS]:
        file.unlink(missing_ok=True)
