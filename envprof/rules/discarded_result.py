"""`discarded-result`: a layer's output is computed for every position, and all but a slice is thrown away."""

from __future__ import annotations

import math

from envprof.analysis.evidence import Evidence
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_MIN_ELEMENTS = 100_000


@rule("discarded-result", needs={"traced"})
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    order, blamed, kept = work.calls.computing_and_views, list[Call](), 1.0
    # Where a model's call ends the step, the slice is taken in the next one.
    for position, call in enumerate(order):
        if call.base_name != "linear" or len(source := call.inputs.shape(0)) != 3:
            continue
        result, following = (*source[:2], *call.inputs.shape(1)[:1]), order[position + 1 :]
        if math.prod(result) < _MIN_ELEMENTS or not following or not following[0].is_view:
            continue
        repeats = (n for n, each in enumerate(following) if each.name == call.name and each.line == call.line)
        later = following[: next(repeats, len(following))]
        uses = [each.base_name for each in later if each.inputs.largest == math.prod(result)]
        if uses.count("select") == 1 and set(uses) <= {"select", "slice", "detach"}:
            blamed += [
                each for each in order if each.line == call.line and each.inputs.shapes == call.inputs.shapes
            ]
            kept = 1 / source[1]
            break
    change = "head(hidden[:, -1])"
    return cause.finding(
        "discarded-result",
        evidence,
        "A layer's output is computed for every position, but only one is used",
        work.gain(Change(work.with_backward(blamed), 1 - kept)),
        f"Select the position first, as in {change}",
        cause.fix("select-positions", change),
        blamed[0].chain if blamed else (),
        warns_from=1.4,
    )
