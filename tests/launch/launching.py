"""Runs real launchers. Their servers listen on every interface, so they get a network with only loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.jobs import TRAINING, Result

_LOOPBACK_ONLY = ["unshare", "--user", "--map-root-user", "--net"]

# `together()` trains a rank of a real process group.
RANK = (
    TRAINING
    + """
import torch.distributed as dist

def together(steps=8, during=lambda step: None, **meeting):
    dist.init_process_group("gloo", **meeting)
    shared = torch.zeros(1)  # torch 2.6 can deadlock if gloo frees a tensor while the group is destroyed
    train(steps, lambda step: (dist.all_reduce(shared), during(step)))
    dist.barrier()
    dist.destroy_process_group()
"""
)


def shell(folder, commands, *sources, options=None, env=None, status=0, isolated=True):
    """Runs a launch script in `folder`, beside a job.py made of `sources`."""
    if (
        isolated
        and subprocess.run(
            ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin; "$@" ip link set lo up', "-", *_LOOPBACK_ONLY]
        ).returncode
    ):
        pytest.skip("needs a network namespace and iproute2")
    (folder / "job.py").write_text("".join(map(textwrap.dedent, sources)))
    environ = {
        **os.environ,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin", "/sbin"]),
        "PWD": str(folder),
        "PROF_OPTIONS": json.dumps({"start": True, **(options or {})}),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        **(env or {}),
    }
    script = "ip link set lo up\n" * isolated + textwrap.dedent(commands)
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        [*_LOOPBACK_ONLY * isolated, "bash", "-ec", script],
        cwd=folder,
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        text=True,
        start_new_session=True,
    )
    try:
        stdout, stderr = process.communicate(timeout=400)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == status, stderr
    return Result(process.returncode, stdout, stderr, folder)


def runs(output):
    return sorted(path for path in output.iterdir() if path.name != "latest")


def summaries_printed(result):
    return sum(line.startswith("saved ") for line in result.stderr.splitlines())


def members(summary):
    return [(p["rank"], p["world_size"], p["attempt"], p["status"]) for p in summary["processes"]]


def assert_one_run(result, size=2):
    """One folder, one printed summary, and each rank once with its own trace."""
    (run,) = runs(result.folder / "envprof-runs")
    summary = result.summary
    assert members(summary) == [(rank, size, 0, "finished") for rank in range(size)], result.stderr
    assert (summary["run_id"], summary["missing_ranks"], summary["messages"]) == (run.name, [], [])
    assert (result.stderr.count("envprof:"), summaries_printed(result)) == (1, 1), result.stderr
    assert (run / "report.html").exists()
    for process in summary["processes"]:
        traces = [result.trace(window) for window in process["windows"]]
        assert traces[-1]["distributedInfo"]["rank"] == process["rank"]
    return summary
