"""A process that Ray started for its tasks and actors. Ray is never imported from here."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from envprof.capture.compat.patches import Patches
from envprof.capture.launchers import digest
from envprof.originals import os

_FIRST_JOB = "01000000"


@dataclass(frozen=True)
class RayJob:
    key: str
    name: str
    first: bool  # of its cluster: if a script started the cluster, this is that script's job


def is_worker() -> bool:
    return "RAY_RAYLET_PID" in os.environ and "".join(sys.argv[:1]).endswith("default_worker.py")


def job() -> RayJob:
    """Known only once the worker has been given a task."""
    job_id = str(sys.modules["ray"].get_runtime_context().get_job_id())
    cluster = [word for word in sys.argv if word.startswith(("--session-name=", "--cluster-id="))]
    key = digest(sorted(cluster), job_id)
    return RayJob(key, f"ray-{job_id}-{key[:6]}", job_id == _FIRST_JOB)


def after_each_task(callback: Callable[[], None]) -> None:
    """Ray kills its workers when a job ends, so the end of a task is the last safe moment."""
    worker = getattr(sys.modules.get("ray._private.worker"), "Worker", None)
    if original := getattr(worker, "record_task_log_end", None):

        @functools.wraps(original)
        def task_ended(*args: Any, **kwargs: Any) -> Any:
            callback()
            return original(*args, **kwargs)

        Patches().set(worker, "record_task_log_end", task_ended)
