"""Runs the self-test's job twice, and checks what envprof recorded and what it changed."""

from __future__ import annotations

import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from envprof import units
from envprof.messages import InputError
from envprof.reader.load import load_summary
from envprof.store import snapshots, steps
from envprof.store.folder import LATEST, ProcessFolder, RunFolder
from envprof.summary.run import Process

_TIMEOUT_S = 120
_MAX_PHASE_ERROR = 0.15
_REFERENCE_STEP_S = 0.01
_MAX_COST = 0.03  # the target is 1%, but two processes differ by more than that by chance
# The job causes these on purpose, or they say nothing about this machine.
_EXPECTED_MESSAGES = ("job-profiler", "startup-cut")


class Check(NamedTuple):
    verdict: Literal["ok", "note", "problem"]
    subject: str
    text: str


class _Seen(msgspec.Struct):
    """What the job printed."""

    child_can_use_device: bool | None
    own_profiler_sees_kernels: bool | None
    forward_s: float
    light_step_s: float
    result: list[str]
    device_name: str | None
    heavy_steps: int
    steps: int


def run(device: str, environ: Mapping[str, str]) -> Iterator[Check]:
    """`environ` holds whatever this interpreter needs to start envprof."""
    plain = {name: value for name, value in environ.items() if not name.startswith("PROF_")}
    with tempfile.TemporaryDirectory(prefix="envprof-self-test-") as scratch:
        shutil.copy(Path(__file__).with_name("job.py"), scratch)
        # Its run stays out of the user's list of runs.
        profiled = {**plain, "PROF_OPTIONS": '{"start":true}', "XDG_STATE_HOME": scratch}
        try:
            without = _run_job(scratch, device, plain, "without envprof")
            yield Check("ok", "device", f"{without.device_name or platform.machine()} ({device})")
            seen = _run_job(scratch, device, profiled, "with envprof")
            run_folder = RunFolder(Path(scratch, "envprof-runs", LATEST))
            process = max(load_summary([run_folder.path]).processes, key=lambda each: each.steps.count)
        except InputError as error:
            yield Check("problem", "job", str(error))
            return
        folder = run_folder.process(os.path.basename(process.path or ""))
        yield _check(seen.result == without.result, "results", "the same", "they differ with envprof")
        yield _driver(without, seen)
        counted = f"{process.steps.count:,} of {seen.steps:,} were counted"
        yield _check(process.steps.count == seen.steps, "steps", counted, counted)
        yield _kernels(process, device)
        yield _own_profiler(without, seen)
        yield _phases(folder, device, seen)
        yield _cost(without, seen)
        for message in process.messages:
            if message.id not in _EXPECTED_MESSAGES:
                is_fault = message.id in ("internal-error", "device-clock-off")
                yield Check("problem" if is_fault else "note", "message", message.with_id())


def _run_job(folder: str, device: str, environ: Mapping[str, str], how: str) -> _Seen:
    try:
        done = subprocess.run(
            [sys.executable, "job.py", device],
            cwd=folder,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{how}, it did not end in {_TIMEOUT_S} s") from None
    printed = [line for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode or not printed:
        last_lines = " | ".join(done.stderr.strip().splitlines()[-3:])
        raise InputError(f"{how}, it ended with status {done.returncode}: {last_lines}")
    return msgspec.json.decode(printed[-1], type=_Seen)


def _check(passed: bool, subject: str, if_passed: str, if_failed: str) -> Check:
    return Check("ok", subject, if_passed) if passed else Check("problem", subject, if_failed)


def _driver(without: _Seen, seen: _Seen) -> Check:
    if not without.child_can_use_device:
        return Check("note", "driver", "not checked: that needs a device that a forked child can use")
    failure = "envprof started it before the job did, so a forked child could not use the device"
    return _check(bool(seen.child_can_use_device), "driver", "left alone until the job started it", failure)


def _kernels(process: Process, device: str) -> Check:
    product = next((found for found in process.operators or () if found.name == "aten::mm"), None)
    if device == "cpu":
        return _check(product is not None, "operators", "recorded", "the job's product was not recorded")
    kernels = sum(kernel.calls for found in process.devices or () for kernel in found.kernels or ())
    passed = bool(kernels and product and product.self_device_us)
    failure = f"{kernels:,} were recorded, and none under the job's product"
    return _check(passed, "kernels", f"{kernels:,} were recorded, under their operators", failure)


def _own_profiler(without: _Seen, seen: _Seen) -> Check:
    if not without.own_profiler_sees_kernels:
        return Check("note", "profiler", "not checked: torch.profiler records no kernels here")
    passed, failure = bool(seen.own_profiler_sees_kernels), "the job's own torch.profiler lost its kernels"
    return _check(passed, "profiler", "the job's own torch.profiler still records kernels", failure)


def _phases(folder: ProcessFolder, device: str, seen: _Seen) -> Check:
    if device == "npu":
        return Check("note", "phases", "not checked: on npu they are timed on the host")
    rows = steps.read(folder.steps)
    numbering = rows["numbering"].max(initial=0)
    if device == "cpu":
        is_heavy = (rows["numbering"] == numbering) & (rows["index"] < seen.heavy_steps)
        times_ns = rows["forward_ns"][is_heavy].tolist()
    else:
        timed = folder.read_snapshot(snapshots.DEVICE_STEPS, list[snapshots.DeviceStep]) or []
        heavy = (step for step in timed if step.numbering == numbering and step.index < seen.heavy_steps)
        times_ns = [step.device_ns[snapshots.STEP_PHASES.index("forward")] for step in heavy]
    if not times_ns:
        return Check("problem", "phases", "no step was timed")
    ours_s = statistics.median(times_ns) / 1e9
    text = f"forward takes {_duration(ours_s)}, and {_duration(seen.forward_s)} by the job's own timing"
    return _check(abs(ours_s / seen.forward_s - 1) <= _MAX_PHASE_ERROR, "phases", text, text)


def _cost(without: _Seen, seen: _Seen) -> Check:
    added_s = max(seen.light_step_s - without.light_step_s, 0)
    share = added_s / _REFERENCE_STEP_S
    text = (
        f"a small step takes {_duration(seen.light_step_s)}, and {_duration(without.light_step_s)} without "
        f"envprof: that is {share:.1%} of a 10 ms step"
    )
    return _check(share <= _MAX_COST, "cost", text, f"{text}; run this again on a quiet machine")


def _duration(seconds: float) -> str:
    return units.duration(seconds * 1e6)
