"""What envprof costs a job, beside the same job unprofiled and under a hand-written torch.profiler.

    python benchmarks/overhead.py [--rounds N]

Every figure is the median difference within pairs that ran back to back, in alternating order.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

# A step of about 4,000 operators. It prints when it passed each milestone.
JOB = """
import contextlib, json, sys, time
began = time.time()
import torch
imported = time.time()
torch.set_num_threads(1)
model = torch.nn.Sequential(*[torch.nn.Linear(16, 16) for _ in range(46)])
optimizer = torch.optim.Adam(model.parameters())
x = torch.ones(4, 16)
profile = contextlib.nullcontext()
if sys.argv[1:]:
    def save(profile):
        profile.export_chrome_trace("trace.json.gz")
        print(profile.key_averages().table(), file=sys.stderr)
    schedule = torch.profiler.schedule(skip_first=1, wait=0, warmup=1, active=3, repeat=1)
    profile = torch.profiler.profile(schedule=schedule, on_trace_ready=save)
ready = time.time()
with profile:
    for _ in range(20):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
        if sys.argv[1:]:
            profile.step()
print(json.dumps({"start": imported - began, "loop": time.time() - ready, "exit": time.time()}))
"""


def alternating(kinds, rounds):
    for number in range(rounds):
        yield from kinds if number % 2 else reversed(kinds)


def paired(of, against):
    return statistics.median(one - other for one, other in zip(of, against, strict=True))


def run(arguments, folder, *, profiled):
    environ = {name: value for name, value in os.environ.items() if not name.startswith("PROF_")}
    environ |= {"XDG_STATE_HOME": folder} | ({"PROF_OPTIONS": '{"start":true}'} if profiled else {})
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environ, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def unset(folder, rounds):
    site = sysconfig.get_path("purelib")
    Path(folder, "empty.pth").touch()
    script = (
        "import site, sys, time; t = time.perf_counter(); site.addpackage(*sys.argv[1:], set()); "
        "print(time.perf_counter() - t)"
    )
    spent = {(site, "envprof.pth"): [], (folder, "empty.pth"): []}
    for kind in alternating(list(spent), rounds * 3):
        spent[kind].append(float(run(["-S", "-c", script, *kind], folder, profiled=False)))
    ours, empty = map(statistics.median, spent.values())
    print(f"variable unset    envprof.pth {ours * 1e3:.2f} ms, an empty one {empty * 1e3:.2f} ms  (< 1 ms)")


def whole_job(folder, rounds):
    runs = {"plain": [], "envprof": [], "torch.profiler": []}
    for kind in alternating(list(runs), rounds):
        by_hand = ["by hand"] if kind == "torch.profiler" else []
        times = json.loads(run(["-c", JOB, *by_hand], folder, profiled=kind == "envprof"))
        runs[kind].append(times | {"exit": time.time() - times["exit"]})
    (process,) = json.loads(Path(folder, "envprof-runs/latest/summary.json").read_text())["processes"]
    print(f"job of 20 steps with {sum(o['calls'] for o in process['operators']) // 3:,} operators each")
    titles = {
        "start": ("at start-up", "(<= 0.4 s)"),
        "loop": ("in the loop", ""),
        "exit": ("at exit", "(<= 1 s)"),
    }
    for part, (title, target) in titles.items():
        plain, ours, theirs = ([times[part] for times in each] for each in runs.values())
        print(
            f"  {title:15} envprof {paired(ours, plain):+.2f} s, "
            f"torch.profiler {paired(theirs, plain):+.2f} s, on {statistics.median(plain):.2f} s  {target}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        unset(folder, args.rounds)
        whole_job(folder, args.rounds)
        steady = Path(__file__).resolve().with_name("steady.py")
        print(run([str(steady), str(args.rounds)], folder, profiled=True), end="")


if __name__ == "__main__":
    main()
