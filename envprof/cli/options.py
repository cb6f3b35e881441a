"""`envprof options`: what a job would make of a PROF_OPTIONS text."""

from __future__ import annotations

import argparse
import json
import os
from dataclasses import asdict

from envprof.messages import InputError, printable
from envprof.options import Resolved, resolve
from envprof.options.keys import flatten
from envprof.options.model import default
from envprof.options.values import DEVICE_ALIASES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", nargs="?", metavar="TEXT", help="options or @path (default: PROF_OPTIONS)")
    parser.add_argument(
        "--device",
        type=str.lower,
        choices=["cpu", "cuda", "xpu", "npu", *DEVICE_ALIASES],
        help="the device that the job would find (default: the one the options name, else cpu)",
    )
    parser.add_argument("--format", choices=["text", "json"], default="text")


def run(args: argparse.Namespace) -> int:
    text = os.environ.get("PROF_OPTIONS", "") if args.text is None else args.text
    resolved = resolve(text, device=args.device)
    print(_json(resolved) if args.format == "json" else _text(resolved))
    for message in resolved.messages:
        if message.id == "options-unreadable":
            raise InputError(message.text)
    return 1 if resolved.messages else 0


def _json(resolved: Resolved) -> str:
    messages = [asdict(message) for message in resolved.messages]
    return json.dumps({"options": resolved.options.resolved(), "messages": messages}, indent=2)


def _text(resolved: Resolved) -> str:
    values = dict(flatten(resolved.options.resolved()))
    width = max(map(len, values))
    lines = ["  (* differs from the default)"]
    for key, value in values.items():
        mark = " " if value == default(key) else "*"
        lines.append(f"{mark} {key:<{width}}  {json.dumps(value, ensure_ascii=False)}")
    lines += [f"! {message.with_id()}" for message in resolved.messages]
    return "\n".join(map(printable, lines))
