"""`hang`: a job that was stepping has stopped."""

from __future__ import annotations

import os

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import grouped
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding
from envprof.summary.live import Hang
from envprof.summary.run import Process

_SURE_US = 300e6  # until then it may be a first checkpoint
_MAX_GROUPS = 5
_ENDED = {"finished": "finished", "failed": "failed", "terminated": "terminated", "unfinished": "gone"}


@rule("hang", needs={"ranks"}, order=-2)
def find(evidence: Evidence) -> list[Finding]:
    processes, ranks, missing = evidence.processes, evidence.ranks, evidence.run.missing_ranks
    stuck = [(process, hang) for process in processes if (hang := _hang(process))]
    if not stuck:
        return []
    # A rank's helpers, and processes that are no ranks, matter only if they hang themselves.
    every = {id(process): process for process in (*ranks.values(), *(process for process, _ in stuck))}
    groups = grouped(every.values(), _state)
    ordered = sorted(groups.items(), key=lambda group: (_suspicion_order(group[1][0]), len(group[1])))
    parts = [f"{_who(group, alone=len(every) == 1)} {state}" for state, group in ordered]
    if (more := len(parts) - _MAX_GROUPS) > 0:
        parts[_MAX_GROUPS - 1 : -1] = [f"{more + 1} more places"]
    if missing:
        parts.insert(0, f"nothing from {_named(missing)}")
    suspects = ordered[0][1]
    hang, length_us = _hang(suspects[0]), max(hang.length_us for _, hang in stuck)
    chain = hang.threads[0].chain if hang and hang.threads else []
    ended = any(process.status != "running" for process, _ in stuck)
    found = Finding(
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
    return [found]


def _hang(process: Process) -> Hang | None:
    return process.live.hang if process.live else None


def _suspicion_order(process: Process) -> int:
    """The ranks in a collective wait for those that are not."""
    if hang := _hang(process):
        return 3 if hang.collective else 0
    return 2 if process.status == "running" else 1


def _who(group: list[Process], *, alone: bool) -> str:
    ranks = sorted({process.rank for process in group if process.rank is not None})
    if ranks:
        return _named(ranks)
    return "the job is" if alone else f"pid {', '.join(str(process.pid) for process in group[:3])}"


def _state(process: Process) -> str:
    hang = _hang(process)
    if hang is None:
        state = _ENDED.get(process.status, "alive")
        return f"{state} after {units.counted(process.steps.count, 'step')}"
    if not hang.threads:
        return f"silent after {units.counted(hang.step, 'step')}"
    thread = hang.threads[0]
    place = thread.chain[-1] if thread.chain else thread.innermost
    doing = f"waiting in {hang.collective}" if hang.collective else "stuck"
    return f"{doing} at {os.path.basename(place.file)}:{place.line} in step {hang.step:,}"


def _named(ranks: list[int]) -> str:
    return f"{'ranks' if len(ranks) > 1 else 'rank'} {units.spans(ranks)}"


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
