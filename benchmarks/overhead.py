"""What envprof costs a job, beside the same job unprofiled and under a hand-written torch.profiler.

    python benchmarks/overhead.py [--rounds N]

Every figure is the median difference within pairs that ran back to back, in alternating order.
"""

import argparse
import json
import operator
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


def steady(rounds):
    """Runs inside a profiled job, and takes the hooks out and puts them back every few steps."""
    import torch

    from envprof.capture import dispatch, lifecycle

    torch.set_num_threads(1)
    (recording,) = dispatch.recordings

    def compare(step, steps, pairs, then=int):
        """Seconds a step without the hooks, what they add, and the 95% interval of that median."""
        patched = [patch for patch in lifecycle._patches._made if callable(patch[2])]
        seconds = {False: [], True: []}
        for on in alternating([False, True], pairs):
            for owner, name, original, wrapper in patched:
                setattr(owner, name, wrapper if on else original)
            step()  # the first after a switch is slow on both sides
            began = time.perf_counter()
            for _ in range(steps):
                step()
            then()
            seconds[on].append((time.perf_counter() - began) / steps)
        for owner, name, _, wrapper in patched:
            setattr(owner, name, wrapper)
        added = sorted(map(operator.sub, seconds[True], seconds[False]))
        spread = (added[pairs // 2 + round(pairs**0.5)] - added[pairs // 2 - round(pairs**0.5)]) / 2
        return statistics.median(seconds[False]), statistics.median(added), spread

    def training(model, batch, warm_up=50):
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        batches = iter(torch.utils.data.DataLoader(range(10**9), collate_fn=lambda _: batch))

        def step():
            optimizer.zero_grad()
            model(next(batches)).sum().backward()
            optimizer.step()

        for _ in range(warm_up):
            step()
        return step

    def threads_share(step, seconds):
        others_s, began = time.process_time() - time.thread_time(), time.perf_counter()
        while time.perf_counter() - began < seconds:
            step()
        return (time.process_time() - time.thread_time() - others_s) / (time.perf_counter() - began)

    model = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(8)])
    rows = 256
    for _ in range(3):
        step, began = training(model, torch.ones(rows, 256), warm_up=10), time.perf_counter()
        for _ in range(20):
            step()
        rows = round(rows * 0.01 * 20 / (time.perf_counter() - began))
    step = training(model, torch.ones(rows, 256), warm_up=10)
    early, _, late = threads_share(step, 6), threads_share(step, 6), threads_share(step, 20)
    print(f"envprof's threads {late:.2%} of wall time, and {early:.2%} in the first seconds  (<= 0.5%)")

    base, added, spread = compare(step, 2, rounds * 200)
    print(f"hooks, long step  {added / base:.2%} +- {spread / base:.2%} of {base * 1e3:.1f} ms")
    print(f"all together      {added / base + late:.2%}  (< 1%)")

    # With the sums that the writing thread does for these steps.
    step = training(torch.nn.Linear(2, 2), torch.ones(1, 2))
    base, added, spread = compare(step, 40, rounds * 30, then=recording.cruising.catch_up)
    print(f"hooks, short step {added * 1e6:.0f} +- {spread * 1e6:.0f} us on {base * 1e6:.0f} us  (<= 50 us)")

    nested = torch.nn.Sequential(*[torch.nn.Identity() for _ in range(1000)])
    base, added, spread = compare(lambda: nested(None), 3, rounds * 20)
    print(f"module call       {added * 1e3:.2f} +- {spread * 1e3:.2f} us on {base * 1e3:.2f} us  (<= 1 us)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--steady", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.steady:
        steady(args.rounds)
        return
    with tempfile.TemporaryDirectory() as folder:
        unset(folder, args.rounds)
        whole_job(folder, args.rounds)
        print(
            run([os.path.abspath(__file__), "--steady", f"--rounds={args.rounds}"], folder, profiled=True),
            end="",
        )


if __name__ == "__main__":
    main()
