"""`allocator-churn`: device memory goes back to the driver and is asked for again, in every step."""

from __future__ import annotations

import re

from envprof.analysis.evidence import Evidence
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_FREE = re.compile(r"(cuda|hip)Free$|cuMemUnmap$")
_ALLOCATE = re.compile(r"(cuda|hip)Malloc$|cuMem(Create|Map|SetAccess)$")
_MIN_FREES = 4


@rule("allocator-churn", needs={"kernels"}, supersedes=cause.replaces("device-idle"))
def find(evidence: Evidence) -> list[Finding]:
    """Allocations alone are a warm-up. With frees between them, the allocator's cache is being emptied."""
    work = evidence.work
    frees, allocations = (work.calls.matching(pattern.match) for pattern in (_FREE, _ALLOCATE))
    # Libraries call cudaFree(0) as they start, so allocations must follow the frees.
    if len(frees) < _MIN_FREES or sum(each.node > frees[0].node for each in allocations) < _MIN_FREES:
        return []
    acts = [act for act in work.window.steps[0].acts if act.act == "empty_cache"] if work.window else []
    is_asked = bool(acts) or all(call.top.name == call.name for call in frees)
    # Choosing a convolution's algorithm frees memory too, but only in a first step.
    if len({call.step for call in frees}) < (min(evidence.process.steps.count, 2) if is_asked else 2):
        return []
    if is_asked:
        where = "outside any operator, as by empty_cache()"
        change = "no call of torch.cuda.empty_cache() in the loop"
        remedy = "Do not call torch.cuda.empty_cache() in the loop"
    else:
        where = "inside operators, as when it is nearly full"
        change = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
        remedy = f"Set {change}, or use a smaller batch"
    return cause.finding(
        "allocator-churn",
        evidence,
        f"Device memory is freed {cause.per_step(work, len(frees))} and allocated again, {where}",
        work.host_calls_gain([*frees, *allocations], 1),
        remedy,
        cause.fix("keep-cache", change),
        work.window.chains[acts[0].line] if acts and work.window else cause.costliest_chain(work, frees),
        Figure("allocations", len(allocations) / work.steps, "count"),
    )
