"""Reads a run folder, or the parts of one from several disks."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import asdict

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


class _ProcessWithoutCharts(Process, kw_only=True):
    """Charts are half of a summary's text. Under a name that no file has, they are not decoded."""

    charts: None = msgspec.field(default=None, name="unread")


class _SummaryWithoutCharts(Summary, kw_only=True):
    processes: list[_ProcessWithoutCharts]  # type: ignore[assignment]


def read_summary(path: Path, *, charts: bool = True) -> Summary:
    try:
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        check_version(msgspec.json.decode(data, type=_Version).format_version, path)
        if charts:
            return msgspec.json.decode(data, type=Summary)
        read = msgspec.json.decode(data, type=_SummaryWithoutCharts)
        return Summary(**{**asdict(read), "processes": [Process(**asdict(each)) for each in read.processes]})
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
        # A large run's charts would fill the memory. They are left out, and the notable ones are read again.
        parts = self.parts(traces=traces, most_with_displays=merge.MAX_WITH_TABLES)
        without = list(parts.items())[merge.MAX_WITH_TABLES :]
        folders = {id(part.processes[0]): folder for folder, part in without}

        def restore_displays(process: Process) -> None:
            if (folder := folders.get(id(process))) and (part := self._part(folder, traces)):
                process.charts, process.efficiency = part.processes[0].charts, part.processes[0].efficiency

        return merge.merged(list(parts.values()), restore_displays)

    def new_steps(self) -> dict[str, Rows]:
        """By process, the rows of the steps that have ended since the last call."""
        found = {}
        for folder in self.run.processes():
            if len(new := steps.read_after(folder.steps, *self._cursors.get(folder.name, (0, -1)))):
                found[folder.name] = new
                self._cursors[folder.name] = max(new[["numbering", "last_index"]].tolist())
        return found

    def parts(
        self, *, traces: bool = True, most_with_displays: float = math.inf
    ) -> dict[ProcessFolder, Summary]:
        """Each process's own summary."""
        parts: dict[ProcessFolder, Summary] = {}
        for folder in self.run.processes():
            displays = len(parts) < most_with_displays
            if (part := self._part(folder, traces, charts=displays)) and part.processes:
                parts[folder] = part
                if not displays:
                    merge.drop_displays(part.processes[0])
        if not parts:
            raise InputError(f"{self.run.path} holds no recorded process")
        return parts

    def _part(self, folder: ProcessFolder, traces: bool, *, charts: bool = True) -> Summary | None:
        """What the process saved at its exit, or else what its files tell."""
        notes = []
        if os.path.exists(folder.summary):
            with contextlib.suppress(InputError):
                if (saved := read_summary(folder.summary, charts=charts)).processes:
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
