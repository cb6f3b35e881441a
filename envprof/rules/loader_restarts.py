"""`loader-restarts`: a DataLoader is started again for each step, or its workers for each short epoch."""

from __future__ import annotations

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.hotspots import LoopLines
from envprof.analysis.rows import mean
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_PASSES = 5
_SAVED, _SAVED_WITHOUT_WORKERS = 0.98, 0.9


def _explains(found: Finding, other: Finding) -> bool:
    is_at_epoch = other.id == "stall" and "start of an epoch" in other.message
    return (
        is_at_epoch
        or cause.replaces("input-bound", "row-by-row")(found, other)
        or cause.explains("stall")(found, other)
    )


@rule("loader-restarts", needs={"few_steps"}, host_time=True, supersedes=_explains)
def find(evidence: Evidence) -> list[Finding]:
    loader, steps = evidence.loader, evidence.process.steps.count
    if loader is None or loader.passes < _MIN_PASSES:
        return []
    # A pass that runs to its end has one more fetch, which finds nothing.
    is_each_step = loader.fetches < 1.5 * loader.passes and loader.passes >= 0.8 * steps
    if not is_each_step and (not loader.workers or loader.persistent_workers):
        return []
    cost_ns = min(loader.restarts_ns / steps, mean(evidence.rows, "data"))
    if is_each_step and loader.chain:  # the line also stops the workers, as it lets go of the iterator
        loop = evidence.derived(LoopLines)
        cost_ns = max(loop.share(loader.chain[-1]) * loop.step_ns, cost_ns if loader.workers else 0)
    saved = _SAVED if loader.workers else _SAVED_WITHOUT_WORKERS
    gain = cause.loop_gain(evidence, cost_ns, cost_ns * saved, ["data", "other"])
    figures = (
        Figure("passes", loader.passes, "count"),
        wording.time_figure("for each", cost_ns * steps / loader.passes),
    )
    if is_each_step:
        change = "batches = iter(loader) before the loop, and next(batches) in it"
        what = "Each step starts a new pass over the DataLoader, for one batch"
        fix, chain = cause.fix("one-iterator", change), loader.chain
    else:
        change = cause.in_trainers_terms(
            evidence,
            "DataLoader(..., persistent_workers=True)",
            transformers="TrainingArguments(dataloader_persistent_workers=True)",
        )
        epoch = units.counted(round(steps / loader.passes), "step")
        what = f"The DataLoader's workers are started again for each epoch of {epoch}"
        fix = cause.fix("persistent-workers", change)
        chain = cause.setting_line(evidence, r"num_workers\s*=") or loader.chain
    return cause.finding("loader-restarts", evidence, what, gain, f"Use {change}", fix, chain, *figures)
