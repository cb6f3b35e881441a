"""`small-operators`: a Python loop runs many tiny operators, over samples, rows or elements."""

from __future__ import annotations

import ast
import math

from envprof.analysis import sources
from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import Chain, grouped
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Work
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.store.samples import Frame
from envprof.summary.findings import Finding

_MIN_RUNS = 24
_MIN_OUTER_RUNS = 4
_MIN_CALLS_IN_ONE_RUN = 200
_SMALL_ELEMENTS = 4096  # an operator on this many is mostly the cost of calling it
_SMALL_NS = 100_000  # a small input can meet large weights
_SAVED, _SAVED_IF_SEQUENTIAL = 0.99, 0.4
_MAX_FINDINGS = 2


def _explains(found: Finding, other: Finding) -> bool:
    return other.id in ("python-overhead", "costly-line", "slowdown") and cause.explains()(found, other)


@rule("small-operators", needs={"traced"}, supersedes=_explains)
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    by_line = grouped(work.calls.computing_and_views, lambda call: call.line)
    updates = {call.line for call in work.optimizer_calls}
    loops: dict[object, list[Frame]] = {}  # by a loop in the source, or by the function that iterates
    for line, cost in work.lines.items():
        if cost.runs >= _MIN_RUNS and (loop := _outermost_loop(work, cost.chain)):
            loops.setdefault(loop, []).append(line)
        elif cost.runs and line not in updates and _iterates(by_line.get(line, []), cost.runs * work.steps):
            loops.setdefault((line.file, line.function), []).append(line)
    found = [finding for loop, lines in loops.items() for finding in _judge(evidence, loop, lines, by_line)]
    return sorted(found, key=lambda finding: -(finding.share or 0))[:_MAX_FINDINGS]


def _outermost_loop(work: Work, chain: Chain) -> ast.AST | None:
    """Skips the loop over the steps, which runs only once in a step."""
    for frame in chain:
        for loop in sources.loops_around(frame):
            header = work.lines.get(Frame(frame.file, loop.lineno, frame.function))
            if (header and header.runs >= _MIN_OUTER_RUNS) or not isinstance(loop, ast.For | ast.While):
                return loop
    return None


def _iterates(calls: list[Call], runs: float) -> bool:
    """Whether Python goes through a tensor's elements by itself, as in `sum(tensor)` or `max(tensor)`."""
    return len(calls) >= _MIN_CALLS_IN_ONE_RUN * runs and any(call.base_name == "unbind" for call in calls)


def _judge(
    evidence: Evidence, loop: object, lines: list[Frame], by_line: dict[Frame | None, list[Call]]
) -> list[Finding]:
    work = evidence.work
    costs = [work.lines[line] for line in lines]
    calls = [call for line in lines for call in by_line.get(line, ())]
    # A loop over micro-batches has backward passes in it, and one in a loader's code is `input-bound`.
    if len(calls) < 2 * _MIN_RUNS * work.steps or any(cost.phase in ("backward", "data") for cost in costs):
        return []
    host_ns = sum(cost.host_ns for cost in costs)
    large = [
        call
        for call in calls
        if not call.is_view
        and (call.inputs.elements(0) > _SMALL_ELEMENTS or work.host_ns[call.node] > _SMALL_NS)
    ]
    # What is left is the arithmetic of the operators that are not small, unless a device does it.
    kept = [] if work.on_device else work.with_backward(large)
    kept_ns = sum(float(work.host_ns[call.node]) for call in kept) / work.steps
    if kept_ns > host_ns / 2:
        return []
    is_sequential = isinstance(loop, ast.AST) and sources.carries_state(loop)
    if is_sequential:
        remedy = "Each turn needs the one before, so use a built-in recurrent layer or compile the loop"
        fix = cause.fix("compile", "torch.compile(function)")
    elif isinstance(loop, ast.AST):
        remedy = "Work on the whole batch at once, with tensor operations or torch.vmap"
        fix = cause.fix("vectorise", "torch.vmap(function)(batch)")
    else:
        remedy = "Python goes through a tensor here; use its own methods, such as .sum() and .max()"
        fix = cause.fix("vectorise", "tensor.sum()")
    return cause.finding(
        "small-operators",
        evidence,
        f"A loop runs {round(len(calls) / work.steps):,} small operators a step",
        work.host_gain(host_ns, (_SAVED_IF_SEQUENTIAL if is_sequential else _SAVED) * (host_ns - kept_ns)),
        remedy,
        fix,
        max(costs, key=lambda cost: cost.host_ns).chain,
        wording.time_figure("for each operator", host_ns * work.steps / len(calls)),
        warns_from=math.inf if is_sequential else 1.2,
    )
