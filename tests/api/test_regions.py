"""Regions, marks and steps in a profiled job."""

import collections
import itertools
import math
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envprof.analysis.profiles import percentile_us
from envprof.store import snapshots
from tests.jobs import TRAINING, message_ids

SIMPLE = {"profiler": "simple"}
# Sleeps overrun on a busy machine, so these jobs move envprof's clock by hand.
HAND_CLOCK = """
import os
from envprof import originals
now_ns = originals.perf_counter_ns()
originals.perf_counter_ns = originals.time.perf_counter_ns = lambda: now_ns
def spend(ms):
    global now_ns
    now_ns += ms * 1_000_000
"""


def regions(process, kind="region"):
    return {found["name"]: found for found in process["regions"] if found["kind"] == kind}


def test_calls_times_and_shares_of_phases_and_regions(jobs):
    source = """
        import envprof
        class Slow(torch.utils.data.Dataset):
            __len__ = lambda self: 11
            def __getitem__(self, index):
                spend(2)
                return torch.ones(8)
        model.register_forward_hook(lambda *_: spend(3))
        with envprof.region("epoch"):
            for index, batch in enumerate(torch.utils.data.DataLoader(Slow())):
                with envprof.region("forward"):
                    loss = model(batch).sum() + model(batch).sum()
                    spend(100 if index == 0 else 2)
                loss.backward()
                optimizer.step()
            spend(50)
        with envprof.region("save"):
            spend(7)
    """
    process = jobs.run(HAND_CLOCK, TRAINING, source, options=SIMPLE).process

    def table(kind):
        return {name: (r["calls"], r["total_us"], r["share"]) for name, r in regions(process, kind).items()}

    assert table("phase") == {
        "data": (11, 22_000, 0.2),
        "forward": (22, 66_000, 0.6),
        "backward": (11, 0, 0),
        "optimizer": (11, 0, 0),
    }
    assert table("region") == {"epoch": (1, 258_000, 1), "forward": (11, 186_000, 0.8), "save": (1, 7000, 0)}
    forward = regions(process)["forward"]
    assert (forward["mean_us"], forward["max_us"]) == (pytest.approx(186_000 / 11), 106_000)
    assert forward["median_us"] == pytest.approx(8000, rel=0.011)
    assert (process["windows"], process["operators"]) == ([], None)


def test_recursion_threads_tasks_generators_and_errors(jobs):
    source = """
        import asyncio, threading, torch, envprof

        @envprof.region("recursive")
        def descend(depth):
            spend(1)
            if depth:
                descend(depth - 1)
        descend(4)

        shared, all_inside = envprof.region("threads"), threading.Barrier(3, action=lambda: spend(2))
        def work():
            with shared:
                all_inside.wait()
        threads = [threading.Thread(target=work) for _ in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]

        @envprof.region("tasks")
        async def task(ms):
            await asyncio.sleep(0)
            spend(ms)
        async def main():
            await asyncio.gather(task(1), task(2))
        asyncio.run(main())

        @envprof.region("generator")
        def produce():
            for _ in range(3):
                spend(1)
                yield
        for _ in produce():
            spend(10)

        def hand_over():
            with envprof.region("handed over"):
                yield
        for _ in range(2):
            begun = hand_over()
            next(begun), spend(4)
            thread = threading.Thread(target=list, args=(begun,))
            thread.start(), thread.join()

        try:
            with envprof.region("raises"):
                spend(5), 1 / 0
        except ZeroDivisionError:
            pass
    """
    found = regions(jobs.run(HAND_CLOCK, source, options=SIMPLE).process)
    assert {name: (region["calls"], region["total_us"]) for name, region in found.items()} == {
        "recursive": (1, 5000),
        "threads": (3, 6000),
        "tasks": (2, 4000),
        "generator": (4, 3000),
        "handed over": (2, 8000),
        "raises": (1, 5000),
    }


def test_made_up_names_take_constant_room_and_survive_a_kill(jobs):
    source = """
        import glob, json, os, signal, time, torch, envprof
        for index in range(5000):
            with envprof.region(f"{index} " + "long " * 1000):
                pass
        def saved():
            files = glob.glob("envprof-runs/latest/processes/*/regions.json")
            return sum(sum(t["bins"].values()) for file in files for t in json.load(open(file))["totals"])
        while saved() < 5000:
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    (process,) = jobs.run(source, options=SIMPLE, status=-signal.SIGKILL).rebuilt()["processes"]
    found = regions(process)
    assert (len(found), max(map(len, found)), found["(further regions)"]["calls"]) == (1001, 200, 4000)
    assert "regions-limit" in message_ids(process)
    assert 0 < sum(region["share"] for region in found.values()) < 1  # of the process: it has no steps


@pytest.mark.parametrize("profiler", ["pytorch", "legacy"])
def test_regions_and_marks_nest_on_the_timeline_and_end_with_their_window(jobs, profiler):
    source = r"""
        import envprof
        with envprof.region("epoch"):
            for step in range(12):
                with envprof.region('caf\xe9 "1"\0\udc80'):
                    loss = model(torch.ones(8)).sum()
                envprof.mark("ProfilerStep#77")
                first, second = envprof.region("first"), envprof.region("second")
                first.__enter__(), second.__enter__()
                first.__exit__(None, None, None), second.__exit__(None, None, None)
                with envprof.region("update"):
                    loss.backward()
                    optimizer.step()
    """
    schedule = {"skip_first": 1, "wait": 0, "warmup": 0, "active": 2, "repeat": 0}
    options = {"profiler": profiler, "schedule": schedule}
    result = jobs.run(TRAINING, source, options=options, env={"MALLOC_PERTURB_": "165"})
    windows = [window for window in result.process["windows"] if len(window["steps"]) == 2]
    assert len(windows) == 5
    for window in windows:
        events = [e for e in result.trace(window)["traceEvents"] if e.get("cat") == "user_annotation"]
        counts = collections.Counter(event["name"] for event in events)
        named = ("epoch", 'caf\xe9 "1"\\0\\udc80', "region ProfilerStep#77", "first", "second", "update")
        assert [counts[name] for name in named] == [2, 2, 2, 2, 4, 4]
        spans = [(event["ts"], event["ts"] + event["dur"]) for event in events]
        assert not any(a[0] < b[0] < a[1] < b[1] for a, b in itertools.permutations(spans, 2))
    assert regions(result.process)["update"]["calls"] == 12


def test_step_overrides_the_optimizer(jobs):
    source = """
        import envprof
        for _ in range(7):
            train(2)
            envprof.step()
    """
    process = jobs.run(TRAINING, source).process
    assert (process["steps"]["count"], process["steps"]["source"]) == (7, "manual")
    assert [window["steps"] for window in process["windows"] if window["in_tables"]] == [[2, 3, 4]]


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.integers(100, 10**12), min_size=1), st.floats(0, 1))
def test_percentiles_are_numpys_within_a_bin(durations_ns, fraction):
    bins = collections.Counter(int(math.log2(ns) * snapshots.BINS_PER_DOUBLING) for ns in durations_ns)
    totals = snapshots.RegionTotals("r", "region", 0, 0, min(durations_ns), max(durations_ns), bins)
    expected_us = np.quantile(durations_ns, fraction) / 1000
    assert percentile_us(totals, fraction) == pytest.approx(expected_us, rel=0.011, abs=0.001)
