"""A process that Ray started for its tasks and actors. Ray is never imported from here."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from envprof.launch.launchers import digest
from envprof.originals import os

_FIRST_JOB = "01000000"


@dataclass(frozen=True)
class RayJob:
    key: str
    name: str
    first: bool  # the cluster's first job, which belongs to the script that started the cluster, if one did


def is_worker() -> bool:
    return "RAY_RAYLET_PID" in os.environ and "".join(sys.argv[:1]).endswith("default_worker.py")


def job() -> RayJob:
    """Known only once the worker has been given a task."""
    job_id = str(sys.modules["ray"].get_runtime_context().get_job_id())
    cluster = [word for word in sys.argv if word.startswith(("--session-name=", "--cluster-id="))]
    key = digest(sorted(cluster), job_id)
    return RayJob(key, f"ray-{job_id}-{key[:6]}", job_id == _FIRST_JOB)
