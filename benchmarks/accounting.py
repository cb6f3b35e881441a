"""Holds envprof's account of a job against the job's own timers, and measures what the traced steps cost.

    python -m benchmarks.accounting [--rounds N]

The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import overhead

PRELUDE = """
import collections, contextlib, json, queue, threading, time
import torch
from torch import nn

torch.set_num_threads(1)
spent = collections.Counter()

@contextlib.contextmanager
def timed(name):
    began = time.perf_counter()
    yield
    spent[name] += time.perf_counter() - began

model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
x = torch.randn(256, 256)

def update():
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()

def infer(calls, batch=x):
    with torch.no_grad():
        for _ in range(calls):
            model(batch)
"""

# Each times the parts of `wall` that it has.
WALL = {
    "evaluation": """
for step in range(600):
    with timed("steps"):
        update()
    if step % 100 == 50:
        with timed("evaluation"):
            infer(200)
with timed("after"):
    time.sleep(1)
""",
    "rollouts": """
for _ in range(12):
    with timed("evaluation"):
        for _ in range(2000):
            infer(1, x[:1])
            sum(range(3000))
    with timed("steps"):
        for _ in range(40):
            update()
""",
    "inference after training": """
with timed("steps"):
    for _ in range(500):
        update()
with timed("evaluation"):
    infer(1500)
""",
    "server": """
requests = queue.Queue()
def send():
    for _ in range(100):
        time.sleep(0.04)
        requests.put(torch.randn(2048, 256))
threading.Thread(target=send).start()
for _ in range(100):
    with timed("idle"):
        batch = requests.get()
    with timed("steps"):
        infer(1, batch)
""",
}

# In each, the marked line costs what `line` times.
LINES = {
    "Python": """
for step in range(300):
    with timed("loop"):
        update()
        with timed("line"):
            sum(map(abs, range(200_000)))  # the line
""",
    "small operators": """
for step in range(300):
    with timed("loop"):
        update()
        with timed("line"):
            [float(row[0] + 1) for row in x.view(2048, -1)]  # the line
""",
    "forward and backward": """
wide = nn.Linear(256, 2048)
for step in range(300):
    with timed("loop"):
        update()
        with timed("line"):
            loss = wide(x).tanh().sum()  # the line
            loss.backward()
""",
    "every tenth step": """
for step in range(400):
    with timed("loop"):
        update()
        if step % 10 == 9:
            with timed("line"):
                torch.linalg.svdvals(torch.randn(700, 700))  # the line
""",
}


def run(source, folder, options):
    """What the job printed last, as JSON, and the seconds that its process took."""
    script = Path(folder, "job.py")
    script.write_text(source)
    environ = {**os.environ, "XDG_STATE_HOME": folder, "PROF_OPTIONS": json.dumps(options)}
    began = time.perf_counter()
    done = subprocess.run([sys.executable, script], cwd=folder, env=environ, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]), time.perf_counter() - began


def timers_and_process(body, folder):
    timers, _ = run(f"{PRELUDE}{body}print(json.dumps(spent))", folder, {"start": True})
    return timers, json.loads(Path(folder, "envprof-runs/latest/summary.json").read_text())["processes"][0]


def wall(folder):
    for name, body in WALL.items():
        timers, process = timers_and_process(body, folder)
        for part, own_s in timers.items():
            error = process["wall"][f"{part}_us"] / 1e6 / own_s - 1
            print(f"{name:26}{part:12}{own_s:6.2f} s by the job, {error:+6.1%} in wall  (within 10%)")
            yield abs(error) <= 0.1


def lines(folder):
    for name, body in LINES.items():
        timers, process = timers_and_process(body, folder)
        own, top = timers["line"] / timers["loop"], process["hotspots"][0]
        print(
            f"{name:26}{own:4.0%} by the job, {top['share']:4.0%} at {top['source'][:30]}  (within 10 points)"
        )
        yield "# the line" in top["source"] and abs(top["share"] - own) <= 0.1


def tracing(folder, rounds):
    spent_s = {True: [], False: []}
    for traces in overhead.alternating(list(spent_s), rounds):
        spent_s[traces].append(run(overhead.JOB, folder, {"start": True, "hotspots": traces})[1])
    added_s = overhead.paired(*spent_s.values())
    print(f"tracing two steps of 4,400 operators, with its analysis: {added_s:+.2f} s  (<= 1.5 s)")
    yield added_s <= 1.5


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        met = [*wall(folder), *lines(folder), *tracing(folder, rounds)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
