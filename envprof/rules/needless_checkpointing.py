"""`needless-checkpointing`: activations are computed again, though there is memory to keep them."""

from __future__ import annotations

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_ROOM = 0.5  # of the free memory, which the activations may take


@rule("needless-checkpointing", needs={"traced"})
def find(evidence: Evidence) -> list[Finding]:
    work, window, machine = evidence.work, evidence.window, evidence.machine
    acts = [act for act in window.steps[0].acts if act.act == "checkpoint"]
    if not acts or machine is None:
        return []
    again = work.recomputed_calls
    sizes_bytes = [call.inputs.elements(0) * call.inputs.element_bytes for call in again if not call.is_view]
    kept_bytes, free_bytes = sum(sizes_bytes) / work.steps, machine.memory_left_bytes
    if work.on_device:
        used = evidence.process.profiles.device_memory if evidence.process.profiles else None
        if not used or not machine.device_memory_bytes:
            return []
        free_bytes = machine.device_memory_bytes - used.peak_reserved_bytes
    if free_bytes is None or kept_bytes > _ROOM * free_bytes / (1 if work.on_device else machine.local_ranks):
        return []
    change = cause.in_trainers_terms(
        evidence,
        "layer(x) in place of checkpoint(layer, x)",
        transformers="TrainingArguments(gradient_checkpointing=False)",
    )
    return cause.finding(
        "needless-checkpointing",
        evidence,
        "Gradient checkpointing runs forward again, with memory to spare",
        work.gain(Change(again, 1, host_part=1)),
        f"Keeping the activations would take about {units.size(kept_bytes)} of "
        f"{units.size(free_bytes)} free; use {change}",
        cause.fix("no-checkpointing", change),
        cause.setting_line(evidence, r"gradient_checkpointing(_enable|\s*=\s*True)")
        or window.chains[acts[0].line],
        Figure("activations", kept_bytes, "bytes"),
        Figure("free", free_bytes, "bytes"),
    )
