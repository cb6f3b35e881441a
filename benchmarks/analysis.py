"""Trace analysis against torch's key_averages() and Holistic Trace Analysis, side by side.

    python benchmarks/analysis.py [key-averages] [hta] [scale]

Exits with 1 if a target is missed. `hta` needs the public traces in ../shared/traces.
"""

from __future__ import annotations

import argparse
import json
import logging
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

PUBLIC_TRACES = Path(__file__).resolve().parents[2] / "shared" / "traces"
LARGER_GPU_TRACES = ("a100-cudagraph", "v100-ns", "b200-inference", "a100-ddp-nccl")
EVENTS = 400_000
REPEATS = 3
HTA_PAIRS = 9


class Report(NamedTuple):
    seconds: float
    peak_mb: float
    events: int
    calls: dict[str, int]


def report(trace: Path) -> Report:
    """The whole `envprof report --format json` process: the median time and the highest peak."""
    command = [Path(sys.executable).with_name("envprof"), "report", trace, "--format", "json"]
    seconds, peaks_mb = [], []
    for _ in range(REPEATS):
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        seconds.append(time.perf_counter() - start)
        peaks_mb.append(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
        if status:
            sys.exit(f"envprof report failed on {trace}")
    (process,) = json.loads(output)["processes"]
    calls = {operator["name"]: operator["calls"] for operator in process["operators"]}
    return Report(statistics.median(seconds), max(peaks_mb), process["trace"]["events"], calls)


def in_child(function: Callable, *args: object):
    """A child's peak memory starts from its parent's, so this process must stay small."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def record(path: Path, time_key_averages: bool) -> tuple[float, dict[str, int]] | None:
    os.environ["KINETO_LOG_LEVEL"] = "6"
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.randn(2, 8, 32)

    def train(steps: int):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            for _ in range(steps):
                optimizer.zero_grad()
                model(batch).sum().backward()
                optimizer.step()
        return profile

    train(1)
    events_per_step = len(train(1).profiler.kineto_results.events())
    profile = train(-(-EVENTS // events_per_step))
    profile.export_chrome_trace(str(path))
    if not time_key_averages:
        return None
    start = time.perf_counter()
    averages = profile.key_averages()
    return time.perf_counter() - start, {average.key: average.count for average in averages}


def repeat_trace(source: Path, target: Path, times: int) -> None:
    """The same recording `times` over, each copy later than the last."""
    head, opening, rest = re.split(rb'("traceEvents": \[)', source.read_bytes(), maxsplit=1)
    events, _, tail = rest.rpartition(b"]")
    parts = re.split(rb'(?<="ts": )(\d+)', events)
    starts_us = [int(part) for part in parts[1::2]]
    shift_us = 2 * (max(starts_us) - min(starts_us))
    with target.open("wb") as file:
        file.write(head + opening)
        for copy in range(times):
            parts[1::2] = [b"%d" % (start_us + copy * shift_us) for start_us in starts_us]
            file.write((b"," if copy else b"") + b"".join(parts))
        file.write(b"]" + tail)


def time_hta(folder: Path) -> tuple[float, float]:
    """Seconds for its load and temporal breakdown, then for envprof's analysis; neither counts imports."""
    from hta.trace_analysis import TraceAnalysis

    from envprof.reader.foreign import foreign_summary

    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")

    sides = (
        lambda: TraceAnalysis(trace_dir=str(folder)).get_temporal_breakdown(visualize=False),
        lambda: foreign_summary([folder]),
    )
    # The sides take turns, so that both meet the same machine.
    pairs = [[timeit.timeit(side, "gc.enable()", number=1) for side in sides] for _ in range(HTA_PAIRS)]
    theirs, ours = map(statistics.median, zip(*pairs, strict=True))
    return theirs, ours


def verdict(line: str, target: str, met: bool) -> bool:
    print(f"{line}  [target {target}: {'met' if met else 'MISSED'}]", flush=True)
    return met


def against_key_averages(trace: Path, seconds: float, calls: dict[str, int]) -> bool:
    ours = report(trace)
    if ours.calls != calls:
        sys.exit("envprof and key_averages() disagree on the calls per operator")
    line = (
        f"{ours.events:,} events, {trace.stat().st_size / 1e6:.0f} MB: key_averages() {seconds:.1f} s, "
        f"envprof report {ours.seconds:.2f} s and {ours.peak_mb:.0f} MB: {seconds / ours.seconds:.1f}x"
    )
    return verdict(line, "20x", seconds / ours.seconds >= 20)


def against_hta(name: str) -> bool:
    theirs, ours = in_child(time_hta, PUBLIC_TRACES / name)
    whole = report(PUBLIC_TRACES / name).seconds
    line = (
        f"{name}: Holistic Trace Analysis {theirs:.2f} s, envprof {ours:.2f} s: {theirs / ours:.1f}x "
        f"(with envprof's start-up and output counted, {whole:.2f} s: {theirs / whole:.1f}x)"
    )
    return verdict(line, "5x", theirs / ours >= 5)


def at_scale(trace: Path) -> bool:
    large = trace.with_name("large.json")
    in_child(repeat_trace, trace, large, 10)
    one, ten = report(trace), report(large)
    if ten.calls != {name: 10 * calls for name, calls in one.calls.items()}:
        sys.exit("the tenfold trace does not give ten times the calls")
    growth = ten.seconds / one.seconds
    line = (
        f"{ten.events:,} events, {large.stat().st_size / 1e6:.0f} MB: {ten.seconds:.1f} s, "
        f"{growth:.1f}x the time of a tenth ({one.seconds:.2f} s), peak {ten.peak_mb:.0f} MB"
    )
    return verdict(line, "12x and 1,000 MB", growth <= 12 and ten.peak_mb < 1000)


def main() -> int:
    known = ["key-averages", "hta", "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(known)} (default: all)")
    parts = parser.parse_args().parts or known
    if unknown := set(parts) - set(known):
        parser.error(f"no such part: {', '.join(unknown)}")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}", flush=True)
    met = []
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        if "key-averages" in parts:
            met.append(against_key_averages(trace, *in_child(record, trace, True)))
        if "scale" in parts:
            if not trace.exists():
                in_child(record, trace, False)
            met.append(at_scale(trace))
    if "hta" in parts and PUBLIC_TRACES.is_dir():
        met += map(against_hta, LARGER_GPU_TRACES)
    elif "hta" in parts:
        print(f"hta: skipped, because {PUBLIC_TRACES} is absent")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
