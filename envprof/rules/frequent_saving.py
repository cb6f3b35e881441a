"""`frequent-saving`: the job saves or logs in every step, or in every few."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.analysis.hotspots import LoopLines
from envprof.analysis.rows import each, quantile, total
from envprof.analysis.stacks import Stacks, heaviest
from envprof.analysis.steps import count
from envprof.rules import cause
from envprof.rules.registry import rule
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
        "/mlflow/tracking/",
        "/matplotlib/figure.py:savefig",
        "/pandas/core/generic.py:to_csv",
    ),
}
_MAX_PERIOD = 8  # steps. Anything rarer is a `stall`.
_MIN_SAMPLES = 3
_SAVED = 0.95


@rule("frequent-saving", needs={"few_steps"}, host_time=True, supersedes=cause.explains("stall"))
def find(evidence: Evidence) -> list[Finding]:
    """Samples show which lines write, and the clocks what those lines cost."""
    stacks, loop, rows = evidence.derived(Stacks), evidence.derived(LoopLines), evidence.rows
    times = stacks.during(["other", "optimizer"])
    outside_ns = each(rows, "other", "optimizer")
    is_long = outside_ns > 0.5 * quantile(rows, outside_ns, 0.97)
    if count(rows[is_long]) * _MAX_PERIOD < count(rows):
        return []
    found = []
    for kind, marks in _WRITERS.items():
        writing = [time for time in times if _writes(stacks, time.stack, marks)]
        lines = {chain[-1] for time in writing if (chain := stacks.deepest_chain(time.stack))}
        if sum(time.samples for time in writing) < _MIN_SAMPLES or not lines:
            continue
        part = sum(time.time_ns for time in writing) / sum(time.time_ns for time in times)
        on_lines_ns = sum(map(loop.share, lines)) * loop.step_ns
        cost_ns = max(
            on_lines_ns, part * total(rows, "other", "optimizer") / count(rows) * (on_lines_ns == 0)
        )
        often = "every step" if count(rows[is_long]) > 0.8 * count(rows) else "every few steps"
        field, argument = (
            ("save_steps=500", "ModelCheckpoint(every_n_train_steps=500)")
            if kind == "Saving"
            else ("logging_steps=100", "Trainer(log_every_n_steps=100)")
        )
        change = cause.in_trainers_terms(
            evidence,
            "if step % 100 == 0: ...",
            transformers=f"TrainingArguments({field})",
            lightning=argument,
        )
        chain = heaviest(stacks.weights(writing))
        named = cause.setting_line(
            evidence,
            r"save_steps|every_n_train_steps" if kind == "Saving" else r"logging_steps|log_every_n_steps",
        )
        gain = cause.loop_gain(evidence, cost_ns, _SAVED * cost_ns, ["other", "optimizer"])
        found += cause.finding(
            "frequent-saving",
            evidence,
            f"{kind} runs in {often}",
            gain,
            f"Do it less often, with `{change}`",
            cause.fix("save-less-often", change),
            (named or chain) if stacks.holds_model(chain) else chain,
            subject=kind.lower(),
        )
    return found


def _writes(stacks: Stacks, stack: int, marks: tuple[str, ...]) -> bool:
    frames = (stacks.samples.frames[index] for index in stacks.samples.stacks[stack])
    places = [
        f"{frame.file}:{frame.function}".replace("\\", "/")
        for frame in frames
        if not stacks.is_users(frame.file)
    ]
    return any(mark in place for place in places for mark in marks)
