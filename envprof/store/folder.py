"""Where things lie in a run folder, and how they are read and written."""

from __future__ import annotations

import contextlib
import errno
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from envprof.messages import InputError, storable
from envprof.originals import os
from envprof.store import files, records
from envprof.summary.run import FORMAT_VERSION

LATEST = "latest"

_T = TypeVar("_T")
_decode_record = msgspec.json.Decoder(records.Record).decode


@dataclass
class Log:
    start: records.Start
    placement: records.Placement = field(default_factory=records.Placement)
    numbering: records.Numbering | None = None
    notes: list[records.Note] = field(default_factory=list)
    windows: list[records.WindowSaved] = field(default_factory=list)
    end: records.End | None = None
    is_damaged: bool = False


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def continued(self) -> Path:
        """A file that names the run which this run's children joined, as ranks of a job on several nodes."""
        return self.path / "continued-in.txt"

    def report(self, suffix: str) -> Path:
        return self.path / f"report.{suffix}"

    def exists(self) -> bool:
        return os.path.isdir(self.path / "processes")

    def processes(self) -> list[ProcessFolder]:
        logs = sorted(self.path.glob("processes/*/log.jsonl"))
        return [ProcessFolder(self, log.parent.name) for log in logs]

    def process(self, name: str) -> ProcessFolder:
        return ProcessFolder(self, name)

    def add_process(self, name: str) -> ProcessFolder:
        """Makes a folder that no other process has, even one with the same name."""
        files.make_folder(self.path / "processes", parents=True)
        for number in itertools.count(1):
            folder = ProcessFolder(self, name if number == 1 else f"{name}.{number}")
            if files.make_folder(folder.path):
                break
        self._mark_latest()
        return folder

    def _mark_latest(self) -> None:
        link = self.path.parent / LATEST
        with contextlib.suppress(OSError):
            # A thousand ranks can read a link at once, but would queue to replace it.
            if os.readlink(link) == self.path.name:
                return
        with contextlib.suppress(OSError):  # some file systems have no links
            files.link_atomically(link, self.path.name)


@dataclass(frozen=True)
class ProcessFolder:
    run: RunFolder
    name: str

    @property
    def relative_path(self) -> str:
        return f"processes/{self.name}"

    @property
    def path(self) -> Path:
        return self.run.path / self.relative_path

    @property
    def log(self) -> Path:
        return self.path / "log.jsonl"

    @functools.cached_property  # it is appended to each second
    def steps(self) -> Path:
        return self.path / "steps.bin"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def uploaded(self) -> Path:
        return self.path / ".uploaded"

    def files(self) -> list[Path]:
        """The files in the process's folder, and its own traces from the folders that all ranks share."""
        own = [path for path in self.path.rglob("*") if path.is_file() and not path.name.startswith(".")]
        return own + [trace for trace in self._traces() if trace.is_file()]

    def _traces(self) -> list[Path]:
        log = self.read_log()
        return [self.run.path / each.trace for each in (log.windows if log else ()) if each.trace]

    def move_to(self, run: RunFolder) -> ProcessFolder:
        """Moves the process to a run in the same output folder. The last to leave removes the old run."""
        traces, moved = self._traces(), run.add_process(self.name)
        if moved.name != self.name:  # its log names its traces
            os.rmdir(moved.path)
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(run.process(self.name).path))
        for trace in traces:
            target = run.path / trace.relative_to(self.run.path)
            files.make_folder(target.parent, parents=True)
            os.rename(trace, target)
        os.rename(self.path, moved.path)
        windows = [trace.parent for trace in traces]
        for folder in (*windows, self.run.path / "traces", self.path.parent, self.run.path):
            files.remove_if_empty(folder)
        return moved

    def append(self, record: records.Record) -> None:
        files.append(self.log, _encode(record) + b"\n")

    def beat(self) -> None:
        """Touches the log, which shows readers on other hosts that the process is alive."""
        os.utime(self.log)

    def write_trace(self, window: str, data: bytes) -> str:
        """Returns the trace's path inside the run folder."""
        return self._write_below(f"traces/{window}/{self.name}.pt.trace.json.gz", data)

    def write_window_file(self, window: str, name: str, data: bytes) -> str:
        """Returns the file's path inside the run folder."""
        return self._write_below(f"{self.relative_path}/{window}/{name}", data)

    def _write_below(self, relative_path: str, data: bytes) -> str:
        # One level at a time, so that a run folder that was deleted stays deleted.
        for folder in reversed(Path(relative_path).parents[:-1]):
            files.make_folder(self.run.path / folder)
        files.write_atomically(self.run.path / relative_path, data)
        return relative_path

    def write_snapshot(self, name: str, value: object) -> None:
        """Replaces a file of running totals with newer ones."""
        files.write_atomically(self.path / f"{name}.json", _encode(value))

    def read_snapshot(self, name: str, kind: type[_T]) -> _T | None:
        path = self.path / f"{name}.json"
        try:
            return msgspec.json.decode(path.read_bytes(), type=kind)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{path} is damaged: {error}") from None

    def read_log(self, if_no_start: records.Start | None = None) -> Log | None:
        """None if there is no start record and none is given. A torn or unknown line is skipped."""
        return self.extend_log(Log(if_no_start) if if_no_start else None, files.read(self.log))

    def extend_log(self, log: Log | None, lines: bytes) -> Log | None:
        """Adds these records to what has been read of the log before."""
        for line in lines.splitlines():
            try:
                record = _decode_record(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                if log and not isinstance(error, msgspec.ValidationError):  # that is a later version's record
                    log.is_damaged = True
                continue
            if isinstance(record, records.Start):
                check_version(record.format_version, self.run.path)
                log = Log(record)
            elif log is not None:
                _add(log, record)
        return log


def newest_run_in(output: Path) -> RunFolder | None:
    """Follows the `latest` link. A copy may have lost the link and the mtimes; then the logs decide."""
    if (linked := RunFolder(output / LATEST)).exists():
        return RunFolder(linked.path.resolve())
    runs = [RunFolder(path.parent) for path in output.glob("*/processes")] if os.path.isdir(output) else []
    return max(runs, key=_started_us, default=None)


def _started_us(run: RunFolder) -> int:
    logs = (folder.read_log() for folder in run.processes()[:1])
    return max((log.start.started_us for log in logs if log), default=0)


def check_version(format_version: int, path: Path) -> None:
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {format_version}, and this envprof reads up to "
            f"{FORMAT_VERSION}: upgrade envprof"
        )


def _add(log: Log, record: records.Record) -> None:
    match record:
        case records.Placement():
            log.placement = record
            log.start.run_id = record.run_id or log.start.run_id
        case records.Numbering():
            log.numbering = record
        case records.Note():
            log.notes.append(record)
        case records.WindowSaved():
            log.windows.append(record)
        case records.End():
            log.end = record


Write = Callable[[ProcessFolder], object]


def _encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_escape_surrogates(msgspec.to_builtins(value)))


def _escape_surrogates(value: object) -> object:
    """File names that are not UTF-8 reach Python with lone surrogates, which JSON cannot hold."""
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return {_escape_surrogates(key): _escape_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape_surrogates(item) for item in value]
    return value
