"""Watches the real calls that start the CUDA driver and initialise Kineto.

A CUDA build of torch needs no GPU for this. A CPU build has no driver, and gets the stand-in's device.
"""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.jobs import TRAINING, calls

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")

EVERY_DETAIL = dict.fromkeys(
    ["record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules", "profile_communication"],
    True,
)
OPTIONS = {
    "default": {},
    "cpu": {"device": "cpu"},
    "no start-up": {"schedule": {"startup": False}},
    "whole process": {"schedule": {"enable_schedule": False}},
    "every detail": {
        **EVERY_DETAIL,
        "profile_framework": "all",
        "parallel_strategy": True,
        "capture_slow": 2,
    },
}


@pytest.fixture(scope="session")
def watched(tmp_path_factory):
    library = tmp_path_factory.mktemp("watch") / "driver_watch.so"
    source = Path(__file__).with_name("driver_watch.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-w", source, "-o", library], check=True)
    return {"LD_PRELOAD": str(library)}


def seen(result):
    return [line.removeprefix("watch: ") for line in result.stdout.splitlines() if line.startswith("watch: ")]


@pytest.mark.parametrize("name", OPTIONS)
def test_neither_starts_before_the_job_has_initialised_its_device(jobs, watched, gpu_env, name):
    # Backward would start the driver by itself, to count the devices that need a thread.
    source = """
        with torch.no_grad():
            for _ in range(108):
                model(torch.ones(8))
        print("watch: the job's own", flush=True)
        with torch.autograd.profiler.profile(use_kineto=True):
            pass
    """
    env = watched if torch.version.cuda else {**watched, **gpu_env}
    result = jobs.run(TRAINING, source, options=OPTIONS[name], env=env)
    first, *later = seen(result)
    assert first == "the job's own"
    assert any(line.startswith("kineto") for line in later)  # so the watch works
    assert ("driver" in later) == bool(torch.version.cuda)
    assert calls(result.process, "aten::addmm") >= 6


def test_the_first_kineto_session_asks_for_the_device(jobs, watched, gpu_env):
    if not torch.version.cuda and torch.__version__ < "2.13":
        pytest.skip("a CPU build before 2.13 never tells Kineto of a device")
    source = """
        import stand_in_gpu
        print("watch: the job's device", flush=True)
        stand_in_gpu.initialise()
        with torch.no_grad():
            for _ in range(3):
                model(torch.ones(8))
    """
    result = jobs.run(TRAINING, source, env={**watched, **gpu_env, "WATCH_DEVICES": "1"})
    lines = seen(result)
    assert (lines[0], [line for line in lines if "kineto" in line]) == (
        "the job's device",
        ["kineto with a device"],
    )
