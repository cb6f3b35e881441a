"""`frequent-saving`: the job saves or logs in every step, or in every few."""

from __future__ import annotations

import math

from envprof.analysis.evidence import Evidence
from envprof.analysis.hotspots import LoopLines
from envprof.analysis.rows import each, quantile, total
from envprof.analysis.stacks import Chain, Stacks
from envprof.analysis.steps import count
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.store.samples import Frame
from envprof.summary.findings import Finding

_WRITERS = {
    "Saving": (
        "/torch/serialization.py:save",
        "/safetensors/torch.py:save_file",
        ":save_pretrained",
        "/_npyio_impl.py:save",
        "/PIL/Image.py:save",
        ":_save_checkpoint",
        ":save_checkpoint",
    ),
    "Logging": (
        "/tensorboard/writer.py:",
        "/tensorboardX/writer.py:",
        "/wandb/sdk/",
        "/torch/_tensor_str.py:",
        "/logging/__init__.py:",
        "/_histograms_impl.py:",
        "/mlflow/tracking/",
        "/matplotlib/figure.py:savefig",
        "/pandas/core/generic.py:to_csv",
    ),
}
# For each kind: the setting in transformers, the same in Lightning, and a pattern that finds either.
_SETTINGS = {
    "Saving": (
        "TrainingArguments(save_steps=500)",
        "ModelCheckpoint(every_n_train_steps=500)",
        r"save_steps|every_n_train_steps",
    ),
    "Logging": (
        "TrainingArguments(logging_steps=100)",
        "Trainer(log_every_n_steps=100)",
        r"logging_steps|log_every_n_steps",
    ),
}
_PHASES = ("other", "optimizer", "forward")  # hooks that log run in forward
_MAX_PERIOD = 12  # steps. Anything rarer is a `stall`.
_MIN_SAMPLES = 3
_SAVED = 0.99


@rule("frequent-saving", needs={"few_steps"}, host_time=True, supersedes=cause.explains("stall"))
def find(evidence: Evidence) -> list[Finding]:
    """Samples show which lines write, and the clocks what those lines cost."""
    stacks, loop, rows = evidence.derived(Stacks), evidence.derived(LoopLines), evidence.rows
    times = stacks.during(_PHASES)
    outside_ns = each(rows, *_PHASES)
    low_ns, high_ns = (quantile(rows, outside_ns, fraction) for fraction in (0.1, 0.96))
    is_long = outside_ns >= ((low_ns + high_ns) / 2 if high_ns > 2 * low_ns else 0)
    if count(rows[is_long]) * _MAX_PERIOD < count(rows):
        return []
    found, trains = [], bool(total(rows, "backward", "optimizer"))
    for kind, marks in _WRITERS.items():
        writing = [time for time in times if _writes(stacks, time.stack, marks)]
        writing = writing if sum(time.samples for time in writing) >= _MIN_SAMPLES else []
        sampled = [stacks.deepest_chain(time.stack) for time in writing]
        chains = {*sampled, *_traced_writes(evidence, kind)} - {()}
        if not chains:
            continue
        part = sum(time.time_ns for time in writing) / max(sum(time.time_ns for time in times), 1)
        lines = _with_neighbours(loop, {chain[-1] for chain in chains})
        on_lines_ns = sum(map(loop.share, lines)) * loop.step_ns
        cost_ns = max(on_lines_ns, part * total(rows, *_PHASES) / count(rows))
        writing_ns = each(rows, *({time.phase for time in writing} or ["other"]))
        often = "every step" if quantile(rows, writing_ns, 0.25) > cost_ns / 2 else "every few steps"
        transformers, lightning, pattern = _SETTINGS[kind]
        change = cause.in_trainers_terms(
            evidence, "if step % 100 == 0: ...", transformers=transformers, lightning=lightning
        )
        chain = max(chains, key=lambda each: loop.share(each[-1]))
        found += cause.finding(
            "frequent-saving",
            evidence,
            f"{kind} runs in {often}",
            cause.loop_gain(evidence, cost_ns, _SAVED * cost_ns, _PHASES),
            f"Do it less often, with `{change}`",
            cause.fix("save-less-often", change),
            chain if stacks.is_users(chain[-1].file) else cause.setting_line(evidence, pattern) or chain,
            subject=kind.lower(),
            warns_from=1.2 if trains or kind == "Logging" else math.inf,  # inference exists to save results
        )
    return found


def _traced_writes(evidence: Evidence, kind: str) -> list[Chain]:
    """Samples miss Python that holds the GIL for a short time, but the tracer sees its calls."""
    if not evidence.has("traced"):
        return []
    window, act = evidence.window, "save" if kind == "Saving" else "log"
    return [window.chains[found.line] for step in window.steps for found in step.acts if found.act == act]


def _with_neighbours(loop: LoopLines, lines: set[Frame]) -> set[Frame]:
    """Adds the other lines of the same functions, which prepare what is written, unless a function trains."""
    if not loop.traced:
        return lines
    training = (line for line, cost in loop.traced.items() if cost.backward_ns or cost.phase != "other")
    functions = {(line.file, line.function) for line in lines}
    functions -= {(line.file, line.function) for line in training}
    return lines | {line for line in loop.by_phase_ns if (line.file, line.function) in functions}


def _writes(stacks: Stacks, stack: int, marks: tuple[str, ...]) -> bool:
    frames = [frame for frame in stacks.frames(stack) if not stacks.is_users(frame.file)]
    places = [f"{frame.file}:{frame.function}".replace("\\", "/") for frame in frames]
    return any(mark in place for place in places for mark in marks)
