"""The text of `envprof tune`."""

from __future__ import annotations

from envprof import units
from envprof.messages import printable
from envprof.report import findings
from envprof.summary.trials import MIN_GAIN, Trial, Tuning, Untuned

_WORDS = {"no-gain": "no gain", "not-tried": "not tried"}


def render(tuning: Tuning) -> str:
    if tuning.baseline is None:
        return "Interrupted before anything was measured.\n"
    table = _table(tuning.trials, tuning.baseline) if tuning.trials else []
    lines = [f"baseline  {_baseline(tuning.baseline)}", *table, _conclusion(tuning)]
    return "".join(printable(line.rstrip()) + "\n" for line in lines)


def outcome(trial: Trial) -> str:
    """Formats a result as `1.48x (1.41-1.55)`, or `no gain (0.97-1.04)`."""
    words = _WORDS.get(trial.verdict, trial.verdict)
    if trial.speedup is None or trial.interval is None:
        return words
    if trial.verdict == "gain":
        return _factor(trial.speedup, trial.interval)
    return f"{words} {_span(trial.interval)}"


def _factor(speedup: float, interval: tuple[float, float]) -> str:
    return f"{speedup:.2f}x {_span(interval)}"


def _span(interval: tuple[float, float]) -> str:
    return f"({interval[0]:.2f}-{interval[1]:.2f})"


def _baseline(job: Untuned) -> str:
    step = "a call of the model" if job.step_source == "forward" else "a step"
    parts = [
        f"{units.duration(job.step_us)} {step}",
        f"{units.rate(job.samples_per_s)} samples/s" if job.samples_per_s else None,
        f"{job.ranks} ranks" if job.ranks > 1 else None,
        f"{units.duration(job.startup_us)} start-up",
        f"{job.steps} steps in each run",
    ]
    return ", ".join(filter(None, parts))


def _table(trials: list[Trial], baseline: Untuned) -> list[str]:
    heading = ("fix", "speed-up", baseline.compared or "results", "to keep it")
    rows = [(t.fix, outcome(t), t.results if t.speedup else "", _keeping(t)) for t in trials]
    widths = [max(len(row[column]) for row in (heading, *rows)) + 3 for column in range(3)]

    def line(row: tuple[str, ...]) -> str:
        return "".join(cell.ljust(width) for cell, width in zip(row, (*widths, 0), strict=True))

    lines = [line(heading)]
    for trial, row in zip(trials, rows, strict=True):
        lines += [line(row), *(f"    {note}" for note in _notes(trial))]
    return lines


def _keeping(trial: Trial) -> str:
    if trial.verdict != "gain":
        return ""
    if (edit := trial.edit) is None:
        return " + ".join(trial.fixes)
    return f"{findings.file_line(edit.location)}  {edit.change}" if edit.location else edit.change


def _notes(trial: Trial) -> list[str]:
    notes = [trial.reason] if trial.reason else []
    if trial.extra_startup_us:
        cost = "to compile" if "compile" in trial.fixes else "more at start-up"
        notes.append(f"{units.duration(trial.extra_startup_us)} {cost}")
        if trial.payback_steps:
            notes[-1] += f", paid back after {units.counted(trial.payback_steps, 'step')}"
    if trial.verdict == "gain" and trial.raises_memory:
        notes.append(f"peak memory rises {trial.memory_ratio:.1f}x")
    return notes


def _conclusion(tuning: Tuning) -> str:
    trials, best = tuning.trials, tuning.best
    verdicts = {trial.verdict for trial in trials}
    if best:
        text = f"best      {' + '.join(best.fixes)}: {_factor(best.speedup, best.interval)}"
    elif not trials:
        text = "Nothing to gain: none of the fixes suits this job. Its report may name other causes."
    elif verdicts <= {"no-gain", "slower"}:
        text = f"Nothing to gain: no fix that was tried showed more than {MIN_GAIN}x."
    else:
        text = "No gain was shown with the same results." if "gain" in verdicts else "No gain was shown."
        if "inconclusive" in verdicts:
            text += " More --steps, or a quieter machine, would narrow the intervals."
    changing = [trial.fix for trial in trials if trial.verdict == "gain" and trial.results == "changed"]
    if changing and not tuning.allows_changes:
        text += "." if best else ""
        text += f" Left out for changing the results: {', '.join(changing)} (see --allow-changes)."
    return text
