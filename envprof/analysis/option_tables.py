"""What the detail options recorded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.profiles import percentile_us
from envprof.messages import Message, printable
from envprof.store import snapshots
from envprof.store.folder import ProcessFolder
from envprof.summary.detail import Detail, Loader, Parallelism
from envprof.summary.run import Process

# Analysis writes nothing. A caller that wants the folded stacks saved passes this, which says if they were.
Keep = Callable[[Path, bytes], bool]

# The parts that come from traces: each one's option, and why it may have nothing to show.
_FROM_TRACES = {
    "shapes": ("record_shapes", "no operator with inputs was recorded"),
    "flops": ("with_flops", "torch counts FLOPs only for matrix products, conv2d, add and mul"),
    "memory": ("profile_memory", "no tensor was allocated"),
    "stacks": ("with_stack", "no operator was recorded under a line of your own code, after step 0"),
    "modules": ("with_modules", "no nn.Module was called outside compiled code"),
    "collectives": ("profile_communication", "no collective ran"),
    "framework": ("profile_framework", "no phase, collection or compilation took place"),
}


def add(process: Process, files: ProcessFiles, keep: Keep | None) -> None:
    numbers, folder, options = files.numbers, files.folder, process.options or {}
    found = Detail(parallelism=files.snapshot(snapshots.PARALLELISM, Parallelism))
    if options.get("data_process"):
        waits = files.snapshot(snapshots.LOADER_WAITS, list[snapshots.LoaderWaits])
        found.loaders = [_loader(each) for each in waits] if waits else None
        if not waits:
            _note_empty(process, "data_process", "no DataLoader was used")
    for part, (option, reason) in _FROM_TRACES.items():
        # A part can be there without its option, as shapes are with FLOPs, but it may then be incomplete.
        if numbers and options.get(option):
            setattr(found, part, getattr(numbers.extras, part, None))
            if getattr(found, part) is None:
                _note_empty(process, option, reason)
    if numbers and found.stacks:
        found.stacks.folded = _folded(folder, snapshots.FOLDED, numbers.folded.cpu_ns, keep)
        found.stacks.folded_device = _folded(folder, snapshots.FOLDED_DEVICE, numbers.folded.device_ns, keep)
    process.detail = None if found == Detail() else found


def _note_empty(process: Process, option: str, reason: str) -> None:
    process.messages.append(Message("detail-empty", f"{option} has nothing to show: {reason}."))


def _loader(waits: snapshots.LoaderWaits) -> Loader:
    settings, later = waits.settings, sum(waits.bins.values())
    totals = snapshots.RegionTotals(
        "data", "phase", waits.total_ns, 0, waits.min_ns, waits.max_ns, waits.bins
    )
    return Loader(
        name=settings.name,
        batch_size=settings.batch_size,
        num_workers=settings.num_workers,
        prefetch_factor=settings.prefetch_factor,
        pin_memory=settings.pin_memory,
        persistent_workers=settings.persistent_workers,
        passes=waits.passes,
        batches=waits.first_batches + later,
        starved=waits.starved,
        first_batch_us=waits.first_batches_ns / waits.first_batches / 1000 if waits.first_batches else None,
        wait_total_us=waits.total_ns / 1000,
        wait_median_us=percentile_us(totals, 0.5) if later else None,
        wait_p95_us=percentile_us(totals, 0.95) if later else None,
        wait_max_us=waits.max_ns / 1000 if later else None,
    )


def _folded(
    folder: ProcessFolder, name: str, times_ns: Counter[tuple[str, ...]], keep: Keep | None
) -> str | None:
    """In whole microseconds, as flame graph tools want them. Returns the path inside the run folder."""
    lines = [
        ";".join(printable(frame).replace(";", ",") for frame in stack) + f" {time_us}\n"
        for stack, time_ns in sorted(times_ns.items())
        if (time_us := round(time_ns / 1000))
    ]
    path = folder.path / name
    is_there = bool(lines) and (keep(path, "".join(lines).encode()) if keep else path.exists())
    return f"{folder.relative_path}/{name}" if is_there else None
