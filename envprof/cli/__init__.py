"""The `envprof` command. Each command is a module with `add_arguments(parser)` and `run(args)`."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import envprof
from envprof import bootstrap
from envprof.messages import InputError, printable

# Only the chosen command's module is imported, so none pays for another's dependencies.
# Once imported, the `list` command hides the builtin of that name in this file.
COMMANDS = {
    "report": "show a run or trace files as a report",
    "compare": "tell whether one run is slower than another, and why",
    "tune": "try fixes on the unedited job, and measure their gains",
    "options": "resolve options as a job would, for any device",
    "watch": "follow a running job in the terminal",
    "capture": "ask a running job to record its next steps",
    "run": "run a command with profiling on",
    "list": "list recent runs",
    "doctor": "say why nothing would be recorded here, or test recording",
}

# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    bootstrap.disarm()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Escape the characters that the terminal cannot encode, instead of failing.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(sys.argv[1:] if argv is None else argv)
        if sys.stdout is not None:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _settle_stdout()
        return _BROKEN_PIPE
    except (InputError, OSError) as error:
        _settle_stdout()
        print(f"envprof: {printable(str(error))}", file=sys.stderr)
        return 2
    return status


def _dispatch(argv: Sequence[str]) -> int:
    parser = _Parser(prog="envprof", description=envprof.__doc__)
    parser.add_argument("--version", action="version", version=f"envprof {envprof.__version__}")
    commands = parser.add_subparsers(dest="command_name", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        if name in argv[:1]:
            module = importlib.import_module(f"envprof.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run_command=module.run)
    try:
        args = parser.parse_args(argv)
    except SystemExit:
        # Only --help and --version exit; returning lets main flush what they printed.
        return 0
    if "run_command" not in args:
        parser.error("the command must come first")
    status: int = args.run_command(args)
    return status


def _settle_stdout() -> None:
    """Flushes stdout. If that fails, redirects it to the null device, or Python would complain at exit."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
