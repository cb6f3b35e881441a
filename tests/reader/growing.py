"""Runs whose processes are all this one, so that they count as running."""

import os

from envprof.store import records, steps, system
from envprof.store.folder import RunFolder


def add_rank(run, rows, rank=None, world_size=None, script="job.py", attempt=0):
    folder = run.add_process(f"rank{rank}")
    start = records.Start(
        run_id="run",
        parent_run_id=None,
        script=script,
        host=system.host_name(),
        pid=os.getpid(),
        created_s=system.created_s(),
        started_us=1,
        device="cpu",
        options={},
        versions={},
        hardware={},
    )
    folder.append(start)
    folder.append(records.Placement(rank=rank, world_size=world_size, attempt=attempt))
    steps.append(folder.steps, rows.tobytes())
    return folder


def run_of(path, rows_by_rank):
    run = RunFolder(path)
    for rank, rows in enumerate(rows_by_rank):
        add_rank(run, rows, rank, len(rows_by_rank))
    return run


def end(folder, status="finished"):
    folder.append(
        records.End(status=status, elapsed_ns=10**9, peak_memory_bytes=None, starting_ns=0, saving_ns=0)
    )
