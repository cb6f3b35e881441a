"""`envprof capture`: asks a running job for a window, and reports the result."""

from __future__ import annotations

import argparse
import math
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from envprof import units
from envprof.analysis import damage
from envprof.messages import InputError, printable
from envprof.reader.load import find_run, newest_run
from envprof.reader.process import status
from envprof.store import requests, steps
from envprof.store.folder import Log, ProcessFolder, RunFolder

# The step log is up to a second old, and a process looks for requests once a second.
_LEAD_S = 3.5
_LEAD_S_PER_PROCESS = 0.002
_RECENT_STEPS = 50
_MAX_PACED = 16
_ANSWER_S = 30
_POLL_S = 0.25
_STOPS_WINDOWS = ("job-profiler", "timeline-limit", "window-blocked", "window-lost", "internal-error")


@dataclass
class _Asked:
    folder: ProcessFolder
    log: Log
    answer: requests.Answer | None = None
    result: str | None = None  # None while it is awaited
    traces: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", type=Path, metavar="RUN", help="a run or output folder (default: the newest run)"
    )
    parser.add_argument("--steps", type=int, default=3, metavar="N", help="steps to record (default: 3)")
    parser.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="how long to wait for the window; 0 only asks (default: a minute more than it should take)",
    )


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.steps <= requests.MAX_STEPS:
        raise InputError(f"--steps is {args.steps}; expected 1 to {requests.MAX_STEPS:,}")
    if args.timeout is not None and not args.timeout >= 0:
        raise InputError(f"--timeout is {args.timeout}; expected seconds, 0 or more")
    folder = newest_run() if args.run is None else find_run(args.run)
    if folder is None:
        raise InputError(f"{args.run} is not a run of envprof's, nor a folder of runs")
    asked = _running(folder)
    request, step_s = _request(folder, asked, args.steps)
    try:
        name = requests.write_request(folder, request)
    except OSError as error:
        raise InputError(f"cannot write the request into {folder.path}: {error.strerror}") from None
    wanted = units.numbered("step", range(request.first_step, request.first_step + request.steps))
    print(printable(f"Asked {_who(asked, asked)} of {folder.path} for {wanted}."), flush=True)
    if args.timeout == 0:
        return 0
    expected_s = (request.lead_steps + request.steps) * step_s
    _await(asked, name, request, expected_s, args.timeout or 60 + 2 * expected_s)
    return _tell(folder, asked)


def _running(run: RunFolder) -> list[_Asked]:
    logs = [(folder, log) for folder in run.processes() if (log := folder.read_log())]
    statuses = [status(folder, log) for folder, log in logs]
    running = [_Asked(*pair) for pair, found in zip(logs, statuses, strict=True) if found == "running"]
    if not running:
        ended = ", ".join(sorted(set(statuses))) or "no process yet"
        raise InputError(f"{run.path} is not running ({ended}); `envprof report` shows what it recorded")
    return running


def _request(run: RunFolder, asked: list[_Asked], number: int) -> tuple[requests.Request, float]:
    """Picks steps that no process can reach before it reads the request. Also returns a step's seconds."""
    first_step, lead_steps, step_s = 0, 0, 0.0
    lead_s = _LEAD_S + _LEAD_S_PER_PROCESS * len(asked)
    for each in asked[:: math.ceil(len(asked) / _MAX_PACED)]:
        if len(rows := steps.read(each.folder.steps)[-_RECENT_STEPS:]):
            # Go by the quicker steps. A job that was just slow could speed up and overtake the request.
            quick_s = max(float(np.quantile(rows["duration_ns"] / rows["count"], 0.25)) / 1e9, 1e-6)
            lead = math.ceil(lead_s / quick_s) + 1
            if (first := int(rows["last_index"][-1]) + 1 + lead) > first_step:
                first_step, lead_steps, step_s = first, lead, quick_s
    if not first_step:
        raise InputError(f"{run.path} has not ended a step yet, and a window is made of steps")
    return requests.Request(first_step=first_step, steps=number, lead_steps=lead_steps), step_s


