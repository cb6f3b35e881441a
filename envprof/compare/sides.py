"""Finds the runs of one side at a path, and the process in each that is compared."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from envprof.messages import InputError
from envprof.reader.load import load_summary
from envprof.reader.run import RunReader, read_summary
from envprof.store.folder import RunFolder
from envprof.summary.run import Process, Summary
from envprof.tracefile.source import Progress

_IN_LOCKSTEP = 0.97  # of the slowest rank's step time


@dataclass(frozen=True)
class Runs:
    path: Path
    summaries: list[Summary]

    def at_rank(self, rank: int | None) -> list[Process]:
        """From each run, the process of that rank, or else its slowest."""
        return [
            max(stepping(summary), key=lambda process: (process.rank == rank, process.steps.mean_us or 0))
            for summary in self.summaries
        ]


def load(path: Path, progress: Progress | None) -> Runs:
    summaries = _repeats(path, progress) or [load_summary([path], progress)]
    for summary in summaries:
        if not any(each.steps.count or each.operators or each.devices for each in summary.processes):
            which = f"run {summary.run_id} in {path}" if len(summaries) > 1 else path
            raise InputError(f"{which} holds no steps and no operators, so there is nothing to compare")
    return Runs(path, summaries)


def _repeats(path: Path, progress: Progress | None) -> list[Summary]:
    """The runs and kept summaries directly inside a folder that is not itself a run."""
    if not os.path.isdir(path) or RunFolder(path).exists():
        return []
    found = []
    for entry in sorted({entry.resolve() for entry in path.iterdir()}):  # `latest` is one of the others
        if (run := RunFolder(entry)).exists():
            found.append(RunReader(run, progress).summary())
        elif _is_summary_file(file := run.summary if os.path.isdir(entry) else entry):
            found.append(read_summary(file))
    # A run and a copy of its summary are one piece of evidence.
    return list({tuple(map(identity, each.processes)): each for each in found}.values())


def identity(process: Process) -> tuple[object, ...]:
    """Returns a key that is the same for every copy of a recording."""
    return process.host, process.pid, process.started_us, process.steps.mean_us, process.steps.count


def _is_summary_file(file: Path) -> bool:
    if file.suffix != ".json" or not os.path.isfile(file):
        return False
    with open(file, "rb") as stream:
        opening = stream.read(256)
    return b'"format_version"' in opening or b'"findings"' in opening


def stepping(summary: Summary) -> list[Process]:
    """The last attempt's processes that do the job's work."""
    processes = summary.last_attempt()
    most = max(process.steps.count for process in processes)
    return [process for process in processes if 2 * process.steps.count >= most]


def pace_setter(base: Runs, new: Runs) -> int | None:
    """The rank that holds up the new side.

    Ranks in lockstep all take as long as the slowest, and wait for it in backward or the optimizer. So among
    the slowest it is the one whose other phases grew most.
    """
    by_rank: dict[int | None, list[Process]] = {}
    for summary in new.summaries:
        for process in stepping(summary):
            by_rank.setdefault(process.rank, []).append(process)
    step_us = {rank: _mean_us(processes, own=False) for rank, processes in by_rank.items()}
    least_us = _IN_LOCKSTEP * max(step_us.values())
    return max(
        (rank for rank in by_rank if step_us[rank] >= least_us),
        key=lambda rank: _mean_us(by_rank[rank], own=True) - _mean_us(base.at_rank(rank), own=True),
    )


def _mean_us(processes: list[Process], *, own: bool) -> float:
    total_us = 0.0
    for process in processes:
        shares = process.steps.phase_share
        together = (shares.backward or 0) + (shares.optimizer or 0) if shares and own else 0
        total_us += (process.steps.mean_us or 0) * (1 - together)
    return total_us / len(processes)
