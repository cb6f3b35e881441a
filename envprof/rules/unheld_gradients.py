"""`unheld-gradients`: gradients are computed that no optimizer uses."""

from __future__ import annotations

import numpy as np

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change, Work
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_SHARED_SAVED = 0.45  # a layer's backward pass is one product for its input and one for its weights


@rule("unheld-gradients", needs={"traced"})
def find(evidence: Evidence) -> list[Finding]:
    work, window = evidence.work, evidence.window
    found = []
    for unused in window.unused_gradients:
        gain = work.gain(
            Change(_nodes(work, unused.needless_nodes), 1, host_part=1),
            Change(_nodes(work, unused.shared_nodes), _SHARED_SAVED),
        )
        tensors, change = units.counted(unused.tensors, "parameter"), "module.requires_grad_(False)"
        if unused.is_held:
            what = (
                f"This backward pass computes gradients for {tensors} whose optimizer does not step after it"
            )
            remedy = f"Detach that model's output, or freeze it for this pass with {change}"
            chain = unused.chain
        else:
            what = f"Backward computes gradients for {tensors} that no optimizer holds"
            remedy = f"Freeze them with {change}, or give them to the optimizer if they should learn"
            chain = next((use.chain for use in window.optimizers if use.chain), unused.chain)
        # In a GAN, the generator's pass has such gradients by design, so only a large loss is a warning.
        found += cause.finding(
            "unheld-gradients",
            evidence,
            what,
            gain,
            remedy,
            cause.fix("freeze", change),
            chain,
            Figure("elements", unused.elements, "count"),
            warns_from=1.35 if unused.is_held else 1.2,
        )
    return found


def _nodes(work: Work, listed: list[int]) -> list[Call]:
    """Only the first traced step's nodes are listed. The second makes the same ones, with later numbers."""
    calls, nodes = work.calls, work.calls.autograd_nodes
    numbers = calls.view.autograd.sequence[nodes] - calls.nodes_per_step * calls.step_of_node[nodes]
    return calls.listed(nodes[np.isin(numbers, listed)])
