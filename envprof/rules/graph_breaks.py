"""`graph-breaks`: torch.compile has cut the model into pieces, with Python and eager operators between."""

from __future__ import annotations

import os

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import Stacks
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.store import traced
from envprof.store.samples import Frame
from envprof.summary.findings import Figure, Finding

_REGION_NS = 60_000  # entering a compiled region, with its guards
_BACKWARD_REGION_NS = 180_000  # what autograd adds to that
_EAGER_SAVED = 0.3
_MAX_NAMED = 3


@rule("graph-breaks", needs={"traced"})
def find(evidence: Evidence) -> list[Finding]:
    work, stacks = evidence.work, evidence.derived(Stacks)
    stored = evidence.files.snapshot(traced.GRAPH_BREAKS, traced.GraphBreaks)
    regions = work.calls.matching(lambda name: name.startswith("Torch-Compiled Region"))
    if not stored or not stored.breaks or len(regions) < 2 * work.steps:
        return []
    compiled = work.calls.covers(
        work.calls.matching(lambda name: name.startswith(("CompiledFunction", "## Call CompiledFxGraph")))
    )
    eager = [
        call
        for call in work.calls.computing
        if not compiled[call.node] and call.module and call.node not in work.optimizer_nodes
    ]
    entry_ns = _REGION_NS + (_BACKWARD_REGION_NS if len(work.calls.autograd_nodes) else 0)
    entries_ns = min((len(regions) / work.steps - 1) * entry_ns, 0.75 * work.step_ns)
    eager_ns = work.cost_ns(work.with_backward(eager)) if compiled.any() else 0
    # A break that waits for a device, as .item() does, leaves the device idle while the host catches up.
    gain = work.host_gain(entries_ns + eager_ns, entries_ns + _EAGER_SAVED * eager_ns)
    reasons: dict[Frame, str] = {}
    for each in stored.breaks:
        users = [frame for frame in each.chain if stacks.is_users(frame.file)]
        reasons.setdefault((users or each.chain)[-1], each.reason)
    named = "; ".join(
        f"{os.path.basename(line.file)}:{line.line} ({reason})"
        for line, reason in list(reasons.items())[:_MAX_NAMED]
    )
    return cause.finding(
        "graph-breaks",
        evidence,
        f"torch.compile breaks the graph at {units.counted(len(reasons), 'place')}, "
        f"into {round(len(regions) / work.steps):,} pieces a step",
        gain,
        f"Move these out of the compiled code: {named}. With fullgraph=True, torch lists what remains",
        cause.fix("no-graph-breaks", "torch.compile(model, fullgraph=True)"),
        list(reasons)[:1],
        Figure("compiled regions in a step", len(regions) / work.steps, "count"),
    )
