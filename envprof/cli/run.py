"""`envprof run`: sets PROF_OPTIONS and replaces itself with the command."""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys

from envprof.cli import activation
from envprof.messages import InputError, Message
from envprof.options import keys, syntax
from envprof.options.excerpt import excerpt
from envprof.options.text import read_values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "envprof run [-o KEY=VALUE]... -- COMMAND..."
    parser.add_argument(
        "-o",
        "--option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an option, such as schedule.active=5; it overrides the same key in PROF_OPTIONS",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the job's command line")


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        raise InputError("no command to run: envprof run [-o KEY=VALUE]... -- python train.py")
    values = {**inherited_options(), "start": True, **_given(args.option)}
    environ = {**os.environ, "PROF_OPTIONS": json.dumps(values, separators=(",", ":"))}
    activation.ensure(command[0] if activation.is_python(command[0]) else sys.executable, environ)
    # Python ignores these signals, and an ignored signal stays ignored across exec.
    for name in ("SIGPIPE", "SIGXFSZ"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        if sys.platform == "win32":  # on Windows, exec does not wait for the command
            return _wait_for(command, environ)
        os.execvpe(command[0], command, environ)
    except OSError as error:
        hint = "; put python before a script's name" if command[0].endswith(".py") else ""
        raise InputError(f"cannot run {excerpt(command[0])}: {error.strerror}{hint}") from None


def _wait_for(command: list[str], environ: dict[str, str]) -> int:
    with subprocess.Popen(command, env=environ) as job:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console sends Ctrl-C to the job too
        return job.wait()


def inherited_options() -> dict[str, object]:
    """Reads the options already in PROF_OPTIONS. The job reports any bad keys or values in them."""
    try:
        values = read_values(os.environ.get("PROF_OPTIONS", ""))
    except InputError as error:
        raise InputError(f"PROF_OPTIONS: {error}") from None
    return {keys.canonical(key): value for key, value in keys.flatten(values)}


def _given(pairs: list[str]) -> dict[str, object]:
    """Parses the -o options. No job has started yet, so a mistake is an error instead of a warning."""
    given: dict[str, object] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"-o takes KEY=VALUE, not {excerpt(pair)}")
        messages: list[Message] = []
        known = keys.known_values({key: _value(keys.canonical(key), text)}, messages)
        keys.validate(known, messages)
        if messages:
            raise keys.refusal(messages[0])
        given.update(known)
    return given


def _value(key: str, text: str) -> object:
    if key == "output_path":
        return text
    if key in ("schedule", "ranks") and text.startswith(("{", "<", "[")):
        try:
            return syntax.parse(text)
        except InputError as error:
            raise InputError(f"-o {key}: {error}") from None
    return syntax.constant(text)
