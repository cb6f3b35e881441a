"""Regions, and what the other profilers and the device's own clock recorded."""

from __future__ import annotations

import collections
import csv
import io
import itertools
import math
import re
from pathlib import PurePosixPath

import msgspec

from envprof.analysis.inputs import ProcessFiles
from envprof.messages import InputError, Message
from envprof.store import snapshots
from envprof.summary.profiles import DeviceMemory, DevicePhase, Function, KernelCounter, Profiles, Region
from envprof.summary.run import PhaseShare, Process, Window

FUNCTIONS_PER_REGION = 10
# Ascend's counters have names like aic_mac_ratio; the columns that describe a kernel are capitalised.
_COUNTER = re.compile(r"[a-z].*")
_Functions = dict[tuple[str, int, str], Function]  # by file, line and name


def add(process: Process, files: ProcessFiles) -> None:
    if regions := files.snapshot(snapshots.REGIONS, snapshots.Regions):
        process.regions = sorted(
            (_region(totals, regions) for totals in regions.totals), key=lambda region: -region.total_us
        )
    if (machine := files.machine) and machine.device_name:
        process.hardware = {**(process.hardware or {}), "accelerator": machine.device_name}
    if machine and machine.device not in (None, "cpu", process.device or machine.device):
        _note_unfollowed_device(process, str(machine.device))
    profiles = Profiles(
        user_summary=files.snapshot(snapshots.USER_SUMMARY, str),
        device_memory=files.snapshot(snapshots.DEVICE_MEMORY, DeviceMemory),
        device_phases=_use_device_clock(process, files),
    )
    try:
        profiles.functions = _functions(process, files)
        profiles.kernel_counters = _kernel_counters(process, files)
    except InputError as error:
        process.messages.append(Message("window-file-unreadable", f"a table is missing: {error}."))
    process.profiles = None if profiles == Profiles() else profiles


def _note_unfollowed_device(process: Process, device: str) -> None:
    if device in ("cuda", "xpu", "npu"):
        reason = f"Set device to {device} to time its work."
    else:
        process.device, reason = device, "envprof cannot time its work."
    text = (
        f"the job computes on {device}, which runs behind the host, so the times of phases and operators "
        f"are dispatch times. {reason}"
    )
    process.messages.append(Message("dispatch-times", text))


def _region(totals: snapshots.RegionTotals, regions: snapshots.Regions) -> Region:
    calls = sum(totals.bins.values())
    share: float | None
    if regions.steps_ns > 0:
        share = totals.in_steps_ns / regions.steps_ns
    else:
        share = totals.total_ns / regions.process_ns if regions.process_ns > 0 else None
    return Region(
        name=totals.name,
        kind=totals.kind,
        calls=calls,
        mean_us=totals.total_ns / calls / 1000,
        total_us=totals.total_ns / 1000,
        share=share,
        median_us=percentile_us(totals, 0.5),
        p95_us=percentile_us(totals, 0.95),
        p99_us=percentile_us(totals, 0.99),
        max_us=totals.max_ns / 1000,
    )


def percentile_us(totals: snapshots.RegionTotals, fraction: float) -> float:
    """Interpolated as numpy does, with each call standing at the middle of its bin."""
    bins = sorted(totals.bins)
    reached = list(itertools.accumulate(totals.bins[which] for which in bins))

    def call_ns(rank: int) -> float:
        which = next(which for which, count in zip(bins, reached, strict=True) if rank < count)
        middle_ns: float = 2 ** ((which + 0.5) / snapshots.BINS_PER_DOUBLING)
        return min(max(middle_ns, totals.min_ns), totals.max_ns)

    position = fraction * (reached[-1] - 1)
    below_ns, above_ns = call_ns(math.floor(position)), call_ns(math.ceil(position))
    return round((below_ns + (above_ns - below_ns) * (position % 1)) / 1000, 3)


