"""`envprof list`: recent runs that still exist."""

from __future__ import annotations

import argparse
import json
import os
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from envprof.messages import printable
from envprof.store import index

# A run shows the first of these that any of its processes has.
_WORST_FIRST = ("failed", "terminated", "unfinished", "running", "finished")


class _Steps(msgspec.Struct):
    count: int


class _Process(msgspec.Struct):
    status: str
    steps: _Steps | None = None


class _Summary(msgspec.Struct):
    """The part of summary.json that is listed. msgspec skips the other fields without building them."""

    processes: list[_Process]


@dataclass(frozen=True)
class _Run:
    run_id: str
    script: str
    started_us: int
    status: str | None
    steps: int | None
    path: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=["text", "json"], default="text")


def run(args: argparse.Namespace) -> int:
    runs = [
        _Run(entry.run_id, entry.script, entry.started_us, *_outcome(entry.run_path), str(entry.run_path))
        for entry in index.recent()
        if os.path.isdir(entry.run_path)
    ]
    if args.format == "json":
        print(json.dumps([asdict(listed) for listed in runs], indent=2))
    elif runs:
        print(_table(runs))
    else:
        print("No runs yet. Record one with: PROF_OPTIONS=1 python train.py")
    return 0


def _outcome(run_path: Path) -> tuple[str | None, int | None]:
    try:
        processes = msgspec.json.decode((run_path / "summary.json").read_bytes(), type=_Summary).processes
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None, None
    statuses = [process.status for process in processes]
    status = next((status for status in (*_WORST_FIRST, *statuses) if status in statuses), None)
    return status, max((process.steps.count for process in processes if process.steps), default=None)


def _table(runs: list[_Run]) -> str:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        "started", "script", "status", Column("steps", justify="right"), "path", box=None, pad_edge=False
    )
    for listed in runs:
        steps = "-" if listed.steps is None else str(listed.steps)
        cells = (_local_time(listed.started_us), listed.script, listed.status or "no summary", steps)
        table.add_row(*(Text(printable(cell)) for cell in (*cells, listed.path)))
    # The console is wide enough that no path is cut or wrapped, so that paths can be copied.
    console = Console(width=100_000)
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _local_time(time_us: int) -> str:
    try:
        return datetime.fromtimestamp(time_us / 1e6).strftime("%Y-%m-%d %H:%M")
    except (OverflowError, OSError, ValueError):
        return "-"
