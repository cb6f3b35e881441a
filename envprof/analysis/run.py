"""A run folder, or the parts of one from several disks -> its summary."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from envprof.analysis import damage, merge
from envprof.analysis.process import outline_process, summarise_process
from envprof.messages import InputError
from envprof.store.folder import ProcessFolder, RunFolder, check_version
from envprof.summary.run import Process, Summary
from envprof.tracefile.source import Progress


class _Version(msgspec.Struct):
    format_version: int


def read_summary(path: Path) -> Summary:
    try:
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        check_version(msgspec.json.decode(data, type=_Version).format_version, path)
        return msgspec.json.decode(data, type=Summary)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a summary of envprof's: {error}") from None


def summarise_run(run: RunFolder, progress: Progress | None = None, *, traces: bool = True) -> Summary:
    """Without `traces`, a process that saved no summary gets only an outline."""
    return merge.merged(list(_parts(run, progress, traces).values()))


def summarise_runs(runs: Sequence[RunFolder], progress: Progress | None = None) -> Summary:
    """One run's folders from nodes that share no disk. Paths then begin with the folder that they are in."""
    parts: dict[tuple[object, ...], Summary] = {}
    seated: dict[tuple[object, ...], RunFolder] = {}
    names: set[str | None] = set()
    for run in runs:
        found = _parts(run, progress, traces=True)
        logs = filter(None, map(damage.read_log, found))
        its_names = {name for log in logs for name in (log.start.run_id, log.placement.launch) if name}
        if names and names.isdisjoint(its_names):
            raise InputError(f"{run.path} and {runs[0].path} are different runs; report one at a time")
        names |= its_names
        for part in found.values():
            process = part.processes[0]
            if parts.setdefault((process.host, process.pid, process.started_us), part) is not part:
                continue  # a copy
            other = seated.setdefault((process.attempt, process.rank, process.world_size), run)
            if other != run and (process.world_size or 0) > 1:
                raise InputError(
                    f"{other.path} and {run.path} both have a rank {process.rank}, so they are of different "
                    "launches; report one at a time"
                )
            _prefix_paths(process, str(run.path).encode(errors="replace").decode())
    return merge.merged(list(parts.values()))


def _prefix_paths(process: Process, folder: str) -> None:
    process.path = f"{folder}/{process.path}"
    for window in process.windows:
        window.trace = window.trace and f"{folder}/{window.trace}"
        window.files = [f"{folder}/{file}" for file in window.files]


def _parts(run: RunFolder, progress: Progress | None, traces: bool) -> dict[ProcessFolder, Summary]:
    found = {folder: _process_summary(folder, progress, traces) for folder in run.processes()}
    if parts := {folder: part for folder, part in found.items() if part and part.processes}:
        return parts
    raise InputError(f"{run.path} holds no recorded process")


def _process_summary(folder: ProcessFolder, progress: Progress | None, traces: bool) -> Summary | None:
    """What the process saved at its exit, or else what its files tell."""
    notes = []
    if os.path.exists(folder.summary):
        with contextlib.suppress(InputError):
            if (saved := read_summary(folder.summary)).processes:
                return saved
        notes.append(damage.note(folder, folder.summary, "it was made again from the process's other files"))
    if (log := damage.read_log(folder)) is None:
        return None
    try:
        summary = summarise_process(folder, log, progress) if traces else outline_process(folder, log)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    summary.processes[0].messages += notes
    return summary