def _use_device_clock(process: Process, files: ProcessFiles) -> list[DevicePhase] | None:
    """Replaces the host's phase shares, which give a device's work to whichever phase waits for it."""
    typical = files.steps.typical
    kinds = set(zip(typical["numbering"].tolist(), typical["flags"].tolist(), strict=True))
    stored = files.snapshot(snapshots.DEVICE_PHASES, list[snapshots.DevicePhases]) or []
    chosen = [group for group in stored if (group.numbering, group.flags) in kinds]
    phases_ns = {
        name: sum(group.phases_ns.get(name, 0) for group in chosen) for name in PhaseShare.__struct_fields__
    }
    steps, total_ns = sum(group.steps for group in chosen), sum(phases_ns.values())
    if not steps or not total_ns:
        return None
    host = process.steps.phase_share
    phases = [
        DevicePhase(
            name=name,
            steps=steps,
            mean_us=phase_ns / steps / 1000,
            share=phase_ns / total_ns,
            host_share=getattr(host, name, None),
        )
        for name, phase_ns in phases_ns.items()
    ]
    process.steps.phase_share = PhaseShare(**{phase.name: phase.share for phase in phases})
    return phases


def _window_file(window: Window, name: str) -> str | None:
    return next((path for path in window.files if PurePosixPath(path).name == name), None)


def _read(files: ProcessFiles, relative_path: str) -> bytes:
    path = PurePosixPath(relative_path)
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"{relative_path} lies outside the run folder")
    try:
        return (files.folder.run.path / path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {relative_path}: {error.strerror}") from None


def _functions(process: Process, files: ProcessFiles) -> list[Function] | None:
    """The functions with the most time of their own in each phase and region."""
    paths = {w.name: path for w in process.windows if (path := _window_file(w, snapshots.FUNCTIONS))}
    scheduled = {saved.name for saved in files.log.windows if saved.kind == "scheduled"} & paths.keys()
    regions: dict[tuple[str, str], _Functions] = collections.defaultdict(dict)
    for window in process.windows:
        if window.name in (scheduled or paths):
            try:
                stored = msgspec.json.decode(
                    _read(files, paths[window.name]), type=list[snapshots.RegionFunctions]
                )
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise InputError(f"{paths[window.name]} is damaged: {error}") from None
            window.in_tables = True
            for region in stored:
                _add_functions(regions[region.kind, region.name], region)
    ranked = [sorted(found.values(), key=lambda function: -function.self_us) for found in regions.values()]
    ranked.sort(key=lambda functions: -sum(function.self_us for function in functions))
    return [function for functions in ranked for function in functions[:FUNCTIONS_PER_REGION]] or None


def _add_functions(functions: _Functions, region: snapshots.RegionFunctions) -> None:
    for totals in region.functions:
        built_in = totals.file == "~"
        blank = Function(
            region=region.name,
            kind=region.kind,
            name=totals.name,
            file=None if built_in else totals.file,
            line=None if built_in else totals.line,
            calls=0,
            self_us=0,
            total_us=0,
        )
        function = functions.setdefault((totals.file, totals.line, totals.name), blank)
        function.calls += totals.calls
        function.self_us += totals.self_ns / 1000
        function.total_us += totals.total_ns / 1000


def _kernel_counters(process: Process, files: ProcessFiles) -> list[KernelCounter] | None:
    """Each of Ascend's counters, averaged over the calls of a kernel that have a value for it."""
    values: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
    for window in process.windows:
        if window.in_tables and (path := _window_file(window, snapshots.ASCEND_KERNELS)):
            try:
                rows = list(csv.DictReader(io.StringIO(_read(files, path).decode(errors="replace"))))
            except csv.Error as error:
                raise InputError(f"{path} is damaged: {error}") from None
            for row in rows:
                for name, text in row.items():
                    if name and _COUNTER.match(name) and (value := _number(text)) is not None:
                        values[row.get("Name") or "", name].append(value)
    return [
        KernelCounter(kernel=kernel, name=name, calls=len(found), mean=round(sum(found) / len(found), 6))
        for (kernel, name), found in values.items()
    ] or None


def _number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:  # "N/A" where a kernel did not use that unit
        return None
    return value if math.isfinite(value) else None
