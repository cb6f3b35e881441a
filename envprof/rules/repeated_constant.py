"""`repeated-constant`: a function computes the same tensor in every step."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import Chain, function_of, heaviest
from envprof.analysis.work.model import LineCost, Work
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Finding


@rule(
    "repeated-constant",
    needs={"traced"},
    supersedes=cause.explains(
        "float64", "broadcast-product", "tensor-from-list", "pointwise-chains", "input-bound"
    ),
)
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    below = {chain: _lines_of(work, chain) for chain in evidence.window.values.constants if len(chain) > 1}
    spent_ns = {chain: sum(map(work.line_ns, costs)) for chain, costs in below.items() if costs}
    if not spent_ns:
        return []
    chain = heaviest(spent_ns)
    function, cost_ns = chain[-1].function, spent_ns[chain]
    return cause.finding(
        "repeated-constant",
        evidence,
        f"{function} computes the same tensor in every step",
        work.step_gain(cost_ns, cost_ns),
        "Compute it once: cache the function, or keep the result in a buffer",
        cause.fix("cache-constant", f"@functools.cache on {function}"),
        max(below[chain], key=work.line_ns).chain,
        wording.time_figure("in a step", cost_ns),
        subject=function,
    )


def _lines_of(work: Work, chain: Chain) -> list[LineCost]:
    """The lines of the function in which the chain ends, and of its callees."""
    depth, function = len(chain), function_of(chain)
    return [
        cost
        for cost in work.lines.values()
        if cost.chain[: depth - 1] == chain[:-1]
        and len(cost.chain) >= depth
        and function_of(cost.chain[:depth]) == function
    ]
