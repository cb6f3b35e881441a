"""`cpu-contention`: the job does not get the cores that it needs."""

from __future__ import annotations

import math

from envprof import units
from envprof.analysis.evidence import MS, Evidence
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding, Severity

_MIN_SHARE = 0.2
_MIN_SHARE_OF_OWN_MAKING = 0.1
_MIN_TOTAL_NS = 100 * MS
_THROTTLED_SHARE = 0.25


@rule("cpu-contention", needs={"steps"}, host_time=True, order=1)
def find(evidence: Evidence) -> list[Finding]:
    machine, share = evidence.machine, evidence.queued_share
    if machine is None or share is None or (machine.queued_ns or 0) < _MIN_TOTAL_NS:
        return []
    queued = share
    if evidence.idle and evidence.idle.share is not None:
        share = min(share, evidence.idle.share)
    threads = (machine.threads or 1) * (machine.ranks_on_cores or machine.local_ranks)
    fitting = max(math.floor(machine.cores_for_rank), 1)
    too_many = (machine.threads or 1) > fitting and threads > math.ceil(machine.cores)
    if share < (_MIN_SHARE_OF_OWN_MAKING if too_many else _MIN_SHARE):
        return []
    cores = f"{machine.cores:.3g} {'core' if machine.cores == 1 else 'cores'}"
    figures = [Figure("threads", threads, "count"), Figure("cores", machine.cores, "count")]
    if machine.throttled_share is not None:
        figures.append(Figure("periods throttled", machine.throttled_share, "share"))
    severity: Severity | None = "info"  # not the code's fault
    if too_many:
        severity, cause = None, f"torch runs {threads} threads on {cores}"
        advice = f"Call torch.set_num_threads({fitting}), or set OMP_NUM_THREADS={fitting}."
    elif (machine.throttled_share or 0) >= _THROTTLED_SHARE:
        cause = f"the container is throttled to {cores}"
        advice = "Raise its CPU limit, or use fewer threads and workers."
    else:
        cause = "the machine is busy"
        advice = (
            "Other processes or workers use the same cores, so times here are longer than on a quiet machine."
        )
        if (machine.threads or 1) > 1:
            fewer = f"OMP_NUM_THREADS={(machine.threads or 1) // 2}"
            advice = (
                f"Other processes use the same cores, so torch's threads wait for each other; try {fewer}."
            )
    message = f"The job waits for a core {units.percent(queued)} of the time: {cause}"
    if share < queued:
        advice += f" The device idles for at most {units.percent(share)} of the time."
    return [wording.finding("cpu-contention", message, advice, share, figures, severity=severity)]
