"""Makes a summary of whatever path the user gives."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from envprof import urls
from envprof.analysis.option_tables import Keep
from envprof.messages import InputError
from envprof.reader import trace_pool
from envprof.rules import engine
from envprof.store.folder import RunFolder, newest_run_in
from envprof.summary.run import Summary
from envprof.tracefile.source import Progress

DEFAULT_OUTPUT = Path("envprof-runs")
_URL_AS_PATH = re.compile(r"([A-Za-z][A-Za-z0-9+.:_-]+):/(.+)")
_SUMMARY_OPENING = re.compile(rb'\W*"(format_version|findings)"\s*:')  # as written, or with sorted keys


def load_summary(
    paths: Sequence[Path],
    progress: Progress | None = None,
    ray_address: str | None = None,
    keep: Keep | None = None,
) -> Summary:
    """A run or its parts, an output folder, a summary.json, a URL, or traces. None means the newest run."""
    paths = list(paths) or [newest_run().path]
    if url := next(filter(None, map(_url, paths)), None):
        if len(paths) > 1:
            raise InputError(f"{urls.public(url)} is a URL, which must be the only path")
        return _remote_summary(url, progress)
    ours = [found for path in paths if (found := find_run(path) or _summary_file(path))]
    if not ours:
        summary = trace_pool.foreign_summary(paths, progress, ray_address)
        summary.findings = engine.judge_ranks(summary)
        return summary
    from envprof.reader.run import RunReader, read_summary, summarise_runs

    if len(paths) > 1:
        runs = [found for found in ours if isinstance(found, RunFolder)]
        if len(runs) < len(paths):
            raise InputError("only trace files, or the folders of one run, can be reported together")
        return summarise_runs([RunReader(run, progress, keep) for run in runs])
    return (
        RunReader(ours[0], progress, keep).summary()
        if isinstance(ours[0], RunFolder)
        else read_summary(ours[0])
    )


def paths_root(paths: Sequence[Path]) -> Path:
    """The folder that the paths in the summary of `paths` start from."""
    if not paths:
        return newest_run().path
    found = (find_run(paths[0]) or _summary_file(paths[0])) if len(paths) == 1 else None
    if isinstance(found, Path):  # a summary of the run, or of one of its processes
        folder = found.absolute().parent
        return folder.parent.parent if RunFolder(folder.parent.parent).exists() else folder
    return found.path if found else Path()


def _url(path: Path) -> str | None:
    """A `Path` has made one slash of a URL's two."""
    match = _URL_AS_PATH.fullmatch(str(path))
    if match is None or os.path.lexists(path):
        return None
    return f"{match[1]}://{'/' * (match[1] in ('file', 'local'))}{match[2]}"


def _remote_summary(url: str, progress: Progress | None) -> Summary:
    import tempfile

    from envprof.reader.run import RunReader
    from envprof.store import remote

    with tempfile.TemporaryDirectory(prefix="envprof-") as scratch:
        try:
            storage = remote.Storage(url)
            run_id = storage.run_here()
            run = None if run_id is None else storage.fetch(run_id, Path(scratch), traces=True)
        except Exception as error:  # each driver has errors of its own
            raise InputError(f"cannot read {urls.public(url)}: {remote.described(error, url)}") from None
        if run is None or not run.exists():
            raise InputError(f"no run at {urls.public(url)}")
        return RunReader(run, progress).summary()


def find_run(path: Path) -> RunFolder | None:
    """The run at `path`, or the newest one in it."""
    run = RunFolder(path)
    return run if run.exists() else newest_run_in(path)


def newest_run() -> RunFolder:
    """The newest run under the working directory's output folder, or else the user's newest anywhere."""
    from envprof.store import index

    here = Path.cwd()
    recent = [run for entry in index.recent() if (run := RunFolder(entry.run_path)).exists()]
    nearby = next((run for run in recent if run.path.is_relative_to(here)), None)
    if newest := nearby or newest_run_in(DEFAULT_OUTPUT) or next(iter(recent), None):
        return newest
    raise InputError("no run yet: start one with PROF_OPTIONS='{\"start\":true}', or give a path")


def _summary_file(path: Path) -> Path | None:
    file = path / "summary.json" if os.path.isdir(path) else path
    if not os.path.isfile(file):
        return None
    try:
        with open(file, "rb") as stream:
            return file if _SUMMARY_OPENING.match(stream.read(256)) else None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
