"""`envprof compare`: whether the new side is slower than the base, and why."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from pathlib import Path

from envprof.cli.arguments import amount, check_output
from envprof.cli.progress import progress_bar
from envprof.messages import InputError, Message, warn
from envprof.report.comparison import outline
from envprof.summary import encode
from envprof.summary.comparison import Comparison

_SIDE = "a run, a summary.json, a folder of repeated runs or summaries, a trace or a folder of traces"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", type=Path, metavar="BASE", help=_SIDE)
    parser.add_argument("new", type=Path, metavar="NEW", help="the same, after the change")
    parser.add_argument(
        "--fail-above",
        type=amount({"%": 0.01}, "5%"),
        metavar="PERCENT",
        help="exit with 1 if the evidence shows a slowdown of more than this, such as 5%%",
    )
    parser.add_argument(
        "--fail-on-inconclusive", action="store_true", help="exit with 1 also if the evidence does not decide"
    )
    parser.add_argument("--format", choices=("text", "json", "markdown", "html"), default="text")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write here instead of to stdout")
    parser.add_argument("--rows", type=int, metavar="N", help="lines and operators to list, -1 for all")


def run(args: argparse.Namespace) -> int:
    inputs = (file for side in (args.base, args.new) for file in (side, side / "summary.json"))
    check_output(args.output, args.rows, inputs)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are tiny
    from envprof.compare import compare

    limit = None if args.fail_above is None else round(args.fail_above, 10)
    with progress_bar("Reading traces") as progress:
        found = compare(args.base, args.new, limit=limit, progress=progress)
    _write(found, args)
    if found.change is None and (limit is not None or args.fail_on_inconclusive):
        empty = args.new if found.base.mean_step_us else args.base
        raise InputError(f"{empty} has no steps, so the gate has no step time to judge")
    undecided = found.gate == "undecided" if found.gate else found.verdict == "inconclusive"
    if found.gate != "failed" and not (undecided and args.fail_on_inconclusive):
        return 0
    if args.output is not None or args.format != "text":  # the log must still say why the gate failed
        facts = dict(outline.facts(found))
        reasons = [f"{name}: {facts[name]}" for name in ("gate", "cause") if name in facts]
        warn(Message("gate-failed", "; ".join([outline.headline(found), *reasons]) + "."))
    return 1


def _write(found: Comparison, args: argparse.Namespace) -> None:
    if args.format == "json":
        content = encode(found)
    else:
        module = importlib.import_module(f"envprof.report.comparison.{args.format}")
        text = module.render(found, rows=args.rows)
        in_terminal = args.format == "text" and args.output is None
        content = text.encode(sys.stdout.encoding if in_terminal else "utf-8", "backslashreplace")
    if args.output is None:
        sys.stdout.buffer.write(content)
    else:
        args.output.write_bytes(content)
