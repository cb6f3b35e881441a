"""An output folder behind an fsspec URL.

Nodes that share only this storage find each other here when they end, as `rendezvous` does on a disk:

    <run>/launches/<attempt>.json         whose attempt it is
    <run>/launches/<attempt>/seats/<rank>
    <run>/launches/<attempt>/ended/<disk>.<number of ranks>
"""

from __future__ import annotations

import contextlib
import errno
import os
import time
from pathlib import Path, PurePosixPath

import msgspec

from envprof import urls
from envprof.messages import storable
from envprof.store import records, rendezvous
from envprof.store.folder import LATEST, ProcessFolder, RunFolder
from envprof.summary import encode
from envprof.summary.run import Summary

_MAX_ERROR_CHARS = 200
_MAX_TRIES = 100


class Sender(msgspec.Struct, kw_only=True):
    """The uploading process. Its run and attempt are from its own disk, which may lack earlier launches."""

    run_id: str
    attempt: int
    key: str
    started_s: float
    disk: str
    series: str | None = None
    slot: str | None = None
    size: int | None = None
    unique: bool = False


class Place(msgspec.Struct, frozen=True):
    run_id: str
    attempt: int

    @property
    def folder(self) -> str:
        return f"{self.run_id}/launches/{self.attempt}"


class _Launch(msgspec.Struct):
    key: str
    attempt: int  # on its own disks
    first_ended_s: float


class Storage:
    def __init__(self, url: str) -> None:
        import fsspec

        self._url = url
        self._fs, root = fsspec.core.url_to_fs(url)
        # This is not passed as an argument, because some drivers would hand it to their client library.
        self._fs.dircache.use_listings_cache = False
        self._root = root.rstrip("/")

    def shown(self, relative: str) -> str:
        return f"{urls.public(self._url).rstrip('/')}/{relative}"

    def find_place(self, sender: Sender) -> Place:
        series = sender.series
        for _ in range(_MAX_TRIES):
            runs = rendezvous.runs_in_series(self._names(""), series) if series else [sender.run_id]
            taken = [Place(run, attempt) for run in runs for attempt in self._attempts(run)]
            if (place := self._open_place(taken, sender)) is None:
                place = _next_place(runs, taken, sender)
                launch = msgspec.json.encode(_Launch(sender.key, sender.attempt, time.time()))
                if not self._create(f"{place.folder}.json", launch):
                    continue
            if sender.slot is None or self._create(f"{place.folder}/seats/{sender.slot}", b""):
                return place
        raise OSError(errno.EBUSY, "no place in a run could be had")

    def put_process(self, folder: ProcessFolder, place: Place, sender: Sender) -> None:
        changed = _relabelled(folder, place.run_id, place.attempt - sender.attempt)
        # The log goes last, because readers take a folder with a log for a whole process.
        for file in sorted(folder.files(), key=lambda file: file == folder.log):
            relative = f"{place.run_id}/{file.relative_to(folder.run.path).as_posix()}"
            if file in changed:
                self._put(relative, changed[file])
            else:
                self._fs.put_file(str(file), self._prepared(relative))
        folder.uploaded.touch()

    def put_reports(self, run: RunFolder, place: Place) -> None:
        for file in (run.summary, run.report("txt"), run.report("html")):
            self._put(f"{place.run_id}/{file.name}", file.read_bytes())

    def mark_latest(self, place: Place) -> None:
        """Object stores have no links, and limit how often one object may be written."""
        if self.first(place, LATEST):
            self._put(LATEST, place.run_id.encode() + b"\n")

    def all_ended(self, place: Place, sender: Sender, ranks: int) -> bool:
        if sender.size is None or ranks >= sender.size:
            return True
        self._put(f"{place.folder}/ended/{sender.disk}.{ranks}", b"")
        by_disk: dict[str, int] = {}
        for disk, _, count in (name.partition(".") for name in self._names(f"{place.folder}/ended")):
            if count.isdecimal():
                by_disk[disk] = max(by_disk.get(disk, 0), int(count))
        return sum(by_disk.values()) >= sender.size

    def first(self, place: Place, task: str) -> bool:
        return self._create(f"{place.folder}/{task}", b"")

    def run_here(self) -> str | None:
        """The run that the URL names, as a path below it: itself, or its newest."""
        if self._names("processes"):
            return ""
        with contextlib.suppress(FileNotFoundError):
            name = self._fs.cat_file(self._path(LATEST)).decode(errors="replace").strip()
            return name if name and "/" not in name and name != ".." else None
        return None

    def fetch(self, run_id: str, into: Path, *, traces: bool) -> RunFolder:
        """Downloads what a summary needs. For a process that saved its own summary, that file is enough."""
        top = self._path(run_id).rstrip("/")
        found = {PurePosixPath(path[len(top) :].lstrip("/")) for path in self._fs.find(top)}
        wanted = sorted(path for path in found if ".." not in path.parts and _needed(path, found, traces))
        for start in range(0, len(wanted), 256):
            batch = wanted[start : start + 256]
            paths = [f"{top}/{path}" for path in batch]
            # Read by ranges, because `cat` would take a bracket in a name for a pattern.
            contents = self._fs.cat_ranges(paths, [None] * len(paths), [None] * len(paths))
            for path, content in zip(batch, contents, strict=True):
                if isinstance(content, BaseException):
                    raise content
                (into / path).parent.mkdir(parents=True, exist_ok=True)
                (into / path).write_bytes(content)
                os.utime(into / path, (0, 0))  # a fresh log would pass for a running process's
        return RunFolder(into)

    def _attempts(self, run_id: str) -> list[int]:
        stems = (name[:-5] for name in self._names(f"{run_id}/launches") if name.endswith(".json"))
        return sorted((int(stem) for stem in stems if stem.isdecimal()), reverse=True)

    def _open_place(self, newest_first: list[Place], sender: Sender) -> Place | None:
        """The newest place with the sender's key, if the sender can still join it."""
        for place in newest_first:
            launch = msgspec.json.decode(self._fs.cat_file(self._path(f"{place.folder}.json")), type=_Launch)
            if launch.key != sender.key:
                continue
            if not sender.unique and launch.first_ended_s < sender.started_s:
                return None
            slot = self._path(f"{place.folder}/seats/{sender.slot}")
            return place if sender.slot is None or not self._fs.exists(slot) else None
        return None

    def _path(self, relative: str) -> str:
        return f"{self._root}/{relative}"

    def _names(self, relative: str) -> list[str]:
        self._fs.invalidate_cache()
        try:
            listed = self._fs.ls(self._path(relative).rstrip("/"), detail=False)
        except FileNotFoundError:
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in listed]

    def _prepared(self, relative: str) -> str:
        path = self._path(relative)
        # The asynchronous drivers are the object stores, where this would make a bucket.
        if not self._fs.async_impl:
            self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        return path

    def _put(self, relative: str, data: bytes) -> None:
        self._fs.pipe_file(self._prepared(relative), data)

    def _create(self, relative: str, data: bytes) -> bool:
        """False if it exists. That is atomic where the driver and the store have conditional writes."""
        path = self._prepared(relative)
        if self._fs.exists(path):
            return False
        try:
            self._fs.pipe_file(path, data, mode="create")
        except Exception:
            self._fs.invalidate_cache()
            if self._fs.exists(path):
                return False
            self._fs.pipe_file(path, data)
        return True


