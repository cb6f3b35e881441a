"""`costly-backward`: an operator's backward pass costs far more than its forward pass."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import grouped
from envprof.analysis.work import formulas
from envprof.analysis.work.model import Change
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_SLICES = ("select", "slice", "narrow", "index", "index_select", "gather", "copy", "index_put")
_MIN_SLICES = 8  # in a step
_MIN_RATIO = 6
_SAVED = 0.99


@rule("costly-backward", needs={"work"}, supersedes=cause.explains())
def find(evidence: Evidence) -> list[Finding]:
    """Each slice's backward pass fills a gradient as large as the whole tensor, and adds it to the others."""
    work = evidence.work
    if not len(work.calls.autograd_nodes):
        return []
    named = work.calls.matching(lambda name: formulas.base_name(name) in _SLICES)
    in_forward = [call for call in named if work.calls.is_top[call.node] and not call.in_backward]
    by_line = grouped(in_forward, lambda call: call.line)
    slices, backward = [], []
    for calls in (calls for calls in by_line.values() if len(calls) >= _MIN_SLICES * work.steps):
        nodes = work.calls.backward_of(calls)
        # A small node costs more than a small view too, but that is the fault of the loop.
        least_ns = max(_MIN_RATIO * work.cost_ns(calls), 25_000 * len(nodes) / work.steps)
        if work.cost_ns(nodes) > least_ns:
            slices += calls
            backward += nodes
    if not backward:
        return []
    writes = any(call.base_name in ("copy", "index_put") for call in slices)
    change = "torch.stack(parts), from a list" if writes else "parts = tensor.unbind(0), once before the loop"
    return cause.finding(
        "costly-backward",
        evidence,
        f"{'Writing to' if writes else 'Slicing'} a tensor in a loop makes backward handle the whole "
        f"tensor each time, {cause.per_step(work, len(backward))}",
        work.gain(Change(backward, _SAVED, host_part=_SAVED)),
        f"Use {change}",
        cause.fix("unbind", change),
        cause.costliest_chain(work, backward),
        wording.time_figure("forward", work.cost_ns(slices)),
        wording.time_figure("backward", work.cost_ns(backward)),
    )
