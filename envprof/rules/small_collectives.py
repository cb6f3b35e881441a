"""`small-collectives`: many collectives, each too small to use the network's bandwidth."""

from __future__ import annotations

import statistics

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding
from envprof.tracefile import payloads
from envprof.tracefile.model import MISSING

_SMALL_BYTES = 256 * 1024
_MIN_CALLS = 20  # in a step
_SAVED = 0.8


@rule("small-collectives", needs={"work"})
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    trace, rows = work.calls.view.trace, work.calls.view.tree.rows
    issued = work.calls.matching(
        payloads.PARAMETERS.__eq__ if work.on_device else payloads.BACKEND_RANGE.match
    )
    numbers = trace.arg("payload", rows[[call.node for call in issued]]).tolist()
    sizes = {
        call: trace.payloads[number].size_bytes
        for call, number in zip(issued, numbers, strict=True)
        if number != MISSING
    }
    small = [call for call, size in sizes.items() if size and size <= _SMALL_BYTES]
    steps = work.steps if work.window else max(evidence.process.steps.count, 1)
    if len(small) < _MIN_CALLS * steps:
        return []
    change = "one collective on torch.cat([tensor.flatten() for tensor in tensors])"
    callers = work.calls.matching(lambda name: name.startswith(payloads.ISSUE))
    lines = {call.line for call in callers}
    waiting_ns = sum(
        cost.host_ns for line, cost in work.lines.items() if line in lines and cost.phase != "backward"
    )
    return cause.finding(
        "small-collectives",
        evidence,
        f"{round(len(small) / steps):,} collectives a step carry {units.size(_SMALL_BYTES)} or less each",
        work.host_gain(waiting_ns, _SAVED * waiting_ns)
        if work.window and not work.on_device
        else work.gain(Change(small, _SAVED, host_part=_SAVED)),
        f"Join them, as in {change}",
        cause.fix("join-collectives", change),
        cause.costliest_chain(work, callers or small),
        Figure("median size", statistics.median(sizes[call] or 0 for call in small), "bytes"),
    )
