"""`large-temporaries`: a tensor far larger than its inputs is made, only to be reduced again."""

from __future__ import annotations

import itertools
import math

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.work import formulas
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_GROWTH = 8
_MIN_ELEMENTS = 1_000_000
_EXPANDING = ("repeat", "repeat_interleave", "one_hot", "diag", "diag_embed", "kron", "outer", "im2col")
_REDUCING = formulas.REDUCTIONS.union(
    ("diag", "diagonal", "trace", "topk", "argmin", "any", "all", "matmul", "mm", "logsumexp")
)
_REACH = 8
_SAVED = 0.99


@rule("large-temporaries", needs={"work"}, supersedes=cause.replaces("costly-line"))
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    if not work.calls.view.trace.inputs:
        return []
    order, blamed, largest = work.calls.computing, list[Call](), 0
    for position, call in enumerate(order):
        following = order[position + 1 : position + _REACH]
        elements = _made_elements(call, following)
        if elements < max(_MIN_ELEMENTS, _MIN_GROWTH * call.inputs.largest):
            continue
        users = list(itertools.takewhile(lambda near: near.inputs.largest >= elements, following))  # noqa: B023
        if users and users[-1].base_name in _REDUCING:
            blamed += [call, *users]
            largest = max(largest, elements * call.inputs.element_bytes)
    change = "for part in x.split(size): ..."
    return cause.finding(
        "large-temporaries",
        evidence,
        f"A temporary of {units.size(largest)} is made from far smaller tensors, and reduced again",
        work.gain(Change(work.with_backward(blamed), _SAVED)),
        "Compute only what the result needs, by indexing or a product, or work in parts that fit the cache",
        cause.fix("smaller-temporaries", change),
        cause.costliest_chain(work, work.with_backward(blamed)),
        Figure("temporary", largest, "bytes"),
    )


def _made_elements(call: Call, following: list[Call]) -> int:
    """A trace has no outputs, so some sizes are read from the next operator's input."""
    name = call.base_name
    if name in formulas.POINTWISE:
        return math.prod(formulas.broadcast(*call.inputs.shapes))
    if not following:
        return 0
    # A layer's product may well be wide. One that is followed at once by its reduction is a temporary.
    is_narrowed = name in ("mm", "matmul") and following[0].base_name in ("diag", "trace", "sum", "mean")
    return following[0].inputs.largest if name in _EXPANDING or is_narrowed else 0
