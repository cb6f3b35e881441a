"""How often `envprof compare --fail-above 5%` fails identical code and catches a regression of 10%.

    python benchmarks/gate.py [--pairs N] [--keep FOLDER]      record runs, then judge them
    python benchmarks/gate.py --judge FOLDER [--reanalyse]     judge kept runs again

A round is one run of the base job and one of each regression, in shuffled order. A regression is paired with
its round's base, and the base with the one before, so every pair is one run a side. After each round the
regressions are measured in steps that alternate with the base's, and corrected a little for the next one.
"Planted" is the median of those measurements.
Added work on the data and added waiting are a share of the rest of each step, so that they keep their size as
the machine's speed swings. The busy process shares the job's core and comes and goes, so that the two sides
of a pair meet different loads. Runs are forked from a parent that has imported torch, unless --fresh is
given; each has a recording and a run folder of its own.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import json
import math
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
import types
from pathlib import Path
from typing import NamedTuple

LIMIT = 0.05
BATCH = 96
STALL_EVERY = 20
SIZING_TURNS = 16
CORRECTION = 0.25  # of a round's error in size
CONDITIONS = ("quiet", "busy")


class Regression(NamedTuple):
    size: float  # as a share of the step
    guess: float  # at the amount that gives it: a count, or a share of the rest of the step
    phases: tuple[str, ...]  # that may be named as its cause


REGRESSIONS = {
    "operators": Regression(0.10, 32, ("forward", "backward")),
    "data": Regression(0.10, 0.08, ("data",)),
    "waiting": Regression(0.10, 0.07, ("other",)),
    "batch": Regression(0.10, 16, ("forward", "backward", "data")),
    "stalls": Regression(0.10, 8000, ("other",)),
    "harmless": Regression(0.03, 0.025, ("data",)),
}


def make_job():
    """Returns `step(amounts)`, where `amounts` says how much of each regression to add."""
    import torch
    from torch import nn

    extra, numbers = collections.Counter(), itertools.count()
    owed = types.SimpleNamespace(s=0.0, paid_cpu_s=0.0)  # by a regression that sizes itself

    class Rows(torch.utils.data.Dataset):
        inputs, labels = torch.randn(1024, 256), torch.randint(10, (1024,))

        def __len__(self):
            return 100_000

        def __getitem__(self, index):
            if owed.s > 0 and not extra["waiting"]:
                started_s, checksum = time.thread_time(), 0
                for number in range(1000):
                    checksum ^= number
                spent_s = time.thread_time() - started_s
                owed.s, owed.paid_cpu_s = owed.s - spent_s, owed.paid_cpu_s + spent_s
            return self.inputs[index % 1024], self.labels[index % 1024]

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU())
            self.head = nn.Linear(256, 10)

        def forward(self, inputs):
            hidden = self.body(inputs)
            for _ in range(round(extra["operators"])):
                hidden = hidden.neg()
            return self.head(hidden)

    torch.set_num_threads(1)
    model, rows, batches = Model(), Rows(), {}
    optimizer = torch.optim.Adam(model.parameters())

    def step(amounts):
        extra.clear()
        extra.update(amounts)
        began_s, owed.paid_cpu_s = time.thread_time(), 0.0
        size = BATCH + round(extra["batch"])
        if not (batch := next(batches.get(size, iter(())), None)):
            batches[size] = iter(torch.utils.data.DataLoader(rows, batch_size=size))
            batch = next(batches[size])
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch[0]), batch[1])
        if extra["waiting"] and owed.s > 0:
            started_s = clock_s()
            time.sleep(owed.s)
            owed.s -= clock_s() - started_s
        if next(numbers) % STALL_EVERY == 0 and extra["stalls"]:
            time.sleep(extra["stalls"] / 1e6)
        loss.backward()
        optimizer.step()
        share = extra["data"] + extra["harmless"] + extra["waiting"]
        owed.s = share and owed.s + share * (time.thread_time() - began_s - owed.paid_cpu_s)

    return step


@functools.cache
def schedstat(pid):
    path = f"/proc/{pid}/schedstat"
    return os.open(path, os.O_RDONLY) if os.path.exists(path) else None


def clock_s():
    """It stands still while this process queues for a core, so a passing load does not spoil the sizing."""
    stat = schedstat(os.getpid())
    return time.perf_counter() - (0 if stat is None else int(os.pread(stat, 99, 0).split()[1]) / 1e9)


def slowdown(step, amounts, turns):
    """The median change in step time over `turns`, each a few steps without `amounts` and a few with."""
    steps = STALL_EVERY if "stalls" in amounts else 3

    def time_s(given):
        step(given)  # the first step after a change meets other buffers
        started_s = clock_s()
        for _ in range(steps):
            step(given)
        return clock_s() - started_s

    return statistics.median(time_s(amounts) / time_s({}) for _ in range(turns * 3 // steps + 1)) - 1


def measure(amounts, turns, results):
    step = make_job()
    slowdown(step, {}, 2)
    results.put({kind: slowdown(step, {kind: amount}, turns) for kind, amount in amounts.items()})


def size_up(context, amounts, turns, correction):
    """Returns the change that each of `amounts` makes, and then corrects them."""
    results = context.SimpleQueue()
    in_child(context, measure, amounts, turns, results)
    changes = results.get()
    for kind, change in changes.items():
        amounts[kind] *= min(max(REGRESSIONS[kind].size / max(change, 0.005), 0.5), 2) ** correction
    return changes


def profiled(folder, name, amounts, seconds):
    from envprof import bootstrap

    options = {"start": True, "output_path": str(folder), "run_id": name, "quiet": True}
    os.environ["PROF_OPTIONS"] = json.dumps(options)
    bootstrap.arm()
    step = make_job()
    for _ in range(5):  # start-up and the recorded window
        step(amounts)
    until_s = time.monotonic() + seconds
    while time.monotonic() < until_s:
        step(amounts)


def hog(seed):
    """Streams through more memory than the caches hold, for two thirds of the time."""
    chance, block = random.Random(seed), bytearray(64 << 20)
    while True:
        until_s = time.monotonic() + chance.uniform(0.3, 5)
        while time.monotonic() < until_s:
            block.reverse()
        time.sleep(chance.uniform(0.15, 2.5))


@contextlib.contextmanager
def beside(context, condition, seed):
    process = context.Process(target=hog, args=(seed,), daemon=True)
    if condition == "busy":
        process.start()
    try:
        yield
    finally:
        if process.pid:
            process.kill()
            process.join()


def in_child(context, function, *arguments):
    process = context.Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"{function.__name__} ended with status {process.exitcode}")


def record(folder, args):
    os.environ |= {"XDG_STATE_HOME": str(folder / "state"), "OMP_NUM_THREADS": "1"}
    os.environ.pop("PROF_OPTIONS", None)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    context = multiprocessing.get_context("spawn" if args.fresh else "fork")
    if not args.fresh:
        for module in ("torch._dynamo", "envprof.app", "envprof.finish.publish", "envprof.report.html"):
            __import__(module)
    amounts, chance = {kind: REGRESSIONS[kind].guess for kind in args.kinds}, random.Random(0)
    for _ in range(2):
        size_up(context, amounts, 4 * SIZING_TURNS, 1)
    for condition in args.conditions:
        planted = []
        with beside(context, condition, seed=0):
            in_child(context, profiled, folder / condition, "000-base", {}, args.seconds)
            for number in range(1, args.pairs + 1):
                print(f"\r{condition}: round {number} of {args.pairs} ", end="", file=sys.stderr)
                for kind in chance.sample(["base", *amounts], len(amounts) + 1):
                    given = {kind: amounts[kind]} if kind in amounts else {}
                    in_child(
                        context, profiled, folder / condition, f"{number:03}-{kind}", given, args.seconds
                    )
                planted.append(size_up(context, amounts, SIZING_TURNS, CORRECTION))
                (folder / condition / "planted.json").write_text(json.dumps(planted))
    print(file=sys.stderr)


def reanalyse(folder):
    from envprof.finish import publish
    from envprof.store.folder import RunFolder

    for run in folder.glob("*/[0-9]*"):
        for process in RunFolder(run).processes():
            publish.save_process(process)


def pairs(folder, kind):
    bases = sorted(folder.glob("*-base"))
    if kind == "identical":
        return list(itertools.pairwise(bases))
    return [(new.with_name(f"{new.name[:3]}-base"), new) for new in sorted(folder.glob(f"*-{kind}"))]


def names_cause(comparison, kind):
    cause = comparison.cause
    if not (cause and cause.phases) or cause.phases[0] not in REGRESSIONS[kind].phases:
        return False
    if kind == "operators":
        return any(op.kind == "new" and "neg" in op.name.lower() for op in comparison.operators)
    return (cause.kind == "waiting") == (kind in ("waiting", "stalls"))


def judge(folder):
    from envprof.compare import compare

    titles = ("Machine", "Change", "Planted", "Pairs", "Failed", "Cause named", "Undecided", "Passed")
    print(f"| {' | '.join(titles)} | Median estimate |\n|---|---|{'--:|' * 7}")
    remarks = []
    for condition in (name for name in CONDITIONS if (folder / name).exists()):
        sizes = json.loads((folder / condition / "planted.json").read_text())
        for kind in ("identical", *sizes[0]):
            if found := [compare(base, new, limit=LIMIT) for base, new in pairs(folder / condition, kind)]:
                planted = named = "-"
                if kind != "identical":
                    planted = f"{statistics.median(each[kind] for each in sizes):+.1%}"
                    named = sum(each.gate == "failed" and names_cause(each, kind) for each in found)
                gates = collections.Counter(each.gate for each in found)
                estimate = f"{statistics.median(each.change.estimate for each in found):+.1%}"
                counts = (len(found), gates["failed"], named, gates["undecided"], gates["passed"])
                print(f"| {' | '.join(map(str, (condition, kind, planted, *counts, estimate)))} |")
                if kind == "identical":
                    spread = statistics.pstdev(math.log1p(each.measured_change) for each in found)
                    remarks.append(f"{condition}: identical runs' mean steps differ by {spread:.0%} (one SD)")
    print("", *remarks, sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=40, help="of each kind, in each condition")
    parser.add_argument("--seconds", type=float, default=4, help="of steps in a run")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--kinds", nargs="+", choices=REGRESSIONS, default=list(REGRESSIONS)[:3])
    parser.add_argument("--fresh", action="store_true", help="start a new interpreter for each run")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="record into this new folder")
    parser.add_argument("--judge", type=Path, metavar="FOLDER", help="record nothing; judge these runs")
    parser.add_argument("--reanalyse", action="store_true", help="first rebuild summaries from the raw files")
    args = parser.parse_args()
    if args.keep and args.keep.exists():
        parser.error(f"{args.keep} exists already")
    started_s = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.judge or args.keep or Path(scratch)).absolute()
        if not args.judge:
            folder.mkdir(parents=True, exist_ok=True)
            record(folder, args)
        if args.reanalyse:
            reanalyse(folder)
        judge(folder)
    print(f"\n{time.monotonic() - started_s:.0f} s in all")


if __name__ == "__main__":
    main()
