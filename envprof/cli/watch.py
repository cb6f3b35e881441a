"""`envprof watch`: follows a running job, and reads only its files."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console
from rich.live import Live

from envprof.cli import watch_view
from envprof.cli.watch_analyst import Analyst
from envprof.messages import InputError
from envprof.reader import so_far
from envprof.reader.follow import Follower, RunState
from envprof.reader.load import find_run, newest_run
from envprof.store.folder import RunFolder

_TERMINAL_INTERVAL_S, _LINES_INTERVAL_S = 1.0, 10.0
_LEAST_INTERVAL_S = 0.1
_STARTING_S = 5.0

_Show = Callable[[RunState, Analyst], None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", type=Path, metavar="RUN", help="a run or output folder (default: the newest run)"
    )
    parser.add_argument(
        "--interval",
        type=float,
        metavar="SECONDS",
        help="the time between refreshes (default: 1 in a terminal, and otherwise 10)",
    )


def run(args: argparse.Namespace) -> int:
    if args.interval is not None and not _LEAST_INTERVAL_S <= args.interval < math.inf:
        raise InputError(f"--interval is {args.interval}; expected seconds, {_LEAST_INTERVAL_S} or more")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    folder = newest_run() if args.run is None else find_run(args.run)
    if folder is None:
        raise InputError(f"{args.run} is not a run of envprof's, nor a folder of runs")
    # The link `latest` may move on to another run.
    follower, console = Follower(RunFolder(folder.path.resolve())), Console(highlight=False)
    state = _first_state(follower)
    if state.status == "running":
        is_live = console.is_terminal and not console.is_dumb_terminal
        interval_s = args.interval or (_TERMINAL_INTERVAL_S if is_live else _LINES_INTERVAL_S)
        with Analyst(follower.run) as analyst, _redrawing(console) if is_live else _printing() as show:
            state = _follow(follower, state, interval_s, lambda state: show(state, analyst))
    screen = watch_view.screen(state, so_far.summary(state), time.time())
    console.print(*screen, sep="\n", soft_wrap=True)
    return 0


def _first_state(follower: Follower) -> RunState:
    """Waits briefly, because a process creates its folder a moment before its log."""
    deadline_s = time.monotonic() + _STARTING_S
    while (state := follower.refresh()) is None:
        if time.monotonic() > deadline_s:
            raise InputError(f"{follower.run.path} holds no recorded process")
        time.sleep(_LEAST_INTERVAL_S)
    return state


def _follow(
    follower: Follower, state: RunState, interval_s: float, show: Callable[[RunState], None]
) -> RunState:
    """Returns the state in which the run ended. It checks for the end every second, whatever the interval."""
    show_at_s = 0.0
    while state.status == "running":
        if time.monotonic() >= show_at_s:
            show_at_s = time.monotonic() + interval_s
            show(state)
        time.sleep(max(min(show_at_s - time.monotonic(), _TERMINAL_INTERVAL_S), _LEAST_INTERVAL_S))
        if (found := follower.refresh()) is None:
            raise InputError(f"{follower.run.path} is gone: it was uploaded, moved or deleted")
        state = found
    return state


@contextlib.contextmanager
def _redrawing(console: Console) -> Iterator[_Show]:
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:

        def show(state: RunState, analyst: Analyst) -> None:
            lines = watch_view.screen(state, analyst.latest(), time.time(), analyst.remark())
            live.update(watch_view.fitted(lines), refresh=True)

        yield show


@contextlib.contextmanager
def _printing() -> Iterator[_Show]:
    """Prints a line for each refresh, and each finding once."""
    told: set[object] = set()

    def show(state: RunState, analyst: Analyst) -> None:
        summary = analyst.latest()
        print(watch_view.line(state, summary, time.time()), flush=True)
        for key, lines in watch_view.news(summary, analyst.failure).items():
            if key not in told:
                told.add(key)
                print(*lines, sep="\n", flush=True)

    yield show
