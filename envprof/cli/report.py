"""`envprof report`: a run, trace files or a folder of them, in one format."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from envprof.cli import arguments, budgets
from envprof.cli.progress import progress_bar
from envprof.messages import InputError, Message, printable, warn
from envprof.report import overview, text
from envprof.report.tables import sort_key
from envprof.summary import encode
from envprof.summary.run import Summary

_FORMATS = ("text", "json", "markdown", "csv", "html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        metavar="PATH",
        help="a run, output folder, summary.json, trace file or folder of traces (default: the newest run)",
    )
    parser.add_argument("--format", choices=_FORMATS, help="default: text, or html with --open")
    parser.add_argument(
        "--brief",
        action="store_true",
        help="only the findings, fixes and costly lines, in under 60 lines of text or Markdown",
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="write here instead of to stdout")
    parser.add_argument("--open", action="store_true", help="show the page in a browser")
    parser.add_argument(
        "--sort", metavar="COLUMN", help="order tables by a column, such as calls or total_cpu"
    )
    parser.add_argument(
        "--rows",
        type=int,
        metavar="N",
        help="rows per table, -1 for all (default: row_limit for text, all for CSV, what fits for "
        "Markdown and HTML; JSON always has all)",
    )
    parser.add_argument(
        "--ray", metavar="ADDRESS", help="analyse trace files on this Ray cluster (needs envprof[ray])"
    )
    budgets.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    _check(args)
    # Analysis does no linear algebra, and starting a BLAS thread per core takes longer than reading a trace.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from envprof.finish import publish
    from envprof.reader.load import load_summary
    from envprof.store.files import write_if_allowed

    with progress_bar("Reading traces") as progress:
        summary = load_summary(args.paths, progress, args.ray, write_if_allowed)
    if args.ray is not None and summary.run_id:
        warn(Message("ray-unused", "--ray is for trace files; a run's processes have analysed their own."))
    publish.complete(args.paths, summary)
    content = _render(summary, args)
    if args.open:
        _open(args.output, content)
    elif args.output is not None:
        _save(args.output, content)
    elif isinstance(content, str):
        sys.stdout.write(content)
    else:
        sys.stdout.buffer.write(content)
    return budgets.check(summary, args)


def _check(args: argparse.Namespace) -> None:
    """Checks the arguments before the read, which can take long."""
    if args.open and args.format not in (None, "html"):
        raise InputError(f"--open shows the page, so it cannot go with --format {args.format}")
    if args.brief and (args.open or args.format not in (None, "text", "markdown")):
        other = "--open" if args.open else f"--format {args.format}"
        raise InputError(f"--brief is text or Markdown, so it cannot go with {other}")
    if args.brief and (args.sort is not None or args.rows is not None):
        raise InputError("--brief has no tables, so it cannot go with --sort or --rows")
    if args.sort is not None:
        sort_key(args.sort)
    arguments.check_output(args.output, args.rows, args.paths)


def _save(path: Path, content: str | bytes) -> None:
    try:
        path.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _open(path: Path | None, page: str | bytes) -> None:
    import tempfile
    import webbrowser

    if path is None:
        # The browser reads the file after this command has ended, so it is not deleted.
        descriptor, name = tempfile.mkstemp(prefix="envprof-", suffix=".html")
        os.close(descriptor)
        path = Path(name)
    _save(path, page)
    print(printable(str(path)), flush=True)
    if not webbrowser.open(path.resolve().as_uri()):
        warn(Message("no-browser", f"no browser could be started. Copy {path} to a machine that has one."))


def _render(summary: Summary, args: argparse.Namespace) -> str | bytes:
    """Plain text is a str, so that stdout encodes it for the terminal. The other formats are UTF-8."""
    if args.brief:
        from envprof.report import digest

        return digest.markdown(summary).encode() if args.format == "markdown" else digest.text(summary)
    if args.format == "html" or args.open:
        return _html(summary, args)
    if args.format == "json":
        return encode(summary)
    if args.format == "markdown":
        from envprof.report import markdown

        return markdown.render(summary, sort=args.sort, rows=args.rows).encode()
    if args.format == "csv":
        from envprof.report import csv

        # CSV has no place for messages. They go to stderr, so that a truncated trace is still noticed.
        for message in overview.messages(summary):
            warn(message)
        return csv.render(summary, sort=args.sort, rows=args.rows).encode()
    return text.render(summary, sort=args.sort, rows=args.rows).rstrip("\n") + "\n"


def _html(summary: Summary, args: argparse.Namespace) -> bytes:
    import tempfile

    from envprof.reader.load import paths_root
    from envprof.report import html

    folder = args.output.parent if args.output else tempfile.gettempdir() if args.open else os.curdir
    root = os.path.relpath(os.path.realpath(paths_root(args.paths)), os.path.realpath(folder))
    return html.render(summary, sort=args.sort, rows=args.rows, root=root).encode()
