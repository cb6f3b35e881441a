"""What a refresh of `envprof watch` costs: `python -m benchmarks.watch`.

The runs are made up. A young one has a minute of 100 ms steps. An old one has a week of them, which makes its
step file as large as one gets, and 2,000 windows in its log. Before each refresh, every rank gets ten more
steps. A refresh reads the files and draws the view; the first also reads each log from its start.
"""

import io
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
from rich.console import Console

from envprof.cli import watch_view
from envprof.reader.follow import Follower
from envprof.store import files, records, steps, system
from envprof.store.folder import RunFolder

MINUTE, WEEK = 600, 6_048_000  # steps
ROUNDS = 9
MAX_S, MAX_GROWTH = 1, 1.5


def rows(first: int, number: int, data_ms: int = 10) -> bytes:
    made = np.zeros(number, steps.ROW)
    made["index"] = made["last_index"] = np.arange(first, first + number)
    made["count"], made["duration_ns"], made["rss_bytes"] = 1, 10**8, 10**9
    made["data_ns"], made["forward_ns"] = data_ms * 10**6, 30 * 10**6
    made["backward_ns"] = (65 - data_ms) * 10**6
    return made.tobytes()


def simulate(path: Path, ranks: int, age: int) -> RunFolder:
    """Every rank is this process, so each is alive. The older steps are holes, which take no disk."""
    run, kept = RunFolder(path), min(age, steps.MAX_ROWS - 1000)
    window = records.WindowSaved(
        name="w",
        kind="scheduled",
        numbering=0,
        first_step=2,
        steps=[2],
        complete=True,
        thread="",
        trace=None,
        size_bytes=0,
    )
    start = records.Start(
        run_id="run",
        parent_run_id=None,
        script="train.py",
        host=system.host_name(),
        pid=os.getpid(),
        created_s=system.created_s(),
        started_us=0,
        device="cpu",
        options={},
        versions={},
        hardware={},
    )
    windows = (msgspec.json.encode(window) + b"\n") * (2000 if age == WEEK else 2)
    for rank in range(ranks):
        folder = run.add_process(f"rank{rank}")
        folder.append(start)
        folder.append(records.Placement(rank=rank, world_size=ranks))
        files.append(folder.log, windows)
        steps.append(folder.steps, b"")
        os.truncate(folder.steps, folder.steps.stat().st_size + (kept - MINUTE) * steps.ROW.itemsize)
        steps.append(folder.steps, rows(age - MINUTE, MINUTE))
    return run


def refreshes(run: RunFolder, age: int) -> tuple[list[float], list[float], str]:
    """The wall and CPU seconds of each, and the last view."""
    follower, folders, wall_s, cpu_s = Follower(run), run.processes(), [], []
    slow = f"rank{len(folders) * 5 // 7}"
    for number in range(ROUNDS + 1):
        for folder in folders:
            steps.append(folder.steps, rows(age + 10 * number, 10, 40 if folder.name == slow else 10))
        console = Console(file=io.StringIO(), force_terminal=True, width=120)
        started = time.perf_counter(), time.process_time()
        console.print(watch_view.fitted(watch_view.screen(follower.refresh(), None, time.time())))
        wall_s.append(time.perf_counter() - started[0])
        cpu_s.append(time.process_time() - started[1])
    return wall_s, cpu_s, console.file.getvalue()


def main() -> int:
    passed = True
    print("ranks  age     first ms  refresh ms  of which CPU")
    for ranks in (1, 1024):
        costs_s = {}
        for name, age in (("minute", MINUTE), ("week", WEEK)):
            with tempfile.TemporaryDirectory(prefix="envprof-watch-") as scratch:
                wall_s, cpu_s, view = refreshes(simulate(Path(scratch, "run"), ranks, age), age)
            usual_s, costs_s[age] = statistics.median(wall_s[1:]), statistics.median(cpu_s[1:])
            print(
                f"{ranks:5}  {name:6}  {wall_s[0] * 1e3:8.0f}  {usual_s * 1e3:10.1f}  "
                f"{costs_s[age] * 1e3:12.1f}"
            )
            passed &= usual_s < MAX_S and (ranks == 1 or f"rank {ranks * 5 // 7} on" in view)
        passed &= costs_s[WEEK] < MAX_GROWTH * costs_s[MINUTE]
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
