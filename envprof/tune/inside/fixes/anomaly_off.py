"""`anomaly-off`: keeps autograd's anomaly detection off."""

from __future__ import annotations

import torch

from envprof.tune.inside import patching
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal:
    change = job.worded("torch.autograd.set_detect_anomaly(False)", lightning="Trainer(detect_anomaly=False)")
    found = job.finding("anomaly-off")
    line = (found and found.location) or job.seen.anomaly_set_at
    return job.propose("anomaly-off", change, line, promising=job.seen.detects_anomalies)


def apply(setting: int | None) -> None:
    patching.replace(torch, "set_anomaly_enabled", lambda call, *_, **__: call(False))
