"""Reads a run folder, or the parts of one from several disks."""

from __future__ import annotations

import codecs
import contextlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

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
from envprof.summary.run import FORMAT_VERSION, Process, Summary
from envprof.summary.work import Efficiency, OperatorEfficiency
from envprof.tracefile.source import Progress

# A file that begins so needs no pass of its own to find the version.
_OWN_OPENING = b'{\n "format_version": %d,' % FORMAT_VERSION


class _Version(msgspec.Struct):
    format_version: int


class _EfficiencyWithoutOperators(Efficiency, kw_only=True):
    operators: list[OperatorEfficiency] = msgspec.field(default=[], name="unread")


class _ProcessWithoutDisplays(Process, kw_only=True):
    """The displays are most of a summary's text. Under a name that no file has, they are not decoded."""

    charts: None = msgspec.field(default=None, name="unread")
    efficiency: _EfficiencyWithoutOperators | None = None


class _SummaryWithoutDisplays(Summary, kw_only=True):
    processes: list[_ProcessWithoutDisplays]  # type: ignore[assignment]


def read_summary(path: Path, *, displays: bool = True) -> Summary:
    """The displays are the charts and each operator's efficiency."""
    try:
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        if not data.startswith(_OWN_OPENING):
            check_version(msgspec.json.decode(data, type=_Version).format_version, path)
        if displays:
            return msgspec.json.decode(data, type=Summary)
        read = msgspec.json.decode(data, type=_SummaryWithoutDisplays)
        return Summary(**{**asdict(read), "processes": list(map(_as_process, read.processes))})
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a summary of envprof's: {error}") from None


def _as_process(read: _ProcessWithoutDisplays) -> Process:
    return Process(
        **{**asdict(read), "efficiency": read.efficiency and Efficiency(**asdict(read.efficiency))}
    )


class _Part(NamedTuple):
    """One process's own summary."""

    folder: ProcessFolder
    summary: Summary
    read_whole: Callable[[], Summary | None] | None  # None if it has its displays


class RunReader:
    """Reads a run, which may still be going on. It writes nothing, except through `keep`."""

    def __init__(self, run: RunFolder, progress: Progress | None = None, keep: Keep | None = None) -> None:
        self.run, self._progress, self._keep = run, progress, keep
        # By process, the numbering and index of the last step given. Compaction moves a step in its file.
        self._cursors: dict[str, tuple[int, int]] = {}

    def summary(self, *, traces: bool = True) -> Summary:
        """Without `traces`, a process that saved no summary gets only an outline."""
        return _merged(self.parts(merge.MAX_WITH_TABLES, traces=traces))

    def new_steps(self) -> dict[str, Rows]:
        """By process, the rows of the steps that have ended since the last call."""
        found = {}
        for folder in self.run.processes():
            if len(new := steps.read_after(folder.steps, *self._cursors.get(folder.name, (0, -1)))):
                found[folder.name] = new
                self._cursors[folder.name] = max(new[["numbering", "last_index"]].tolist())
        return found

    def parts(self, most_with_displays: int, *, traces: bool = True) -> list[_Part]:
        """A large run's displays would fill the memory, so they are left out after the first processes."""
        parts: list[_Part] = []
        for folder in self.run.processes():
            displays, read = len(parts) < most_with_displays, partial(self._read, folder, traces)
            if (summary := read(displays=displays)) and summary.processes:
                parts.append(_Part(folder, summary, None if displays else read))
                if not displays:
                    merge.drop_displays(summary.processes[0])
        if not parts:
            raise InputError(f"{self.run.path} holds no recorded process")
        return parts

    def _read(self, folder: ProcessFolder, traces: bool, *, displays: bool = True) -> Summary | None:
        """What the process saved at its exit, or else what its files tell."""
        notes = []
        if os.path.exists(folder.summary):
            with contextlib.suppress(InputError):
                if (saved := read_summary(folder.summary, displays=displays)).processes:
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
    parts: dict[tuple[object, ...], _Part] = {}
    taken: dict[tuple[object, ...], RunFolder] = {}
    names: set[str | None] = set()
    for reader in readers:
        run, found = reader.run, reader.parts(merge.MAX_WITH_TABLES - len(parts))
        logs = filter(None, (damage.read_log(part.folder) for part in found))
        its_names = {name for log in logs for name in (log.start.run_id, log.placement.launch) if name}
        if names and names.isdisjoint(its_names):
            raise InputError(f"{run.path} and {readers[0].run.path} are different runs; report one at a time")
        names |= its_names
        for part in found:
            process = part.summary.processes[0]
            if parts.setdefault((process.host, process.pid, process.started_us), part) is not part:
                continue  # a copy
            other = taken.setdefault((process.attempt, process.rank, process.world_size), run)
            if other != run and (process.world_size or 0) > 1:
                raise InputError(
                    f"{other.path} and {run.path} both have a rank {process.rank}, so they are of different "
                    "launches; report one at a time"
                )
            _prefix_paths(process, storable(str(run.path)))
    return _merged(list(parts.values()))


def _merged(parts: list[_Part]) -> Summary:
    """The displays are read again for the processes that keep their tables."""
    readers = {id(part.summary.processes[0]): part.read_whole for part in parts}
    summary = merge.merged([part.summary for part in parts])
    for process in merge.with_tables(summary):
        if (read := readers[id(process)]) and (whole := read()):
            process.charts, process.efficiency = whole.processes[0].charts, whole.processes[0].efficiency
    return summary


def _prefix_paths(process: Process, folder: str) -> None:
    process.path = f"{folder}/{process.path}"
    for window in process.windows:
        window.trace = window.trace and f"{folder}/{window.trace}"
        window.files = [f"{folder}/{file}" for file in window.files]
