"""`unused-graph`: a forward pass builds an autograd graph that no backward pass uses."""

from __future__ import annotations

from msgspec.structs import replace

from envprof import units
from envprof.analysis import memory_cause, memory_course
from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import total
from envprof.analysis.stacks import tidy
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding, Severity

_NODE_NS = 2_500  # recording one operator
_FRESH_BYTE_NS = 1.8  # memory that is kept has to come from the system
_HELD_BYTE_NS = 0.05  # memory that is held to the end of the pass leaves the caches


def _explains(found: Finding, other: Finding) -> bool:
    return other.id == "slowdown" or (other.id == "memory-growth" and "kept" in found.message)


@rule("unused-graph", needs={"traced"}, supersedes=_explains)
def find(evidence: Evidence) -> list[Finding]:
    work, window, rows = evidence.work, evidence.window, evidence.files.steps.rows
    unused = [call for call in window.calls if call.builds_graph and not call.has_backward]
    # Where a model's call ends the step, its backward pass is in the next one.
    may_follow = evidence.process.steps.source != "optimizer" and total(rows, "backward")
    if not unused or not window.steps[0].is_whole or may_follow:
        return []
    lines = {call.chain[-1] for call in unused if call.chain}
    lines -= {call.chain[-1] for call in window.calls if call.chain and call.has_backward}
    calls = [call for call in work.calls.computing if lines.intersection(call.chain)]
    course = memory_course.on_device(evidence) if work.on_device else memory_course.on_host(evidence)
    grown = memory_cause.of(evidence, on_host=not work.on_device)
    is_kept = course and course.trend == "growing" and grown and grown.kind == "graphs"
    saved_bytes = sum(call.saved_bytes for call in unused)
    saved_ns = len(calls) / work.steps * _NODE_NS
    if not work.on_device:
        saved_ns += saved_bytes * (_FRESH_BYTE_NS if is_kept else _HELD_BYTE_NS)
    gain = work.host_gain(work.cost_ns(calls), min(saved_ns, 0.7 * work.step_ns))
    what = f"{unused[0].kind} runs with gradients, but no backward pass follows"
    change = "with torch.no_grad(): ..."
    remedy, fix = f"Run it under `{change}`", cause.fix("no-grad", change)
    figures = [Figure("saved for backward", saved_bytes, "bytes")] if saved_bytes else []
    found = cause.finding("unused-graph", evidence, what, gain, remedy, fix, unused[0].chain, *figures)
    if not (is_kept and course):
        return found
    growth = (
        f"{what}, and the graphs are kept: memory grows by {units.size(course.step_bytes)} a step, "
        f"to {units.size(course.last_bytes)}"
    )
    if not found:
        found = [wording.finding("unused-graph", growth, f"{remedy}.", None, [], chain=tidy(unused[0].chain))]
    severity: Severity = "critical" if found[0].severity == "critical" else "warning"
    return [replace(found[0], message=growth, fix=fix, severity=severity)]
