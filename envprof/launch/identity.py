"""Which run this process belongs to, and how it describes itself there."""

from __future__ import annotations

import contextlib
import platform
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import torch

from envprof.launch import launchers, torch_state
from envprof.options import Options
from envprof.options.runconfig import Entry
from envprof.originals import open, os, time
from envprof.store import files, index, records, rendezvous, system
from envprof.store.folder import ProcessFolder, RunFolder
from envprof.version import __version__

_PYTHON = platform.python_version()


class Lineage(msgspec.Struct, kw_only=True):
    """What a process tells its descendants through PROF_RUN_CONFIG, besides the name of its run."""

    script: str
    family: str
    # Digests of the launchers' variables. A descendant that only inherits them is not a rank.
    marks: list[str]
    attempt: int
    has_attempt: bool
    named: bool
    seeks_group: bool
    reporter: tuple[int, float] | None = None  # as in `Identity`


@dataclass
class Identity:
    run: RunFolder
    parent_run_id: str | None
    started_ns: int  # since the epoch
    placement: records.Placement  # changed in place, so that a copy that waits to be logged is never stale
    family: str  # the key of the process that began the run, and of the children that joined it
    url: str | None = field(default=None, repr=False)
    named: bool = False  # the user gave `run_id`
    seeks_group: bool = False  # no launcher named its peers, but `init_process_group` may yet
    stays: bool = False  # it keeps its run, even if those peers are in another
    with_parent: bool = False  # it is in its parent's run
    parent_reports: bool = False  # the parent should outlive it and write the report
    # The id and creation time of the ancestor that writes the report.
    reporter: tuple[int, float] | None = None
    has_attempt: bool = False
    may_restart: bool = False  # a crash will be followed by another attempt
    grouped: bool = False  # it has been in a process group, so all of its peers have started
    slot: rendezvous.RankSlot | None = None
    _group: tuple[launchers.Launch, int] | None = None
    _next_beat_s: float = 0.0

    def __post_init__(self) -> None:
        """Reads these now, because the job may later patch the calls that the writing thread would need."""
        system.created_s()
        self._platform = {"system": platform.system(), "machine": platform.machine()}
        self._index: Path | None = None
        with contextlib.suppress(RuntimeError):  # there is no home folder
            self._index = index.folder()

    @property
    def run_id(self) -> str:
        return self.run.path.name

    def entry(self) -> Entry:
        """This process's part of PROF_RUN_CONFIG."""
        lineage = Lineage(
            script=script_name(),
            family=self.family,
            marks=launchers.marks(os.environ),
            attempt=self.placement.attempt,
            has_attempt=self.has_attempt,
            named=self.named,
            seeks_group=self.seeks_group,
            reporter=self.reporter if self.parent_reports else (os.getpid(), system.created_s()),
        )
        return {
            "run_id": self.run_id,
            "run_path": str(self.run.path),
            "parent_run_id": self.parent_run_id,
            "lineage": msgspec.to_builtins(lineage),
        }

    def is_orphan(self) -> bool:
        """Whether the process that was to write the report has ended first, as a daemon's parent does."""
        return self.parent_reports and self.reporter is not None and not system.is_alive(*self.reporter)

    def refresh_placement(self) -> records.Placement | None:
        """Returns the placement if `init_process_group` has changed it. It touches no storage."""
        if (found := torch_state.distributed_rank()) is None:
            return None
        rank, world_size = found
        self.grouped = True
        if self.seeks_group and world_size > 1 and (address := torch_state.store_address()):
            self.seeks_group = False
            self._group = launchers.meeting(*address, world_size), rank
        if found == (self.placement.rank, self.placement.world_size):
            return None
        self.placement.rank, self.placement.world_size = found
        return self.placement

    def take_slot(self, claim: rendezvous.Claim, size: int | None, series: str | None) -> None:
        """Joins a round in a run of `series`. Without a series, it joins one in the present run."""
        output = self.run.path.parent
        joined = (
            rendezvous.join_series(output, series, claim) if series else rendezvous.join_run(self.run, claim)
        )
        self._settle(joined, claim, size, series)

    def tend(self, folder: ProcessFolder | None) -> ProcessFolder | None:
        """The writing thread calls this before each flush. Returns the folder, which may have moved."""
        if self.slot and time.monotonic() >= self._next_beat_s:
            self._next_beat_s = time.monotonic() + rendezvous.BEAT_INTERVAL_S
            self.slot.round.beat()
        if self._group is None:
            return folder
        (group, rank), self._group = self._group, None
        self.join_group(group, rank)
        if folder is None:
            return None
        if folder.run != self.run:
            folder = folder.move_to(self.run)
        folder.append(self.placement)
        self._list_run()
        return folder

    def make_folder(self, options: Options) -> ProcessFolder:
        self._take_attempt()
        prefix = "" if self.placement.rank is None else f"rank{self.placement.rank}-"
        folder = self.run.add_process(f"{prefix}{file_safe(system.host_name())}-{os.getpid()}")
        start = records.Start(
            run_id=self.run_id,
            parent_run_id=self.parent_run_id,
            script=script_name(),
            host=system.host_name(),
            pid=os.getpid(),
            created_s=system.created_s(),
            started_us=self.started_ns // 1000,
            device=options.device,
            options=options.resolved(),
            versions={
                "envprof": __version__,
                "python": _PYTHON,
                "torch": str(torch.__version__),
                "cuda": torch.version.cuda,
                "rocm": torch.version.hip,
            },
            hardware=self._platform | _hardware(),
        )
        folder.append(start)
        folder.append(self.placement)
        self._list_run()
        return folder

    def _take_attempt(self) -> None:
        """Only a run that the user named can have had earlier launches."""
        if self.named and not self.has_attempt:
            claim = rendezvous.Claim(self.family, None, self.started_ns)
            self.placement.attempt = rendezvous.join_run(self.run, claim).header.attempt
            self.has_attempt = True

    def join_group(self, group: launchers.Launch, rank: int) -> None:
        key = launchers.digest(group.key, None if self.named else script_name())
        claim = rendezvous.Claim(key, str(rank), self.started_ns, follows=self.family)
        before = self.run
        if self.slot:
            self.slot.round.leave()
        if self.with_parent:
            self._take_attempt()  # so that the parent, which may write later, joins this run
        if self.named or self.stays or (self.with_parent and group.alone):
            self.take_slot(claim, group.world_size, series=None)
        elif joined := rendezvous.join_existing(self.run, claim):
            self._settle(joined, claim, group.world_size, None)
        else:
            self.take_slot(claim, group.world_size, series=series_name(group.label))
        if self.run != before:
            if self.parent_reports:
                with contextlib.suppress(OSError):  # the parent may have recorded nothing
                    files.write(before.continued, os.fsencode(self.run_id + "\n"))
            self.with_parent = self.parent_reports = False

    def _settle(
        self, joined: rendezvous.Round, claim: rendezvous.Claim, size: int | None, series: str | None
    ) -> None:
        self.run, self.has_attempt = joined.run, True
        self.slot = rendezvous.RankSlot(joined, claim, size, series)
        self.placement.attempt, self.placement.launch = joined.header.attempt, claim.key
        self.placement.run_id = self.run_id

    def _list_run(self) -> None:
        """Adds the run to `envprof list`. One rank on each disk is enough."""
        if self._index and (self.slot is None or self.slot.round.created or not self.placement.rank):
            with contextlib.suppress(OSError):  # the home folder may be read-only
                index.add(self.run.path, self.run_id, script_name(), self.started_ns // 1000, self._index)


def script_name() -> str:
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec is not None:
        return str(spec.name).removesuffix(".__main__")
    name = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
    if name == "-m" and "-m" in sys.orig_argv[:-1]:  # its parent packages are still being imported
        return sys.orig_argv[sys.orig_argv.index("-m") + 1]
    return "python" if name in ("", "-", "-c", "-m") else name


def series_name(label: str) -> str:
    script = file_safe(script_name().removesuffix(".py"))
    return f"{script}-{file_safe(label)}" if label else script


def file_safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")[:40] or "unnamed"


def _hardware() -> dict[str, object]:
    cpu = None
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as info:
        cpu = next((line.partition(":")[2].strip() for line in info if line.startswith("model name")), None)
    return {
        "cpu": cpu,
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_bytes": system.memory_bytes()[0],
    }
