"""`small-operators`: a Python loop runs many tiny operators, over samples, rows or elements."""

from __future__ import annotations

import ast
import math

from envprof.analysis import sources
from envprof.analysis.evidence import Evidence
from envprof.analysis.work.model import Work
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.store.samples import Frame
from envprof.summary.findings import Finding

_MIN_RUNS = 24
_SMALL_ELEMENTS = 4096  # an operator on this many is mostly the cost of calling it
_SAVED = 0.95
_MAX_FINDINGS = 2


@rule(
    "small-operators",
    needs={"traced"},
    supersedes=lambda found, other: (
        other.id in ("python-overhead", "costly-line") and cause.explains()(found, other)
    ),
)
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    loops = _loops(work)
    found = [finding for loop, lines in loops.items() for finding in _judge(evidence, loop, lines)]
    return sorted(found, key=lambda finding: -(finding.share or 0))[:_MAX_FINDINGS]


def _loops(work: Work) -> dict[ast.AST, set[Frame]]:
    """By loop, the lines that run often inside it or below it."""
    least = _MIN_RUNS
    loops: dict[ast.AST, set[Frame]] = {}
    for line, cost in work.lines.items():
        if cost.runs >= least or (cost.runs and sources.in_comprehension(line)):
            often = (
                frame
                for frame in cost.chain
                if (
                    frame in work.lines
                    and work.lines[frame].runs >= min(least, cost.runs)
                    and frame.function != "<module>"
                )
                or frame == line
            )
            if loop := next(filter(None, map(sources.loop_around, often)), None):
                loops.setdefault(loop, set()).add(line)
    return loops


def _judge(evidence: Evidence, loop: ast.AST, lines: set[Frame]) -> list[Finding]:
    work = evidence.work
    costs = [work.lines[line] for line in lines]
    runs = max(cost.runs for cost in costs)
    calls = [call for call in work.calls.top if not call.in_backward and call.line in lines]
    # A loop over micro-batches has backward passes in it, and one in a loader's code is `input-bound`.
    if (
        len(calls) < 2 * _MIN_RUNS * work.steps
        or runs < _MIN_RUNS
        or any(cost.phase in ("backward", "data") for cost in costs)
    ):
        return []
    every, host_ns = work.with_backward(calls), sum(cost.host_ns for cost in costs)
    large = work.with_backward(
        [call for call in calls if call.inputs.elements(0) > _SMALL_ELEMENTS and not call.is_view]
    )
    # What is left is the arithmetic of the operators that are not small.
    kept_ns = sum(float(work.host_ns[call.node]) for call in large) / work.steps * (not work.on_device)
    if kept_ns > host_ns / 2:
        return []
    gain = work.host_gain(host_ns, _SAVED * (host_ns - kept_ns))
    what = f"A loop runs {round(len(calls) / work.steps):,} small operators a step, in {round(runs):,} turns"
    remedy, change = (
        "Work on the whole batch at once, with tensor operations or torch.vmap",
        "torch.vmap(function)(batch)",
    )
    is_sequential = sources.carries_state(loop)
    if is_sequential:
        remedy, change = (
            "Each turn needs the one before, so use a built-in recurrent layer or compile the loop",
            "torch.compile(function)",
        )
        gain = work.host_gain(host_ns, 0.4 * (host_ns - kept_ns))
    return cause.finding(
        "small-operators",
        evidence,
        what,
        gain,
        remedy,
        cause.fix("compile" if is_sequential else "vectorise", change),
        max(costs, key=lambda cost: cost.host_ns).chain,
        wording.time_figure("for each operator", host_ns * work.steps / len(every)),
        warns_from=math.inf if is_sequential else 1.2,
    )
