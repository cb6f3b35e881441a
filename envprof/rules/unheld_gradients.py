"""`unheld-gradients`: gradients are computed for parameters that no optimizer holds."""

from __future__ import annotations

import numpy as np

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_SHARED_SAVED = 0.45  # a layer's backward pass is one product for its input and one for its weights


@rule("unheld-gradients", needs={"traced"})
def find(evidence: Evidence) -> list[Finding]:
    work, unheld = evidence.work, evidence.window.unheld
    if unheld is None:
        return []
    nodes = work.calls.autograd_nodes
    numbers = work.calls.view.autograd.sequence[nodes]
    needless, shared = (
        work.calls.listed(nodes[np.isin(numbers, listed)])
        for listed in (unheld.needless_nodes, unheld.shared_nodes)
    )
    # Only the first traced step's nodes are listed. Each step makes the same ones, with later numbers.
    period = work.calls.nodes_per_step
    later = [
        work.calls.listed(nodes[np.isin(numbers - period, listed)]) if period else []
        for listed in (unheld.needless_nodes, unheld.shared_nodes)
    ]
    change = "module.requires_grad_(False)"
    chains = [use.chain for use in evidence.window.optimizers if use.chain]
    return cause.finding(
        "unheld-gradients",
        evidence,
        f"Backward computes gradients for {units.counted(unheld.tensors, 'parameter')} that no "
        "optimizer holds",
        work.gain(
            Change([*needless, *later[0]], 1, host_part=1), Change([*shared, *later[1]], _SHARED_SAVED)
        ),
        f"Freeze them with {change}, or give them to the optimizer if they should learn",
        cause.fix("freeze", change),
        chains[0] if chains else cause.costliest_chain(work, needless),
        Figure("elements", unheld.elements, "count"),
    )
