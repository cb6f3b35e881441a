"""Limits on a single run, which `envprof report` checks."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from typing import get_args

from envprof import units
from envprof.cli.arguments import amount
from envprof.messages import InputError, Message, warn
from envprof.report.findings import have_enough_steps
from envprof.summary.findings import Severity
from envprof.summary.run import Process, Summary

_SEVERITIES = get_args(Severity)
_TIMES_US = {"us": 1, "ms": 1e3, "s": 1e6, "min": 6e7}
_SIZES_BYTES = {
    **{f"{prefix}B": 1000**power for power, prefix in enumerate(("", "k", "M", "G", "T"))},
    **{f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGT", 1)},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "budgets", "The report is written, and the exit status is 1 if one is broken."
    )
    group.add_argument("--fail-on", choices=_SEVERITIES, help="a finding of this severity or worse")
    time, size = amount(_TIMES_US, "250ms or 1.5s"), amount(_SIZES_BYTES, "800MB or 12GiB")
    group.add_argument("--max-step-time", type=time, metavar="TIME", help="mean step time, such as 250ms")
    group.add_argument("--max-memory", type=size, metavar="SIZE", help="any process's peak, such as 2GiB")
    group.add_argument("--max-device-memory", type=size, metavar="SIZE", help="peak allocated on any device")


def check(summary: Summary, args: argparse.Namespace) -> int:
    """Returns the exit status. A budget that cannot be checked is bad input, never a pass."""
    if {args.fail_on, args.max_step_time, args.max_memory, args.max_device_memory} == {None}:
        return 0
    processes = summary.last_attempt()
    if not any(process.steps.count or process.operators or process.devices for process in processes):
        raise InputError("the run holds no steps and no operators, so no budget can be checked")
    broken = [*_findings(summary, args.fail_on), *_limits(processes, args)]
    for message in broken:
        warn(message)
    if broken:
        return 1
    if summary.missing_ranks:
        raise InputError(f"ranks {units.spans(summary.missing_ranks)} are missing, so the run cannot pass")
    if status := next((process.status for process in processes if process.status != "finished"), None):
        raise InputError(f"a process has the status {status}, so the run cannot pass")
    if args.fail_on and summary.run_id and not have_enough_steps(processes):
        raise InputError("the run has too few steps to look for findings, so it cannot pass --fail-on")
    return 0


def _findings(summary: Summary, least: Severity | None) -> Iterator[Message]:
    for finding in summary.findings:
        if least and _SEVERITIES.index(finding.severity) >= _SEVERITIES.index(least):
            yield Message("budget-finding", f"--fail-on {least}: {finding.message} ({finding.id})")


def _limits(processes: list[Process], args: argparse.Namespace) -> Iterator[Message]:
    limits: tuple[tuple[str, str, Callable[[Process], float | None], Callable[[float], str]], ...] = (
        ("budget-step-time", "mean step time", lambda process: process.steps.mean_us, units.duration),
        ("budget-memory", "peak memory", lambda process: process.peak_memory_bytes, units.size),
        ("budget-device-memory", "peak device memory", _device_bytes, units.size),
    )
    for message_id, what, read, worded in limits:
        name = message_id.removeprefix("budget-")
        if (limit := getattr(args, f"max_{name.replace('-', '_')}")) is None:
            continue
        known = [(value, process) for process in processes if (value := read(process)) is not None]
        if not known:
            raise InputError(f"--max-{name} cannot be checked, because the run has no {what}")
        value, process = max(known, key=lambda pair: pair[0])
        if value > limit:
            whose = f" on rank {process.rank}" if process.rank is not None else ""
            yield Message(message_id, f"{what} is {worded(value)}{whose}, over the limit of {worded(limit)}.")


def _device_bytes(process: Process) -> int | None:
    memory = process.profiles.device_memory if process.profiles else None
    return memory.peak_allocated_bytes if memory else None
