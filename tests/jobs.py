"""Runs small scripts in a process of their own, as a user would."""

import gzip
import itertools
import json
import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from envprof.reader.load import load_summary
from envprof.summary import encode

CHECKOUT = Path(__file__).parents[1]
# Building one of torch's optimizers imports dynamo, which takes longer than most of these jobs do.
QUICK_OPTIMIZER = """
class Descent(torch.optim.Optimizer):
    def __init__(self, parameters, lr=0.01):
        super().__init__(parameters, {"lr": lr})

    def add_param_group(self, group):
        self.param_groups.append({**self.defaults, **group})

    def zero_grad(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.grad = None

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.add_(parameter.grad, alpha=-self.defaults["lr"])
"""

# A model, an optimizer and `train(steps)`. A step has two aten::addmm.
TRAINING = (
    """
import gc, os, signal, sys, threading, time
gc.disable()  # collecting torch's own objects would take a quarter of the job's time
import torch
from torch import nn
gc.freeze()
gc.enable()
"""
    + QUICK_OPTIMIZER
    + """
torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = Descent(model.parameters())

def train(steps, during=lambda step: None):
    for step in range(steps):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 8)).square().mean()
        during(step)
        loss.backward()
        optimizer.step()
    print(loss.item().hex(), flush=True)
"""
)

# Readings of the machine end the fast path, and a busy machine brings many. This stops them at step 300.
NO_LATE_READINGS = """
from envprof.capture.steps import cadence
cadence._WAIT_NS = cadence._SHORTEST_GAP_NS = cadence._LONGEST_GAP_NS = 10**12
"""


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def run_path(self):
        return self.folder / "envprof-runs" / "latest"

    @property
    def summary(self):
        """summary.json as the job left it."""
        assert (self.run_path / "summary.json").exists(), self.stderr
        return json.loads((self.run_path / "summary.json").read_text())

    @property
    def process(self):
        (process,) = self.summary["processes"]
        return process

    def rebuilt(self):
        """What `envprof report --format json` gives."""
        return json.loads(encode(load_summary([self.run_path])))

    def trace(self, window):
        return json.loads(gzip.decompress((self.run_path / window["trace"]).read_bytes()))


def calls(process, operator):
    return sum(found["calls"] for found in process["operators"] if found["name"] == operator)


def message_ids(process):
    return [message["id"] for message in process["messages"]]


def _hear_ctrl_c():
    """A shell starts its background commands, and so their children, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Jobs:
    def __init__(self, root):
        self.root = root
        self._numbers = itertools.count()

    def start(self, *sources, options=None, env=None, python=(), launcher=(), args=()):
        """Starts job.py, made of `sources`, in a new folder. `options` is a dict, text, or False for none."""
        script = self.root / "job.py"
        script.write_text("".join(map(textwrap.dedent, sources)))
        folder = self.root / f"cwd{next(self._numbers)}"
        folder.mkdir()
        environ = {**os.environ, "PWD": str(folder), **(env or {})}
        if options is not False:
            text = options if isinstance(options, str) else json.dumps({"start": True, **(options or {})})
            environ["PROF_OPTIONS"] = text
        command = [*launcher, sys.executable, *python, str(script), *args]
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, cwd=folder, env=environ, stdout=pipe, stderr=pipe, text=True, preexec_fn=_hear_ctrl_c
        )
        process.folder = folder
        return process

    def wait(self, process, status=0):
        """`status` is the exit status to expect, or None for any."""
        try:
            stdout, stderr = process.communicate(timeout=240)
        finally:
            process.kill()
        assert status in (None, process.returncode), f"status {process.returncode}\n{stderr}"
        return Result(process.returncode, stdout, stderr, process.folder)

    def run(self, *sources, status=0, **arguments):
        return self.wait(self.start(*sources, **arguments), status)
