"""`growing-cat`: a tensor is made longer with `cat` again and again, which copies all of it each time."""

from __future__ import annotations

import math
import re

from envprof.analysis import sources
from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import total
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.store.samples import Frame
from envprof.summary.findings import Finding

_ONTO_ITSELF = re.compile(
    r"([\w.\[\]\"']+)\s*=.*\b(cat|concat|concatenate|vstack|hstack|append)\(\s*[\[(]?\s*\1\s*,"
)
_SAVED = 0.99


@rule("growing-cat", needs={"traced"}, supersedes=cause.explains("memory-growth"))
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    by_line: dict[Frame | None, list[Call]] = {}
    for call in work.calls.named("cat"):
        by_line.setdefault(call.line, []).append(call.top)
    growing = {line for line, calls in by_line.items() if line and _grows(line, calls)}
    # NumPy's copies are no operators.
    growing |= {
        line
        for line, cost in work.lines.items()
        if cost.host_ns > 0.05 * work.step_ns and _ONTO_ITSELF.search(sources.text(line) or "")
    }
    costs = [work.lines[line] for line in growing if line in work.lines]
    if not costs:
        return []
    if work.on_device:
        cats = [call for line in growing for call in by_line.get(line, ())]
        gain = work.gain(Change(work.with_backward(cats), _SAVED))
    else:
        cost_ns = sum(cost.host_ns for cost in costs)
        gain = work.host_gain(cost_ns, _SAVED * cost_ns)
    is_cache = not total(evidence.rows, "backward") and all(cost.phase == "forward" for cost in costs)
    if is_cache:
        fix = cause.fix("preallocate", "cache[:, :, position] = new")
    else:
        fix = cause.fix("cat-once", "parts.append(part), and torch.cat(parts) once at the end")
    return cause.finding(
        "growing-cat",
        evidence,
        "A tensor grows by cat, which copies all of it each time",
        gain,
        "Allocate the cache once, and write into it" if is_cache else f"Use {fix.change}",
        fix,
        max(costs, key=work.line_ns).chain,
        warns_from=1.5 if is_cache else 1.2,
    )


def _grows(line: Frame, calls: list[Call]) -> bool:
    """Whether a later call's longest input is an earlier call's result. That takes the shapes of a list."""
    lists = [[math.prod(shape) for shape in call.inputs.listed_shapes(0)] for call in calls]
    results = {sum(sizes) for sizes in lists if len(sizes) > 1}
    fed_back = sum(max(sizes, default=0) in results and 2 * max(sizes) > sum(sizes) for sizes in lists)
    return fed_back >= len(calls) / 2 or bool(_ONTO_ITSELF.search(sources.text(line) or ""))
