"""Which lines a phase's time belongs to: by probes where they saw it all, else by samples."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.stacks import Chain, Stacks, Weights, added, heaviest, main_line, tidy
from envprof.store.snapshots import Probe

_MAX_EVENT_NS = 500  # what one event can add to a line's time
# Heavy tracing slows brief operators too, through cold caches and the sampler taking the GIL. So this part of
# their time counts as tracing's cost, as long as it is a small part of that cost.
_BRIEF_OPERATOR_NS = 500_000
_COLD_PART = 0.45
_COLD_PART_OF_ADDED = 0.15
_ENOUGH_SAMPLES = 5
_LONG_STRETCH_NS = 20 * MS  # samples see Python that runs this long without calling torch
# A line that runs this often in a step, and this briefly, handles one element at a time.
_MANY_RUNS = 250
_BRIEF_RUN_NS = 40_000


@dataclass(frozen=True)
class Lines:
    """Times in one step. Lines that hold the whole loop are only in `whole_ns`."""

    whole_ns: float
    every: Weights
    python: Weights  # the part that is surely not work on tensors
    unsure: Weights  # the part that may be
    probed: bool

    @property
    def main(self) -> Chain:
        return main_line(self.every, self.whole_ns)


class _Split(NamedTuple):
    every_ns: float = 0
    python_ns: float = 0
    unsure_ns: float = 0


def explain(evidence: Evidence, phases: Sequence[str], usual_ns: float) -> Lines | None:
    """`usual_ns` is the phases' time in a step, by the clocks. None if the evidence shows no lines."""
    probes = [probe for probe in evidence.probes.steps if phases[0] in probe.usual_ns]
    # A probe from before the phase grew to its present length shows other code.
    probes = [p for p in probes if 2 * _usual_ns(p, phases) >= _usual_ns(probes[-1], phases)]
    sampled = None if evidence.may_await_device(phases) else _from_samples(evidence, phases, usual_ns)
    waits = evidence.waiting_ns > usual_ns / 2
    if whole := [probe for probe in probes if not probe.out_of_events and not probe.met_compiled_code]:
        return from_probes(whole, phases)
    if cut := [probe for probe in probes if probe.out_of_events]:
        # The probe ran out of events in a long loop. Samples may show a larger cost later in the phase.
        probed = from_probes(cut, phases, usual_ns)
        seen_ns = statistics.median(sum(s.every_ns for s in _splits(p, phases).values()) for p in cut)
        if not sampled or not sampled.every or heaviest(sampled.every) in probed.every:
            return probed
        # Taking tracing's cost off leaves a loop that fills the phase at about `usual_ns`, not above it.
        if not waits and ("data" in phases or seen_ns > usual_ns / 2):
            return probed
    return sampled if waits or ("data" not in phases and usual_ns >= _LONG_STRETCH_NS) else None


def _usual_ns(probe: Probe, phases: Sequence[str]) -> int:
    return sum(probe.usual_ns.get(phase, 0) for phase in phases)


def from_probes(probes: Sequence[Probe], phases: Sequence[str], scale_to_ns: float | None = None) -> Lines:
    """Each line's median over the probes."""
    each = [_splits(probe, phases) for probe in probes]
    splits = {
        chain: _Split(*map(statistics.median_low, zip(*(s.get(chain, _Split()) for s in each), strict=True)))
        for chain in dict.fromkeys(chain for splits in each for chain in splits)
    }
    whole_ns = sum(split.every_ns for split in splits.values())
    scale = scale_to_ns / whole_ns if scale_to_ns and whole_ns else 1
    splits.pop((), None)
    every, python, unsure = ({chain: split[n] * scale for chain, split in splits.items()} for n in range(3))
    return Lines(whole_ns * scale, every, python, unsure, probed=True)


def _splits(probe: Probe, phases: Sequence[str]) -> dict[Chain, _Split]:
    """Subtracts the time that tracing added, which is known from the steps that were not probed."""
    lines = [line for line in probe.lines if line.phase in phases]
    traced_ns = sum(line.python_ns + line.torch_ns + line.array_ns for line in lines)
    added_ns = max(traced_ns - _usual_ns(probe, phases), 0)
    brief_ns = [line.torch_ns if line.torch_ns < _BRIEF_OPERATOR_NS * line.runs else 0 for line in lines]
    cold = min(_COLD_PART, _COLD_PART_OF_ADDED * added_ns / max(sum(brief_ns), 1))
    events = max(sum(line.events for line in lines), 1)
    event_ns = min((added_ns - cold * sum(brief_ns)) / events, _MAX_EVENT_NS)
    found: dict[Chain, _Split] = {}
    for line, in_brief_ns in zip(lines, brief_ns, strict=True):
        time_ns = line.python_ns + line.torch_ns + line.array_ns - cold * in_brief_ns
        kept = max(1 - event_ns * line.events / max(time_ns, 1), 0.1)
        by_element = line.runs >= _MANY_RUNS and time_ns * kept < _BRIEF_RUN_NS * line.runs
        parts = (time_ns, time_ns, 0) if by_element else (time_ns, line.python_ns, line.array_ns)
        chain = tidy(line.chain) if line.runs else ()
        so_far = found.get(chain, _Split())
        found[chain] = _Split(*(before + ns * kept for before, ns in zip(so_far, parts, strict=True)))
    return found


def _from_samples(evidence: Evidence, phases: Sequence[str], usual_ns: float) -> Lines | None:
    stacks = evidence.derived(Stacks)
    times = stacks.during(phases, slow=False)
    if sum(time.samples for time in times) < _ENOUGH_SAMPLES:
        return None
    scale = usual_ns / sum(time.time_ns for time in times)
    placed = [(stacks[time.stack], time.time_ns * scale) for time in times]
    placed = [(stack, ns) for stack, ns in placed if not stacks.holds_model(stack.chain)]
    return Lines(
        whole_ns=usual_ns,
        every=added((stack.chain, ns) for stack, ns in placed),
        python=added((s.chain, ns) for s, ns in placed if s.in_library and not s.computing),
        unsure=added((s.chain, ns) for s, ns in placed if not s.in_library),
        probed=False,
    )
