"""Reads a run folder, or the parts of one from several disks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from envprof.analysis import damage
from envprof.analysis.option_tables import Keep
from envprof.messages import InputError, storable
from envprof.reader import merge
from envprof.reader.process import outline_process, summarise_process
from envprof.store import steps
from envprof.store.folder import ProcessFolder, RunFolder, check_version
from envprof.store.steps import Rows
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


class RunReader:
    """Reads a run, which may still be going on. It writes nothing, except through `keep`."""

    def __init__(self, run: RunFolder, progress: Progress | None = None, keep: Keep | None = None) -> None:
        self.run, self._progress, self._keep = run, progress, keep
        # By process, the numbering and index of the last step given. Compaction moves a step in its file.
        self._cursors: dict[str, tuple[int, int]] = {}

    def summary(self, *, traces: bool = True) -> Summary:
        """Without `traces`, a process that saved no summary gets only an outline."""
        return merge.merged(list(self.parts(traces=traces).values()))

    def new_steps(self) -> dict[str, Rows]:
        """By process, the rows of the steps that have ended since the last call."""
        found = {}
        for folder in self.run.processes():
            if len(new := steps.read_after(folder.steps, *self._cursors.get(folder.name, (0, -1)))):
                found[folder.name] = new
                self._cursors[folder.name] = max(new[["numbering", "last_index"]].tolist())
        return found

    def parts(self, *, traces: bool = True) -> dict[ProcessFolder, Summary]:
        """Each process's own summary."""
        found = {folder: self._part(folder, traces) for folder in self.run.processes()}
        if parts := {folder: part for folder, part in found.items() if part and part.processes}:
            return parts
        raise InputError(f"{self.run.path} holds no recorded process")

    def _part(self, folder: ProcessFolder, traces: bool) -> Summary | None:
        """What the process saved at its exit, or else what its files tell."""
        notes = []
        if os.path.exists(folder.summary):
            with contextlib.suppress(InputError):
                if (saved := read_summary(folder.summary)).processes:
                    return saved
            notes.append(
                damage.note(folder, folder.summary, "it was made again from the process's other files")
            )
        if (log := damage.read_log(folder)) is None:
            return None
        try:
            summary = (
                summarise_process(folder, log, self._progress, self._keep)
                if traces
                else outline_process(folder, log)
            )
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        summary.processes[0].messages += notes
        return summary


def summarise_runs(readers: Sequence[RunReader]) -> Summary:
    """One run's folders from nodes that share no disk. Paths then begin with the folder that they are in."""
    parts: dict[tuple[object, ...], Summary] = {}
    taken: dict[tuple[object, ...], RunFolder] = {}
    names: set[str | None] = set()
    for reader in readers:
        run, found = reader.run, reader.parts()
        logs = filter(None, map(damage.read_log, found))
        its_names = {name for log in logs for name in (log.start.run_id, log.placement.launch) if name}
        if names and names.isdisjoint(its_names):
            raise InputError(f"{run.path} and {readers[0].run.path} are different runs; report one at a time")
        names |= its_names
        for part in found.values():
            process = part.processes[0]
            if parts.setdefault((process.host, process.pid, process.started_us), part) is not part:
                continue  # a copy
            other = taken.setdefault((process.attempt, process.rank, process.world_size), run)
            if other != run and (process.world_size or 0) > 1:
                raise InputError(
                    f"{other.path} and {run.path} both have a rank {process.rank}, so they are of different "
                    "launches; report one at a time"
                )
            _prefix_paths(process, storable(str(run.path)))
    return merge.merged(list(parts.values()))


def _prefix_paths(process: Process, folder: str) -> None:
    process.path = f"{folder}/{process.path}"
    for window in process.windows:
        window.trace = window.trace and f"{folder}/{window.trace}"
        window.files = [f"{folder}/{file}" for file in window.files]
