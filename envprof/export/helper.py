"""The process that serves one tracker. It follows the run's files, so it costs the job's threads nothing."""

from __future__ import annotations

import contextlib
import importlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from envprof.export import series
from envprof.export.mailbox import Mailbox, Reply, Request, described
from envprof.export.trackers import Progress, Report, Setting, Tracker
from envprof.finish import publish
from envprof.reader import so_far
from envprof.reader.follow import Follower, RunState
from envprof.report import digest, html, metrics
from envprof.store import roof, system
from envprof.store.folder import RunFolder
from envprof.summary.run import Summary

_POLL_S = 0.05
_LEAST_GAP_S = 5.0
_MOST_ANALYSIS_GAP_S = 60.0  # unless analysing is slow
_MAX_SHARE = 0.02  # of a core, for sending and for analysing
_OTHER_RANKS_WAIT_S = 4.0
_STUCK_S = 120.0


class _Helper:
    def __init__(self, mailbox: Mailbox, request: Request) -> None:
        self._mailbox, self._request = mailbox, request
        self._reply = Reply(pid=os.getpid(), created_s=system.created_s())
        self._follower = Follower(RunFolder(Path(os.fsdecode(request.run_path))))
        self._series = series.Series()
        self._summary: Summary | None = None
        self._tracker: Tracker | None = None
        self._started_s = self._progress_s = time.monotonic()
        self._send_at_s = self._analyse_at_s = 0.0

    def run(self) -> None:
        self._answer()
        threading.Thread(target=self._end_if_stuck, daemon=True).start()
        with self._contained():
            self._tracker = importlib.import_module(f"envprof.export.trackers.{self._request.tracker}").make()
        while self._job_goes_on():
            if (asked := self._request.reports) > self._reply.reports:
                self._report(asked)
            elif time.monotonic() >= self._send_at_s:
                self._send_progress()
            time.sleep(_POLL_S)
        if not self._request.ended and self._request.tracker == "wandb":  # only the job could deliver it
            return
        self._await_other_ranks(_OTHER_RANKS_WAIT_S)
        still_running = self._is_running()
        self._report(self._request.reports)
        if still_running and self._request.tracker != "wandb":
            while self._is_running():
                self._send_progress()
                time.sleep(max(self._send_at_s - time.monotonic(), 0))
            self._report(self._request.reports)

    def leave(self) -> None:
        """The job removes the mailbox once it has read the reply, unless it has stopped waiting."""
        if self._request.claim:
            with contextlib.suppress(OSError):
                os.rmdir(self._request.claim)
        while self._mailbox.path.exists() and self._job_is_alive() and not self._is_stuck():
            time.sleep(_POLL_S)
        shutil.rmtree(self._mailbox.path, ignore_errors=True)

    def _job_goes_on(self) -> bool:
        is_alive, self._progress_s = self._job_is_alive(), time.monotonic()
        if (request := self._mailbox.get(Request)) is None:
            return False
        if request.run_path != self._request.run_path:
            self._follower = Follower(RunFolder(Path(os.fsdecode(request.run_path))))
        self._request = request
        return is_alive and not request.ended

    def _job_is_alive(self) -> bool:
        return system.is_alive(self._request.pid, self._request.created_s)

    def _is_running(self) -> bool:
        self._progress_s = time.monotonic()
        with self._contained():
            return (state := self._follower.refresh()) is not None and state.status == "running"
        return False

    def _await_other_ranks(self, timeout_s: float) -> None:
        deadline_s = time.monotonic() + timeout_s
        while self._is_running() and time.monotonic() < deadline_s:
            time.sleep(5 * _POLL_S)

    def _send_progress(self) -> None:
        self._send_at_s = time.monotonic() + 1  # until there are steps
        with self._contained():
            started_s = time.process_time()
            if self._tracker is None or (state := self._follower.refresh()) is None or not state.lead.steps:
                return
            gap_s = max((time.process_time() - started_s) / _MAX_SHARE, _LEAST_GAP_S)
            self._send_at_s = time.monotonic() + gap_s
            if time.monotonic() >= self._analyse_at_s:
                with self._contained():
                    self._analyse(state)
            self._tracker.send_progress(self._setting(), self._progress(state))
            self._answer()

    def _report(self, number: int) -> None:
        self._reply.whole_run = None
        with self._contained():
            if self._tracker and (state := self._follower.refresh()):
                summary = self._analyse(state)
                self._tracker.send_progress(self._setting(), self._progress(state))
                figures, page = metrics.of_run(summary), html.render(summary)
                report = Report(state.lead.steps, figures, digest.markdown(summary), page)
                self._tracker.send_report(self._setting(), report)
        self._reply.reports = number
        self._answer()

    def _analyse(self, state: RunState) -> Summary:
        lead, started_s = state.lead, time.process_time()
        age_s = time.monotonic() - self._started_s
        self._analyse_at_s = time.monotonic() + min(age_s / 2, _MOST_ANALYSIS_GAP_S)
        if (
            lead.folder.name == self._request.process
            and not (lead.folder.path / f"{roof.SNAPSHOT}.json").exists()
        ):
            publish.save_cpu_roof(lead.folder, lead.log)  # a CPU's MFU needs it, and the job saves it at exit
        self._summary = so_far.summary(state)
        cost_s = time.process_time() - started_s
        self._analyse_at_s = max(self._analyse_at_s, time.monotonic() + cost_s / _MAX_SHARE)
        return self._summary

    def _progress(self, state: RunState) -> Progress:
        lead, summary = state.lead, self._summary
        rows = lead.table().typical
        recent = series.figures(rows, summary) if len(rows) else {}
        recent |= metrics.named({"steps": lead.steps})
        findings = summary.findings if summary else []
        return Progress(state, recent, findings, lambda: self._series.new_points(lead, summary))

    def _setting(self) -> Setting:
        run, request = self._follower.run, self._request
        # An upload takes the processes' folders only.
        folder = run.process(request.process).path if request.uploaded else run.path
        return Setting(folder, request.target, self._mailbox, self._reply)

    def _answer(self) -> None:
        with contextlib.suppress(OSError):  # the job has left
            self._mailbox.put(self._reply)

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        """The job is told of the first error. The next turn tries again, since an outage may end."""
        try:
            yield
        except Exception as error:  # each client has errors of its own
            self._reply.error = self._reply.error or described(error)
            self._answer()

    def _is_stuck(self) -> bool:
        return time.monotonic() - self._progress_s > _STUCK_S

    def _end_if_stuck(self) -> None:
        """A client that never returns must not keep this process alive after the job."""
        while True:
            time.sleep(1)
            if self._is_stuck() and (self._request.ended or not self._job_is_alive()):
                self.leave()
                os._exit(1)


def main(mailbox_path: str) -> None:
    mailbox = Mailbox(Path(mailbox_path))
    if request := mailbox.get(Request):
        helper = _Helper(mailbox, request)
        try:
            helper.run()
        finally:
            helper.leave()
    os._exit(0)  # a client's threads and sessions can take long to close
