"""`out-of-memory`: the job ran out of memory, and this is what filled it."""

from __future__ import annotations

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.store.samples import Frame
from envprof.summary.findings import Figure, Finding

_ADVICE = {
    "activations": "Use a smaller batch with gradient accumulation, gradient checkpointing, or autocast",
    "optimizer": "Use an optimizer with less state, or shard it, as with FSDP",
    "parameters": "Use a lower precision, or shard the model, as with FSDP",
    "gradients": "Freeze what need not learn, or shard the model, as with FSDP",
    "other": "Look for tensors that are kept, such as outputs, data or a cache",
}


@rule("out-of-memory", needs={"files"}, order=-3)
def find(evidence: Evidence) -> list[Finding]:
    memory = evidence.process.memory_by_kind
    if memory is None or not memory.out_of_memory:
        return []
    parts_bytes = [(kind, size) for kind, size in memory.parts_bytes().items() if size]
    ranked = sorted(parts_bytes, key=lambda part: -part[1])
    top = memory.lines[0].location if memory.lines and ranked[0][0] == "activations" else None
    held = ", ".join(f"{kind} {units.size(size)}" for kind, size in ranked)
    largest = ranked[0][0]
    if memory.activations_bytes is None:
        held, largest = f"{held}, and activations, whose size this torch does not show", "activations"
    return [
        wording.finding(
            "out-of-memory",
            f"The job ran out of memory, holding {held}",
            f"{_ADVICE[largest]}." + (" This line holds the most activations." if top else ""),
            None,
            [Figure(kind, size, "bytes") for kind, size in ranked],
            chain=[Frame(top.file, top.line, top.function)] if top else (),
            severity="critical",
        )
    ]
