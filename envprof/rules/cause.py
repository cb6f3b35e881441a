"""What the rules on causes share: when a gain is worth a finding, and how the finding is worded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from envprof import units
from envprof.analysis import sources
from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.rows import mean
from envprof.analysis.stacks import Chain, Stacks, added, heaviest, tidy
from envprof.analysis.work.calls import Call, Calls
from envprof.analysis.work.model import Gain, Work, gain_of
from envprof.rules import wording
from envprof.rules.registry import Supersedes
from envprof.store.samples import Frame
from envprof.summary.findings import Figure, Finding, Fix, Severity

_MIN_SPEEDUP = 1.1
_WARNS_FROM, _CRITICAL_FROM = 1.2, 2
_MIN_SAVED_NS = 150 * MS
_MIN_TRACE_NS = 0.25 * MS  # of work, on the device if there is one
_MIN_DEVICE_SHARE = 0.05
# These say where time goes, but not why.
SYMPTOMS = ("python-overhead", "costly-line", "small-operators", "large-temporaries", "slowdown")


def finding(
    id: str,
    evidence: Evidence,
    what: str,
    gain: Gain,
    remedy: str,
    fix: Fix,
    chain: Sequence[Frame],
    *figures: Figure,
    subject: str | None = None,
    warns_from: float = _WARNS_FROM,
) -> list[Finding]:
    """No finding unless the fix is worth it. Waste on a device that is not the limit only informs."""
    is_run = evidence.has("files")
    if is_run and gain.saved_ns < _MIN_SAVED_NS:
        return []
    if not is_run and (evidence.work.device_ns or evidence.work.step_ns) < _MIN_TRACE_NS:
        return []
    factor = gain.speedup or 1 / (1 - min(gain.saved_share, 0.99))
    wastes_device = gain.of_device and not is_run and gain.saved_share >= _MIN_DEVICE_SHARE
    if factor < _MIN_SPEEDUP and not wastes_device:
        return []
    severity: Severity = "info"
    if factor >= warns_from:
        severity = "critical" if factor >= _CRITICAL_FROM else "warning"
    saves = f"That saves about {units.percent(gain.saved_share)} of the device's work"
    if gain.speedup is None:
        advice = f"{remedy}. {saves}; the gain cannot be predicted."
    elif factor >= _MIN_SPEEDUP:
        advice = f"{remedy}: about {wording.faster(factor)}."
    else:
        advice = f"{remedy}. {saves}, but gains little here."
    if fix.changes_results:
        advice += " This changes the results."
    whole = "the device's time" if gain.of_device else "the loop" if is_run else "the traced time"
    message = f"{what}: {units.percent(gain.share)} of {whole}"
    found = wording.finding(
        id, message, advice, gain.share, list(figures), chain=tidy(chain), severity=severity, subject=subject
    )
    found.speedup, found.fix = gain.speedup, fix
    return [found]


def fix(id: str, change: str, *, changes_results: bool = False) -> Fix:
    return Fix(id=id, change=change, changes_results=changes_results)


def in_trainers_terms(evidence: Evidence, plain: str, **by_trainer: str) -> str:
    """The text for the job's trainer, `transformers` or `lightning`, or else the plain one."""
    trainer = evidence.work.settings.trainer if evidence.has("work") else None
    return by_trainer.get(trainer or "", plain)


def costliest_chain(work: Work, calls: Iterable[Call]) -> Chain:
    """The costliest chain to the calls' costliest line. Calls in backward count for their forward line."""
    weights = added((chain, work.call_ns(call) + 1) for call in calls if (chain := call.chain))
    if not weights:
        return ()
    line = heaviest(added((chain[-1], weight) for chain, weight in weights.items()))
    return heaviest({chain: weight for chain, weight in weights.items() if chain[-1] == line})


def line_of(evidence: Evidence, choose: Callable[[Calls], Iterable[Call]]) -> Chain:
    """For a rule that does not need the work, but names a line if the trace has one."""
    if not evidence.has("work") or evidence.work.calls.view.lines is None:
        return ()
    return tidy(costliest_chain(evidence.work, choose(evidence.work.calls)))


def in_module(calls: Sequence[Call]) -> str:
    return f" in {module}" if calls and (module := calls[0].module) else ""


def setting_line(evidence: Evidence, pattern: str) -> Chain:
    """A setting is made once, before any step, so its line is looked for in the text of the user's files."""
    if not evidence.has("traced"):
        return ()
    stacks = evidence.derived(Stacks)
    files = [frame.file for chain in evidence.window.chains for frame in chain if stacks.is_users(frame.file)]
    found = sources.find(dict.fromkeys([*files, *stacks.user_files]), pattern)
    return (found,) if found else ()


def loop_gain(evidence: Evidence, blamed_ns: float, saved_ns: float, phases: Sequence[str]) -> Gain:
    """For host time in a mean step that the clocks measured."""
    lost = evidence.lost_ns(blamed_ns, phases) / max(blamed_ns, 1)
    whole_ns = mean(evidence.rows) / evidence.loop_share
    return gain_of(blamed_ns * lost, min(saved_ns, blamed_ns * lost), whole_ns, evidence.process.steps.count)


def per_step(work: Work, number: float) -> str:
    times = round(number / work.steps)
    how_often = "once" if times == 1 else f"{times:,} times"
    return f"{how_often} a step" if work.window else how_often


def replaces(*ids: str) -> Supersedes:
    """Supersedes these rules' findings, wherever they are."""
    return lambda found, other: other.id in ids and _is_as_grave(found, other)


def explains(*ids: str) -> Supersedes:
    """Supersedes symptoms and these rules' findings at the same line, on the way to it or in its function."""

    def test(found: Finding, other: Finding) -> bool:
        if other.id not in (*SYMPTOMS, *ids) or not _is_as_grave(found, other) or found.location is None:
            return False
        if other.location is None:
            return other.id == "slowdown"
        here, there = found.location, other.location
        in_one_function = (here.file, here.function) == (there.file, there.function)
        is_beside = in_one_function and here.function not in ("<module>", "main")
        return is_beside or here in other.chain or there in found.chain

    return test


def _is_as_grave(found: Finding, other: Finding) -> bool:
    return found.severity != "info" or other.severity == "info"
