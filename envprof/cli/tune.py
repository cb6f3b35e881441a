"""`envprof tune`: tries fixes on the unedited job, and reports the gains that it measured."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from envprof.cli import activation
from envprof.cli.run import inherited_options
from envprof.messages import InputError, printable
from envprof.options.excerpt import excerpt
from envprof.report import trials
from envprof.summary import encode
from envprof.summary.trials import FIX_IDS, Trial
from envprof.tune.launcher import Launcher
from envprof.tune.protocol import MIN_STEPS
from envprof.tune.session import Choices, tune

_KEPT_OPTIONS = ("step_source", "user_code", "device")
_INTERRUPTED = 130
_MAX_TEMP_BYTES = 50
_NOTICE = """\
envprof: this starts `{command}` several times, two at once, and kills each run after some steps.
Checkpoints are diverted and Python does not overwrite existing files. Other side effects happen each time.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "envprof tune [OPTION]... -- COMMAND..."
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask before running the job")
    parser.add_argument("--steps", type=int, metavar="N", help="steps in each run; by default 30 to 200")
    parser.add_argument(
        "--only", action="append", default=[], metavar="FIX", help=f"try just these: {', '.join(FIX_IDS)}"
    )
    parser.add_argument(
        "--budget", type=float, metavar="SECONDS", help="the time allowed; by default that of 15 runs, or 160"
    )
    parser.add_argument(
        "--allow-changes", action="store_true", help="let fixes that change the results be among the best"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the job's command line")


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    choices = _choices(args)
    _check(command)
    options = {key: value for key, value in inherited_options().items() if key in _KEPT_OPTIONS}
    environ = _activating_environ(command)
    if not _may_run(command, asks=not args.yes):
        print("envprof: nothing was run.", file=sys.stderr)
        return 1
    with _one_interrupt() as disarm:
        temp = tempfile.TemporaryDirectory(prefix="envprof-", dir=_short_temp(), ignore_cleanup_errors=True)
        with temp as scratch, _progress() as (show, on_trial):
            tuning = tune(Launcher(command, environ, options, Path(scratch), show), choices, on_trial)
            disarm()
        if args.format == "json":
            sys.stdout.buffer.write(encode(tuning))
        else:
            sys.stdout.write(trials.render(tuning))
        sys.stdout.flush()
    return _INTERRUPTED if tuning.interrupted else 0


def _choices(args: argparse.Namespace) -> Choices:
    only = [fix.strip() for given in args.only for fix in given.split(",")]
    if unknown := [fix for fix in only if fix not in FIX_IDS]:
        raise InputError(f"--only: there is no fix {excerpt(unknown[0])}; expected {', '.join(FIX_IDS)}")
    if args.steps is not None and args.steps < MIN_STEPS:
        raise InputError(f"--steps is {args.steps}; expected {MIN_STEPS} or more")
    if args.budget is not None and not 0 < args.budget < math.inf:
        raise InputError(f"--budget is {args.budget:g}; expected a number of seconds above 0")
    return Choices(args.steps, only, args.budget, args.allow_changes)


def _check(command: list[str]) -> None:
    if sys.platform == "win32":
        raise InputError("tune cannot run on Windows, which has no way to stop and continue a process")
    if not command or not command[0]:
        raise InputError("no command to run: envprof tune -- python train.py")
    if not shutil.which(command[0]):
        hint = "; put python before a script's name" if command[0].endswith(".py") else ""
        raise InputError(f"cannot run {excerpt(command[0])}: there is no such program{hint}")


def _activating_environ(command: list[str]) -> dict[str, str]:
    """Makes sure that envprof starts in the job. Otherwise the job would run to its end and write files."""
    environ = dict(os.environ)
    if not activation.is_python(command[0]):
        activation.ensure(sys.executable, environ)
    elif not activation.starts_by_itself(command[0]):
        activation.ensure(command[0], environ)
        if not activation.starts_by_itself(command[0], environ):
            raise InputError(f"envprof does not start in {excerpt(command[0])}; install it for that Python")
    return environ


def _short_temp() -> str:
    """Picks a temporary folder with a short path, because a socket's path is limited to about 100 bytes."""
    folder = tempfile.gettempdir()
    return folder if len(os.fsencode(folder)) <= _MAX_TEMP_BYTES else "/tmp"


def _may_run(command: list[str], *, asks: bool) -> bool:
    if asks and not (sys.stdin and sys.stdin.isatty()):
        raise InputError("tune runs the command several times, and has no terminal to ask on; pass --yes")
    sys.stderr.write(_NOTICE.format(command=printable(shlex.join(command))))
    if not asks:
        return True
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@contextlib.contextmanager
def _one_interrupt() -> Iterator[Callable[[], None]]:
    """Treats SIGTERM and SIGHUP as Ctrl-C. Only the first signal counts, so none interrupts the cleanup."""
    is_armed = True

    def disarm() -> None:
        nonlocal is_armed
        is_armed = False

    def interrupt(*_: object) -> None:
        if is_armed:
            disarm()
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {n: signal.signal(n, interrupt) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield disarm
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _progress() -> Iterator[tuple[Callable[[str], None], Callable[[Trial], None]]]:
    """A terminal gets a line that changes. A log gets a line for each run and each trial."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console, shown = Console(stderr=True), ""
    # Automatic refresh would start a thread, which would take CPU time from the job's steps.
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:

        def say(text: str) -> None:
            console.print(Text(f"envprof: {text}"), soft_wrap=True)

        def show(text: str) -> None:
            nonlocal shown
            if console.is_terminal:
                live.update(Text(text), refresh=True)
            elif (stage := text.partition(":")[0]) != shown:
                say(shown := stage)

        yield show, lambda trial: say(f"{trial.fix}: {trials.outcome(trial)}")