def _await(
    asked: list[_Asked], name: str, request: requests.Request, expected_s: float, timeout_s: float
) -> None:
    started_s = time.monotonic()
    while waiting := [each for each in asked if each.result is None]:
        time.sleep(_POLL_S + _LEAD_S_PER_PROCESS * len(waiting))
        waited_s = time.monotonic() - started_s
        for each in waiting:
            each.result = _result(each, name, request, overdue=waited_s > 2 * expected_s)
            if each.result is None and each.answer is None and waited_s > min(_ANSWER_S, timeout_s):
                each.result = f"no answer in {waited_s:.0f} s; it may be stuck, or its storage slow"
            elif each.result is None and waited_s > timeout_s:
                outlook = "it will still record if it gets to those steps"
                each.result = f"no window after {waited_s:.0f} s; {outlook}"


def _result(each: _Asked, name: str, request: requests.Request, *, overdue: bool) -> str | None:
    """Returns None while the process may still record the window, or the rest of it."""
    folder = each.folder
    if each.answer is None:
        answers = damage.read_snapshot(folder, requests.ANSWERS, dict[str, requests.Answer], [])
        each.answer = (answers or {}).get(name)
    answer, before = each.answer, each.log
    if answer and not answer.window:
        return f"cannot record: {answer.refusal}" if answer.refusal else "left out by the option `ranks`"
    passed = overdue and answer is not None and _has_passed(folder, answer, request)
    ended = status(folder, folder.read_log() or before) != "running"
    log = folder.read_log() or before  # read it after the status, so that the last window is in it
    parts = [saved for saved in log.windows if answer and saved.name.partition(".")[0] == answer.window]
    whole = sorted(step for part in parts for step in part.steps)
    cut = any(not part.complete for part in parts)
    if parts and (ended or cut or len(whole) >= request.steps or passed):
        each.traces = str(Path(parts[0].trace or next(iter(parts[0].files), "")).parent)
        recorded = units.numbered("step", whole) if whole else "part of a step"
        return f"recorded {recorded}, cut short" if cut else f"recorded {recorded}"
    stopped = [note for note in log.notes[len(before.notes) :] if note.id in _STOPS_WINDOWS]
    if stopped:
        return f"cannot record: {stopped[0].text.rstrip('.')}"
    if passed:
        return "passed those steps without a window; `envprof report` says why"
    return f"ended before step {request.first_step:,}" if ended else None


def _has_passed(folder: ProcessFolder, answer: requests.Answer, request: requests.Request) -> bool:
    """Whether the process is so far past the window that any recording of it would be saved by now."""
    last = steps.read(folder.steps)["last_index"][-1:].sum()
    return bool(last > answer.first_step + request.steps + request.lead_steps)


def _tell(run: RunFolder, asked: list[_Asked]) -> int:
    groups: dict[str | None, list[_Asked]] = {}
    for each in asked:
        groups.setdefault(each.result, []).append(each)
    lines = [f"{_who(group, asked)}: {result}" for result, group in groups.items()]
    saved = next((each.traces for each in asked if each.traces), None)
    if saved is None:
        raise InputError("; ".join(lines[:4]))
    lines = [line[0].upper() + line[1:] for line in lines]
    lines += [f"saved   {run.path / saved}", f"next    envprof report {shlex.quote(str(run.path))}"]
    print(*map(printable, lines), sep="\n")
    return 0


def _who(group: list[_Asked], every: list[_Asked]) -> str:
    ranks = sorted({rank for each in group if (rank := each.log.placement.rank) is not None})
    if len(every) == 1 and not ranks:
        return "the job"
    if len(ranks) == len(group):
        return units.numbered("rank", ranks)
    return units.counted(len(group), "process", "processes")
