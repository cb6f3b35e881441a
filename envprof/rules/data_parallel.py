"""`data-parallel`: nn.DataParallel copies the model to every device in each step, from one process."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_COPYING = (
    "Broadcast",
    "Scatter",
    "Gather",
    "ReduceAddCoalesced",
    "BroadcastBackward",
    "ScatterBackward",
    "GatherBackward",
)


@rule("data-parallel", needs={"kernels"})
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    copies = work.calls.matching(_COPYING.__contains__)
    is_used = work.calls.matching("DataParallel.forward".__eq__)
    if not is_used or not any(call.name == "Broadcast" for call in copies):
        return []
    change = "torch.nn.parallel.DistributedDataParallel(model), under torchrun"
    return cause.finding(
        "data-parallel",
        evidence,
        "DataParallel copies the model and gathers the results in every step",
        work.gain(Change(copies, 0.8, host_part=1)),
        f"Use {change}",
        cause.fix("ddp", change),
        cause.setting_line(evidence, r"\bDataParallel\(") or copies[0].chain,
    )
