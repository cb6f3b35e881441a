"""`tensor-from-list`: a tensor is built element by element, from Python lists or a list of arrays."""

from __future__ import annotations

import re

from envprof.analysis import sources
from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import added, heaviest
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.store.samples import Frame
from envprof.summary.findings import Finding

_CONSTRUCTOR = re.compile(r"\b(tensor|as_tensor|new_tensor|\w*Tensor)\(")
_MIN_ELEMENTS = 1000
_ELEMENT_NS = 250  # more than any element takes
_SAVED = 0.99


@rule("tensor-from-list", needs={"traced"}, supersedes=cause.explains("input-bound"))
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    made = added((call.line, call.inputs.elements(0) / work.steps) for call in work.calls.named("lift_fresh"))
    spent_ns = {
        line: min(work.lines[line].python_ns, elements * _ELEMENT_NS)
        for line, elements in made.items()
        if line in work.lines and elements >= _MIN_ELEMENTS and _builds_from_lists(line)
    }
    if not spent_ns:
        return []
    line, change = heaviest(spent_ns), "torch.from_numpy(np.stack(arrays))"
    return cause.finding(
        "tensor-from-list",
        evidence,
        f"A tensor is built from a list, {round(made[line]):,} elements a step one by one",
        work.host_gain(sum(spent_ns.values()), _SAVED * sum(spent_ns.values())),
        f"Keep the data in arrays or tensors, and use {change} or torch.stack",
        cause.fix("stack-arrays", change),
        work.lines[line].chain,
        wording.time_figure("for each element", spent_ns[line] / made[line]),
    )


def _builds_from_lists(line: Frame) -> bool:
    text = sources.text(line) or ""
    return bool(_CONSTRUCTOR.search(text)) and not re.search(r"(tensor|Tensor)\((np|numpy)\.", text)
