"""The present state of a run, read again and again at a cost that does not grow with the run's age."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field

import numpy as np

from envprof.analysis.recent import Lag, lags
from envprof.analysis.steps import StepTable, as_calls, without_idle
from envprof.reader.process import status
from envprof.store import activity, steps
from envprof.store.folder import Log, ProcessFolder, RunFolder
from envprof.store.steps import Rows
from envprof.summary.run import Status

RECENT_STEPS = 64
_WINDOW_RECORD = b'{"record":"window"'
_ENDINGS_WORST_FIRST: tuple[Status, ...] = ("failed", "terminated", "unfinished", "finished")


@dataclass
class ProcessState:
    folder: ProcessFolder
    log: Log  # without its windows, of which a long run can have thousands
    status: Status = "running"
    recent: Rows = field(default_factory=lambda: np.empty(0, steps.ROW))
    stepped_s: float | None = None  # since the epoch: when its newest step was saved

    @property
    def rank(self) -> int | None:
        return self.log.placement.rank

    @property
    def steps(self) -> int:
        return int(self.recent["last_index"][-1]) + 1 if len(self.recent) else 0

    def table(self, rows: Rows | None = None) -> StepTable:
        """Of its recent steps, or of other `rows` of its own. They are read as the report reads them."""
        rows = self.recent if rows is None else rows
        serves = (rows["call_ns"] > 0).any() and (self.folder.path / f"{activity.SERVING}.json").exists()
        return StepTable.of(as_calls(rows) if serves else without_idle(rows))


@dataclass
class RunState:
    processes: list[ProcessState]  # of the latest attempt; at least one
    ranks: list[ProcessState]  # one process for each rank, in order; just one in a job without ranks

    @property
    def lead(self) -> ProcessState:
        """The process that stands for the run."""
        return max(self.ranks, key=lambda process: (process.steps > 0, process.status == "running"))

    @property
    def status(self) -> Status:
        found = {process.status for process in self.processes}
        return "running" if "running" in found else next(s for s in _ENDINGS_WORST_FIRST if s in found)

    @property
    def missing_ranks(self) -> list[int]:
        size = max(process.log.placement.world_size or 0 for process in self.ranks)
        return sorted(set(range(size)) - {process.rank or 0 for process in self.ranks})

    @property
    def stepped_s(self) -> float | None:
        """When the rank that has waited longest saved its newest step."""
        running = [process for process in self.ranks if process.status == "running"]
        return min(filter(None, (process.stepped_s for process in running or self.ranks)), default=None)

    def slowest(self) -> list[tuple[ProcessState, Lag]]:
        """The ranks that have steps, with the one that lags most first."""
        stepping = [process for process in self.ranks if process.steps]
        found = zip(stepping, lags([process.recent for process in stepping]), strict=True)
        return sorted(found, key=lambda pair: -pair[1].excess_us)


class Follower:
    """Reads what is new of each log, and the end of each step file that has changed. It writes nothing."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self._processes: dict[str, _FollowedProcess] = {}

    def refresh(self) -> RunState | None:
        """None while the run has no process."""
        try:
            names = os.listdir(self.run.path / "processes")
        except FileNotFoundError:
            return None
        known = self._processes
        self._processes = {
            name: known.get(name) or _FollowedProcess(self.run.process(name)) for name in names
        }
        states = [state for process in self._processes.values() if (state := process.refresh())]
        if not states:
            return None
        attempt = max(state.log.placement.attempt for state in states)
        states = [state for state in states if state.log.placement.attempt == attempt]
        by_rank = {state.rank or 0: state for state in sorted(states, key=_claim_to_its_rank)}
        return RunState(states, [by_rank[rank] for rank in sorted(by_rank)])


def _claim_to_its_rank(state: ProcessState) -> tuple[bool, int]:
    """A rank's helpers bear its number too, but take fewer steps. Without ranks, one at work comes first."""
    return state.steps > 0 and (state.rank is not None or state.status == "running"), state.steps


class _FollowedProcess:
    def __init__(self, folder: ProcessFolder) -> None:
        self._folder, self._log_path = folder, folder.log
        self._state: ProcessState | None = None
        self._log_bytes = 0
        self._steps_version: tuple[int, int] | None = None

    def refresh(self) -> ProcessState | None:
        if self._state is None or self._state.log.end is None:
            # A file may not be there yet, or its process may have moved to another run.
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                self._read_log()
                if (state := self._state) and (found := status(self._folder, state.log)) != state.status:
                    self._read_log()  # it may have ended properly a moment ago
                    state.status = state.log.end.status if state.log.end else found
            if self._state:
                with contextlib.suppress(FileNotFoundError):
                    self._read_steps(self._state)
        return self._state

    def _read_log(self) -> None:
        if os.stat(self._log_path).st_size <= self._log_bytes:
            return
        with open(self._log_path, "rb") as file:
            file.seek(self._log_bytes)
            data = file.read()
        *lines, unfinished = data.split(b"\n")
        wanted = b"\n".join([line for line in lines if not line.startswith(_WINDOW_RECORD)])
        log = self._folder.extend_log(self._state.log if self._state else None, wanted)
        self._log_bytes += len(data) - len(unfinished)
        if log and self._state is None:
            self._state = ProcessState(self._folder, log)

    def _read_steps(self, state: ProcessState) -> None:
        found = os.stat(self._folder.steps)
        if (version := (found.st_size, found.st_mtime_ns)) != self._steps_version:
            self._steps_version = version
            if len(rows := steps.read_last(self._folder.steps, RECENT_STEPS)):
                state.recent = rows.compress(rows["numbering"] == rows["numbering"][-1])
                state.stepped_s = found.st_mtime
