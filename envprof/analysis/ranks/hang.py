"""Whether a process that was stepping has stopped, and where its threads are."""

from __future__ import annotations

import contextlib
import time

from envprof import units
from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.ranks import collectives
from envprof.analysis.stacks import location, locations, tidy
from envprof.messages import Message
from envprof.store import samples, snapshots, system
from envprof.summary.live import Hang, Thread
from envprof.summary.run import Process

_MIN_SILENCE_S = 25  # a process that can run Python touches its log every 10 s
_MIN_STEPS = 3
_MAX_THREADS = 16


def of_process(process: Process, files: ProcessFiles) -> Hang | None:
    pause = files.snapshot(snapshots.PAUSE, snapshots.Pause)
    if pause is None or not pause.threads:
        return _silence(process, files)
    threads = [_thread(found, pause) for found in pause.threads[:_MAX_THREADS] if found.frames]
    stacks = f"{files.folder.relative_path}/{pause.stacks_file}"
    if pause.over or process.status == "finished" or process.steps.count > pause.step:
        text = (
            f"step {pause.step:,} stood still for {units.duration(pause.length_ns / 1000)} or more, and then "
            f"the job went on. Its stacks at that time are in {stacks}."
        )
        process.messages.append(Message("long-pause", text))
        return _silence(process, files)
    collective, stack = None, pause.threads[0].frames
    if (process.world_size or 0) > 1:
        collective = collectives.collective(stack) or ("backward" if collectives.in_engine(stack) else None)
    return Hang(
        step=pause.step,
        length_us=pause.length_ns / 1000,
        phase=pause.phase,
        collective=collective,
        threads=threads,
        stacks=pause.stacks_file,
    )


def _thread(thread: snapshots.Thread, pause: snapshots.Pause) -> Thread:
    users = [f for f in thread.frames if samples.is_users(f.file, pause.library_paths, pause.user_paths)]
    return Thread(name=thread.name, chain=locations(tidy(users)), innermost=location(thread.frames[-1]))


def _silence(process: Process, files: ProcessFiles) -> Hang | None:
    """A live process whose native code keeps the GIL cannot save its stacks, nor anything else."""
    steps = process.steps
    if process.status != "running" or steps.count < _MIN_STEPS:
        return None
    if any(message.id in ("write-failed", "internal-error") for message in process.messages):
        return None
    limit_s = snapshots.length_of_hang_s(
        (steps.mean_us or 0) / 1e6, (steps.max_us or 0) / 1e6, _MIN_SILENCE_S
    )
    with contextlib.suppress(OSError):
        beat_s, stepped_s = (time.time() - p.stat().st_mtime for p in (files.folder.log, files.folder.steps))
        # Another host's clock says nothing here.
        if min(beat_s, stepped_s) >= limit_s and process.host == system.host_name():
            return Hang(step=steps.count, length_us=round(stepped_s * 1e6))
    return None
