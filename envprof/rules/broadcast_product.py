"""`broadcast-product`: a matrix product written as a broadcast and a sum, or with an expanded operand."""

from __future__ import annotations

import itertools
import math

from envprof.analysis.evidence import Evidence
from envprof.analysis.work import formulas
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_MIN_GROWTH = 4
_MIN_ELEMENTS = 100_000
_BETWEEN = ("pow", "square", "mul", "abs")
_SUMS = ("sum", "mean", "norm", "linalg_vector_norm")
_SAVED = 0.99
_PRODUCT_EFFICIENCY = 0.6


@rule("broadcast-product", needs={"work"}, supersedes=cause.explains("pointwise-chains"))
def find(evidence: Evidence) -> list[Finding]:
    if not evidence.work.calls.view.trace.inputs:
        return []
    return [*_broadcast_and_sum(evidence), *_expanded_operand(evidence)]


def _broadcast_and_sum(evidence: Evidence) -> list[Finding]:
    work, blamed, is_distance = evidence.work, list[Call](), False
    order = work.calls.computing
    for position, call in enumerate(order):
        if call.base_name not in ("mul", "sub") or not call.broadcasts(_MIN_GROWTH, _MIN_ELEMENTS):
            continue
        elements = math.prod(formulas.broadcast(*call.inputs.shapes))
        following = order[position + 1 : position + 4]
        between = list(itertools.takewhile(lambda near: near.base_name in _BETWEEN, following))[:2]
        last = following[len(between) : len(between) + 1]
        if last and last[0].base_name in _SUMS and last[0].inputs.elements(0) == elements:
            blamed += [call, *between, *last]
            is_distance |= call.base_name == "sub"
    change = "torch.cdist(a, b)" if is_distance else "a @ b.transpose(-1, -2), or torch.einsum"
    return cause.finding(
        "broadcast-product",
        evidence,
        f"A {'distance' if is_distance else 'matrix product'} is written as a broadcast and a sum",
        work.gain(Change(work.with_backward(blamed), _SAVED)),
        f"Use {change}",
        cause.fix("matmul", change),
        cause.costliest_chain(work, work.with_backward(blamed)),
        subject="broadcast",
    )


def _expanded_operand(evidence: Evidence) -> list[Finding]:
    """The same matrix stands in every entry of a batch, so one large product would do."""
    work, products, copies = evidence.work, list[Call](), list[Call]()
    order = work.calls.computing
    for position, call in enumerate(order):
        if call.base_name not in ("bmm", "matmul"):
            continue
        shapes = [shape for shape in call.inputs.shapes[:2] if len(shape) > 2 and shape[0] > 1]
        repeats = [
            near
            for near in order[max(position - 2, 0) : position]
            if near.base_name == "repeat"
            and any(near.inputs.elements(0) * shape[0] == math.prod(shape) for shape in shapes)
        ]
        is_expanded = any(
            call.inputs.shape(n) in shapes and call.inputs.strides(n)[:1] == (0,) for n in (0, 1)
        )
        if len(shapes) == 2 and (repeats or is_expanded):
            products.append(call)
            copies += repeats
    if not products:
        return []
    every = work.with_backward([*products, *copies])
    least = [work.least_flops_ns(call, _PRODUCT_EFFICIENCY) for call in work.matrix_calls_in(every)]
    kept = sum(filter(None, least)) / work.steps / max(work.cost_ns(every), 1) if all(least) else 0.5
    change = "x @ weight, with the one matrix as it is"
    return cause.finding(
        "broadcast-product",
        evidence,
        "A matrix is expanded over the batch for a product",
        work.gain(Change(every, min(max(1 - kept, 0), _SAVED))),
        f"Use {change}",
        cause.fix("matmul", change),
        cause.costliest_chain(work, every),
        subject="expanded",
    )
