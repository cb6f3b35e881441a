"""`input-bound`: the steps wait for data."""

from __future__ import annotations

import math
import statistics

from envprof import units
from envprof.analysis import lines
from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.rows import mean, median, total
from envprof.analysis.slow_steps import SlowSteps
from envprof.analysis.stacks import Chain, Stacks, main_line
from envprof.analysis.steps import count
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.store.snapshots import Loader
from envprof.summary.findings import Figure, Finding, Severity

_MIN_SHARE = 0.25
_MIN_NS = 2 * MS
_MIN_TOTAL_NS = 100 * MS
# Indexing and stacking tensors costs less than this for each item, and is no fault unless it adds up.
_CHEAP_ITEM_NS = 60_000
_CHEAP_ITEMS_ADD_UP_NS = 20 * MS
_SURE_WAIT_NS = 15 * MS  # a worker that merely lacks a core is late by less


@rule("input-bound", needs={"few_steps"}, host_time=True)
def find(evidence: Evidence) -> list[Finding]:
    stacks, slow = evidence.derived(Stacks), evidence.derived(SlowSteps)
    loader = evidence.loader
    workers = loader.workers if loader else 0
    steady = evidence.rows[~evidence.begins_epoch if workers else ~slow.stalled]
    if not len(steady):
        steady = evidence.rows  # an epoch for each step
    mean_ns = mean(steady, "data")
    usual_ns = mean_ns if workers else median(steady, "data")
    lost_ns = evidence.lost_ns(mean_ns, ["data"], steady)
    share = evidence.share(lost_ns * count(evidence.rows))
    if min(usual_ns, lost_ns) < _MIN_NS or lost_ns * count(steady) < _MIN_TOTAL_NS:
        return []
    if not evidence.reaches(_MIN_SHARE, share, usual_ns * lost_ns / mean_ns, ["data"]):
        return []
    if total(steady, "gc") > total(steady, "data") / 2:
        return []

    figures = [wording.time_figure("wait in a step", mean_ns)]
    chain: Chain = ()
    batches = loader.fetches / max(loader.steps, 1) if loader else 1
    work_ns = usual_ns * max(workers, 1)  # to load one step's data
    severity: Severity | None = None
    if not workers:
        found = lines.explain(evidence, ["data"], usual_ns)
        chain = found.main if found else ()
    elif evidence.probes.workers:
        found = lines.from_probes(evidence.probes.workers, ["data"])
        cut = any(probe.out_of_events for probe in evidence.probes.workers)
        if not cut and found.whole_ns * batches < work_ns / 2:
            severity = None if usual_ns >= _SURE_WAIT_NS and not evidence.may_be_busy else "info"
        else:
            chain = found.main
    elif usual_ns < _SURE_WAIT_NS and evidence.may_be_busy:
        severity = "info"
    if workers and not chain:
        waiting = main_line(stacks.weights(stacks.during(["data"])))
        chain = () if stacks.holds_model(waiting) else waiting
    if loader and loader.batch_size:
        item_ns = work_ns / (batches * loader.batch_size)
        figures.append(wording.time_figure("for each item", item_ns))
        if item_ns < _CHEAP_ITEM_NS and usual_ns < _CHEAP_ITEMS_ADD_UP_NS and not _waits(evidence, usual_ns):
            return []
    rest_ns = mean(steady) - lost_ns
    if loader:
        figures.append(Figure("workers", workers, "count"))
    message = f"Waiting for data {wording.takes(evidence, share)}: {wording.duration(lost_ns)} a step"
    advice = wording.with_gain(evidence, _advice(evidence, loader, work_ns, rest_ns, usual_ns), share)
    return [wording.finding("input-bound", message, advice, share, figures, chain=chain, severity=severity)]


def _waits(evidence: Evidence, usual_ns: float) -> bool:
    """Whether loading in the main process is blocked, as by a read, rather than computing."""
    return not (evidence.loader and evidence.loader.workers) and evidence.waiting_ns > usual_ns / 2


def _workers_wait(evidence: Evidence) -> bool:
    """Whether their fetches are mostly blocked, as by a download."""
    parts = [probe.blocked_share for probe in evidence.probes.workers if probe.blocked_share is not None]
    return bool(parts) and statistics.median(parts) > 0.7


def _advice(
    evidence: Evidence, loader: Loader | None, work_ns: float, rest_ns: float, usual_ns: float
) -> str:
    cheaper = "Make loading cheaper, or do it once and cache the result"
    if loader is None or evidence.machine is None:
        return cheaper
    cores = max(int(evidence.machine.cores_for_rank), 1)
    # Workers that only wait need no core of their own.
    most = 4 * cores if _waits(evidence, usual_ns) or _workers_wait(evidence) else cores
    wanted = max(min(math.ceil(work_ns / max(rest_ns, 1)), most), loader.workers + 1)
    available = units.counted(cores, "core")
    if wanted > most or (most == 1 and not loader.workers):
        return f"{cheaper} (num_workers={loader.workers} with {available}, so more may not help)"
    if wanted > cores:
        available += ", but loading mostly waits"
    return f"Raise num_workers from {loader.workers} to {wanted} ({available}), or make loading cheaper"
