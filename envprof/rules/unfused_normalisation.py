"""`unfused-normalisation`: a normalisation written as means, a root and a division."""

from __future__ import annotations

import itertools

from envprof.analysis.evidence import Evidence
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_FIRST_PARTS = {"mean", "var", "std", "var_mean", "pow", "square"}
_PARTS = _FIRST_PARTS | {"sub", "add", "mul", "div", "sqrt", "rsqrt", "to", "type_as"}
_LONGEST = 14
_SAVED = 0.75


@rule("unfused-normalisation", needs={"work"}, supersedes=cause.explains("pointwise-chains"))
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    if not work.calls.named("sqrt", "rsqrt", "std"):
        return []
    blamed: list[Call] = []
    times, is_centred = 0, False
    for is_part, group in itertools.groupby(
        work.calls.computing, lambda call: call.base_name in _PARTS and call.node not in work.optimizer_nodes
    ):
        if not is_part:
            continue
        run = list(itertools.dropwhile(lambda call: call.base_name not in _FIRST_PARTS, group))[:_LONGEST]
        used = {call.base_name for call in run}
        # On the CPU, torch's RMS norm is these same operators.
        if (
            used & {"mean", "var", "var_mean"}
            and used & {"sqrt", "rsqrt", "std"}
            and used & {"div", "mul"}
            and ("sub" in used or work.on_device)
        ):
            blamed += run
            times, is_centred = times + 1, is_centred or "sub" in used
    change = f"torch.nn.functional.{'layer_norm' if is_centred else 'rms_norm'}(x, x.shape[-1:], weight)"
    return cause.finding(
        "unfused-normalisation",
        evidence,
        f"A normalisation{cause.in_module(blamed)} is written as separate operators, "
        f"{cause.per_step(work, times)}",
        work.gain(Change(work.with_backward(blamed), _SAVED, host_part=_SAVED)),
        f"Use {change}, or the built-in layer that matches it",
        cause.fix("fused-normalisation", change),
        cause.costliest_chain(work, work.with_backward(blamed)),
    )
