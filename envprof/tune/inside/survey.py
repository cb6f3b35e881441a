"""At the end of the profiled run, asks each fix whether it suits the job."""

from __future__ import annotations

import sys
from pathlib import Path

import psutil

from envprof.capture.runtime import interpreter
from envprof.capture.runtime.cgroups import Cgroups
from envprof.launch import torch_state
from envprof.originals import os
from envprof.reader.load import load_summary
from envprof.summary.trials import FIX_IDS
from envprof.tune.inside import fixes
from envprof.tune.inside.job import Job
from envprof.tune.inside.observed import seen
from envprof.tune.protocol import Survey

_TRAINERS = {"transformers": "transformers", "lightning": "lightning", "pytorch_lightning": "lightning"}


def survey(run: Path) -> Survey:
    summary = load_summary([run])
    process = next(each for each in summary.processes if each.pid == os.getpid())
    parameter = next((each for model in seen.models.values() for each in model.parameters()), None)
    job = Job(
        process=process,
        findings=summary.findings,
        seen=seen,
        device="cpu" if parameter is None else parameter.device.type,
        cores=_cores() / (torch_state.distributed_rank() or (0, 1))[1],
        trainer=_trainer(),
    )
    return Survey(
        proposals=[proposal for fix in FIX_IDS if (proposal := fixes.load(fix).propose(job))],
        step_us=process.steps.mean_us or 0,
        samples_per_step=process.throughput.samples_per_step if process.throughput else None,
        step_source=process.steps.source,
        device=job.device,
    )


def _cores() -> float:
    """Two hardware threads of one core count as one, as they do for torch."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed, Cgroups().cores or allowed)


def _trainer() -> str | None:
    """The library whose loop has called this."""
    modules = (str(frame.f_globals.get("__name__")) for frame in interpreter.outwards(sys._getframe()))
    packages = (name.partition(".")[0] for name in modules if name.endswith(".trainer"))
    return next(filter(None, map(_TRAINERS.get, packages)), None)
