"""`hang`: a job that was stepping has stopped."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping, Sequence

from envprof import units
from envprof.analysis.findings.stacks import tidy
from envprof.analysis.inputs import Inputs
from envprof.analysis.ranks import collectives
from envprof.analysis.ranks.pace import locations
from envprof.messages import Message
from envprof.store import live, samples, system
from envprof.summary.findings import Figure, Finding, Location
from envprof.summary.live import Hang, Thread
from envprof.summary.run import Process

_LEAST_SILENCE_S = 25  # a process that can run Python touches its log every 10 s
_SURE_US = 300e6  # until then it may be a first checkpoint
_LEAST_STEPS = 3
_MOST_THREADS = 16
_MOST_GROUPS = 5
_ENDED = {"finished": "finished", "failed": "failed", "terminated": "terminated", "unfinished": "gone"}


def of_process(process: Process, inputs: Inputs) -> Hang | None:
    pause = inputs.snapshot(live.PAUSE, live.Pause)
    if pause is None or not pause.threads:
        return _silence(process, inputs)
    threads = [_thread(found, pause) for found in pause.threads[:_MOST_THREADS] if found.frames]
    stacks = f"{inputs.folder.relative_path}/{pause.stacks_file}"
    if pause.over or process.status == "finished" or process.steps.count > pause.step:
        text = (
            f"step {pause.step:,} stood still for {units.duration(pause.length_ns / 1000)} or more, and then "
            f"the job went on. Its stacks at that time are in {stacks}."
        )
        process.messages.append(Message("long-pause", text))
        return _silence(process, inputs)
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


def _thread(thread: live.Thread, pause: live.Pause) -> Thread:
    libraries = ("<frozen ", *pause.library_paths)
    users = [
        f for f in thread.frames if not f.file.startswith(libraries) and not samples.is_generated(f.file)
    ]
    return Thread(name=thread.name, chain=locations(tidy(users)), innermost=locations(thread.frames[-1:])[0])


def _silence(process: Process, inputs: Inputs) -> Hang | None:
    """A live process whose native code keeps the GIL cannot save its stacks, nor anything else."""
    steps = process.steps
    if process.status != "running" or steps.count < _LEAST_STEPS:
        return None
    if any(message.id in ("write-failed", "internal-error") for message in process.messages):
        return None
    limit_s = live.length_of_hang_s((steps.mean_us or 0) / 1e6, (steps.max_us or 0) / 1e6, _LEAST_SILENCE_S)
    with contextlib.suppress(OSError):
        beat_s, stepped_s = (
            time.time() - p.stat().st_mtime for p in (inputs.folder.log, inputs.folder.steps)
        )
        # Another host's clock says nothing here.
        if min(beat_s, stepped_s) >= limit_s and process.host == system.host_name():
            return Hang(step=steps.count, length_us=round(stepped_s * 1e6))
    return None


def find(
    processes: Sequence[Process], ranks: Mapping[int, Process], missing: Sequence[int]
) -> Finding | None:
    stuck = [(process, hang) for process in processes if (hang := _hang(process))]
    if not stuck:
        return None
    # A rank's helpers, and processes that are no ranks, matter only if they hang themselves.
    every = {id(process): process for process in (*ranks.values(), *(process for process, _ in stuck))}
    groups: dict[str, list[Process]] = {}
    for process in every.values():
        groups.setdefault(_standing(process), []).append(process)
    ordered = sorted(groups.items(), key=lambda group: (_innocence(group[1][0]), len(group[1])))
    parts = [f"{_who(group, alone=len(every) == 1)} {standing}" for standing, group in ordered]
    if (more := len(parts) - _MOST_GROUPS) > 0:
        parts[_MOST_GROUPS - 1 : -1] = [f"{more + 1} more places"]
    if missing:
        parts.insert(0, f"nothing from rank{'s' * (len(missing) > 1)} {units.spans(missing)}")
    suspects = ordered[0][1]
    hang, length_us = _hang(suspects[0]), max(hang.length_us for _, hang in stuck)
    chain = hang.threads[0].chain if hang and hang.threads else []
    ended = any(process.status != "running" for process, _ in stuck)
    return Finding(
        id="hang",
        severity="critical" if ended or length_us >= _SURE_US else "warning",
        message=f"No step for {units.duration(length_us)}: {'; '.join(parts)}",
        advice=_advice(suspects[0], len(ordered), bool(missing), ended),
        rank=suspects[0].rank,
        other_ranks=sorted({process.rank for process in suspects[1:] if process.rank is not None}),
        location=chain[-1] if chain else None,
        chain=chain,
        evidence=[Figure("without a step", length_us, "us"), Figure("processes stuck", len(stuck), "count")],
    )


def _hang(process: Process) -> Hang | None:
    return process.live.hang if process.live else None


def _innocence(process: Process) -> int:
    """The ranks in a collective wait for those that are not."""
    if hang := _hang(process):
        return 3 if hang.collective else 0
    return 2 if process.status == "running" else 1


def _who(group: list[Process], *, alone: bool) -> str:
    ranks = sorted({process.rank for process in group if process.rank is not None})
    if ranks:
        return f"rank{'s' * (len(ranks) > 1)} {units.spans(ranks)}"
    return "the job is" if alone else f"pid {', '.join(str(process.pid) for process in group[:3])}"


def _standing(process: Process) -> str:
    hang = _hang(process)
    if hang is None:
        state = _ENDED.get(process.status, "alive")
        return f"{state} after {units.counted(process.steps.count, 'step')}"
    if not hang.threads:
        return f"silent after {units.counted(hang.step, 'step')}"
    thread = hang.threads[0]
    place = _place((thread.chain or [thread.innermost])[-1])
    doing = f"waiting in {hang.collective}" if hang.collective else "stuck"
    return f"{doing} at {place} in step {hang.step:,}"


def _place(location: Location) -> str:
    return f"{os.path.basename(location.file)}:{location.line}"


def _advice(suspect: Process, groups: int, missing: bool, ended: bool) -> str:
    hang = _hang(suspect)
    if any(message.id == "process-unread" for message in suspect.messages):
        return "`envprof report` reads the stacks of the ranks that saved no summary."
    if hang is None and suspect.status in ("finished", "failed"):
        return "The others wait for a rank that has left: see its output, and give every rank as many steps."
    if hang is None or not hang.threads:
        if suspect.status not in ("running", "unfinished"):
            return "The others wait for a rank that has left: see its output."
        if hang is None and suspect.status == "unfinished":
            return "It saved no stacks: it was killed, or native code kept the GIL. See its output."
        return (
            "It saved no stacks: it may be stopped, or native code may be keeping the GIL. "
            f"`py-spy dump --native --pid {suspect.pid}` on {suspect.host} shows where it is."
        )
    stacks = f"All its threads' stacks are in {suspect.path}/{hang.stacks}."
    if not hang.collective:
        return stacks if ended else f"{stacks} If this is merely a long save, the finding goes when it ends."
    if missing:
        return f"Every rank here waits in a collective, so look at those that are missing. {stacks}"
    if groups > 1:
        return f"The ranks wait in different collectives; every rank must make the same calls. {stacks}"
    return f"Every rank waits at the same place, so check the network and the devices. {stacks}"
