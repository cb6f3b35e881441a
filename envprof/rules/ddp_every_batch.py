"""`ddp-every-batch`: DDP reduces the gradients after each micro-batch, and not only after the last."""

from __future__ import annotations

from collections import Counter

from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import mean
from envprof.analysis.trace.devices import is_communication
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding


@rule("ddp-every-batch", needs={"traced"}, supersedes=cause.replaces("exposed-communication"))
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    reducing = [call for call in evidence.window.calls if call.reduces and call.has_backward]
    passes = max(Counter(call.chain for call in reducing).values(), default=0)
    if passes < 2 or (evidence.process.world_size or 0) < 2:
        return []
    needless = 1 - 1 / passes
    if work.on_device:
        gain = work.kernel_gain(is_communication, needless)
    else:
        # What backward takes beyond its own operators is DDP's copying, and the wait for the others.
        own = [
            call
            for call in work.calls.top
            if call.in_backward and not call.is_inside("torch::autograd::AccumulateGrad")
        ]
        reducing_ns = max(mean(evidence.rows, "backward") - 1.1 * work.cost_ns(own), 0)
        gain = work.host_gain(reducing_ns, needless * reducing_ns)
    change = "with model.no_sync(): ..."
    return cause.finding(
        "ddp-every-batch",
        evidence,
        f"DDP reduces the gradients in each of a step's {passes} passes",
        gain,
        f"Run all but the last pass, forward and backward, under `{change}`",
        cause.fix("no-sync", change),
        reducing[0].chain,
        Figure("passes in a step", passes, "count"),
    )
