"""`pointwise-chains`: runs of pointwise kernels, each of which reads and writes whole tensors."""

from __future__ import annotations

import re

import numpy as np

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.trace.arrays import named
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Finding
from envprof.tracefile.model import MISSING

_POINTWISE = re.compile(r"elementwise_kernel")
_MIN_LENGTH = 3


@rule("pointwise-chains", needs={"kernels"})
def find(evidence: Evidence) -> list[Finding]:
    work, replay, view = evidence.work, evidence.work.replay, evidence.work.calls.view
    assert replay
    streams = view.trace.thread[view.work.rows[replay.work]]
    order = replay.work[np.argsort(streams, kind="stable")]
    is_pointwise = named(view.trace, view.work.rows[order], _POINTWISE.search)
    is_pointwise &= ~np.isin(work.calls.top_of_work[order], list(work.optimizer_nodes))
    run = np.cumsum(~is_pointwise)
    lengths = np.bincount(run, is_pointwise)[run] * is_pointwise
    chained = order[lengths >= _MIN_LENGTH]
    if not len(chained):
        return []
    # One kernel remains, and moves about as much as two of them did.
    kept = np.ones(len(view.work.rows))
    kept[chained] = 1.5 / lengths[lengths >= _MIN_LENGTH]
    nodes = np.unique(work.calls.top_of_work[chained])
    calls = work.calls.listed(nodes[nodes != MISSING])
    chains = len(np.unique(run[lengths >= _MIN_LENGTH]))
    change = cause.in_trainers_terms(
        evidence, "torch.compile(model)", transformers="TrainingArguments(torch_compile=True)"
    )
    return cause.finding(
        "pointwise-chains",
        evidence,
        f"{round(len(chained) / work.steps):,} pointwise kernels run in "
        f"{units.counted(round(chains / work.steps), 'chain')} that could be fused",
        work.device_gain(kept, work.host_cuts(calls, 0.6), work.kernels_ns(kept < 1)),
        f"Use {change}",
        cause.fix("compile", change),
        cause.costliest_chain(work, calls),
    )