def described(error: Exception, url: str) -> str:
    text = " ".join(urls.scrubbed(f"{type(error).__name__}: {error}", url).split())
    return storable(text[:_MAX_ERROR_CHARS])


def _next_place(runs: list[str], taken: list[Place], sender: Sender) -> Place:
    if not sender.series:
        return Place(sender.run_id, max(taken[0].attempt + 1 if taken else 0, sender.attempt))
    if runs and all(place.attempt < sender.attempt for place in taken if place.run_id == runs[0]):
        return Place(runs[0], sender.attempt)  # a restart
    return Place(rendezvous.next_in_series(runs, sender.series), sender.attempt)


def _relabelled(folder: ProcessFolder, run_id: str, later_by: int) -> dict[Path, bytes]:
    """Rewrites the files that name the run or the attempt, if those names differ from the disk's."""
    log = folder.read_log()
    if log is None or (log.start.run_id, later_by) == (run_id, 0):
        return {}
    attempt = max(log.placement.attempt + later_by, 0)
    placement: records.Record = msgspec.structs.replace(log.placement, run_id=run_id, attempt=attempt)
    changed = {folder.log: folder.log.read_bytes() + msgspec.json.encode(placement) + b"\n"}
    with contextlib.suppress(FileNotFoundError):
        summary = msgspec.json.decode(folder.summary.read_bytes(), type=Summary)
        summary.run_id, summary.processes[0].attempt = run_id, attempt
        changed[folder.summary] = encode(summary)
    return changed


def _needed(path: PurePosixPath, found: set[PurePosixPath], traces: bool) -> bool:
    match path.parts:
        case ("processes", _, "summary.json" | "log.jsonl"):
            return True
        case ("processes", name, *rest) if rest:
            process = name
        case ("traces", _, file) if traces:
            process = file.removesuffix(".pt.trace.json.gz")
        case _:
            return False
    return PurePosixPath("processes", process, "summary.json") not in found
