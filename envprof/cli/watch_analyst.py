"""Works out the findings for `envprof watch` in a second process, so that no refresh waits for them."""

from __future__ import annotations

import multiprocessing
import signal
import time
from multiprocessing.connection import Connection

from envprof import units
from envprof.reader import so_far
from envprof.reader.follow import Follower
from envprof.store.folder import RunFolder
from envprof.summary.run import Summary

_LEAST_GAP_S = 3.0
_MAX_SHARE = 0.1  # of a core


class Analyst:
    """A context manager that starts the second process on entry, and kills it on exit."""

    def __init__(self, run: RunFolder) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, self._other_end = context.Pipe()
        self._process = context.Process(target=_analyse, args=(run, self._other_end), daemon=True)
        self._summary: Summary | None = None
        self._made_s = 0.0
        self.failure: str | None = None

    def __enter__(self) -> Analyst:
        # The child inherits this, so that Ctrl-C reaches only the command.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self._process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        self._other_end.close()
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()

    def latest(self) -> Summary | None:
        """Returns None until the first analysis is done."""
        try:
            while self._connection.poll():
                made_s, found = self._connection.recv()
                if isinstance(found, Summary):
                    self._made_s, self._summary, self.failure = made_s, found, None
                else:
                    self.failure = found
        except (EOFError, OSError):
            self.failure = "its process has ended"
        return self._summary

    def remark(self) -> str:
        """Says how old the findings are, or why there are none."""
        if self.failure:
            return f"the analysis failed ({self.failure})"
        if self._summary is None:
            return "the first analysis is under way"
        return f"as of {units.duration(max(time.time() - self._made_s, 1) * 1e6)} ago"


def _analyse(run: RunFolder, connection: Connection) -> None:
    follower, gap_s = Follower(run), 0.0
    while not connection.poll(gap_s):  # the pipe becomes readable when the command exits
        made_s, started_s = time.time(), time.process_time()
        found: Summary | str
        try:
            found = so_far.summary(state) if (state := follower.refresh()) else "the run is gone"
        except Exception as error:  # the view goes on without findings
            found = f"{type(error).__name__}: {str(error)[:100]}"
        try:
            connection.send((made_s, _slim(found) if isinstance(found, Summary) else found))
        except OSError:
            return
        gap_s = max((time.process_time() - started_s) / _MAX_SHARE, _LEAST_GAP_S)


def _slim(summary: Summary) -> Summary:
    """Drops what the view does not show, so that the summary is quick to receive."""
    for process in summary.processes:
        process.operators = process.trace = process.detail = process.profiles = process.charts = None
        process.devices = process.baseline = process.live = None
    return summary
