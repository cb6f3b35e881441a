"""The job's part of `export`: when each tracker's helper starts, and how long the job waits for it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from envprof.capture import lifecycle
from envprof.capture.context import Collector
from envprof.capture.recording import Recording
from envprof.capture.runtime import interpreter
from envprof.export import clients, open_runs
from envprof.export.link import Link
from envprof.export.mailbox import Reply, described
from envprof.messages import Message
from envprof.originals import os, time
from envprof.store import files
from envprof.store.folder import ProcessFolder
from envprof.store.steps import Rows

WAIT_S = 10.0  # for all trackers together
_SAVE_WAIT_S = 1.0
_LEAST_WANDB_WAIT_S = 2.0


class Exports(Collector):
    """A tracker's failure costs one line, and never reaches the job or the recording."""

    def __init__(self, recording: Recording, say: Callable[[Message], None]) -> None:
        self._recording, self._say = recording, say
        self._links: dict[str, Link] = {}
        self._missing: list[Message] = []
        self._told: set[str] = set()
        self._tried_to_lead = False
        self._mlflow: open_runs.MlflowRuns | None = None
        self._wandb: open_runs.WandbRuns | None = None
        for tracker in recording.options.export or ():
            with self._contained(tracker):
                self._add(tracker)
        recording.add_collector(self)
        self.step_began(None)

    def _add(self, tracker: str) -> None:
        if missing := clients.missing(tracker):
            self._missing.append(missing)
            return
        if tracker == "mlflow":
            self._mlflow = open_runs.MlflowRuns()
        elif tracker == "wandb":
            self._wandb = open_runs.WandbRuns(self._before_wandb_finishes)
        self._links[tracker] = Link(tracker)

    # While the job runs.

    def step_began(self, step: int | None) -> None:
        if self._wandb and not self._recording.ending:  # a short job can end its run before the first flush
            with self._contained("wandb"):
                self._wandb.follow()

    def flush(self, folder: ProcessFolder, rows: Rows, final: bool) -> None:
        self.step_began(None)
        while self._missing and self._speaks():
            self._say(self._missing.pop(0))
        self._start_file_trackers(folder)
        for tracker, link in self._links.items():
            with self._contained(tracker):
                self._locate(link, folder)
                if tracker == "mlflow" and self._mlflow and (target := self._mlflow.target()):
                    link.tell(target=target)
                    link.start()
                elif tracker == "wandb" and self._wandb and self._wandb.current():
                    link.start()
                if reply := link.reply():
                    self._tell_error(tracker, reply)
                    if tracker == "wandb" and self._wandb and not final:
                        self._wandb.offer(reply.recent)

    def close(self) -> None:
        if self._wandb:
            self._wandb.stop()

    def _locate(self, link: Link, folder: ProcessFolder) -> None:
        uploaded = self._recording.identity.url is not None
        link.tell(run_path=os.fsencode(folder.run.path), process=folder.name, uploaded=uploaded)

    def _start_file_trackers(self, folder: ProcessFolder) -> None:
        """One process writes the files for the whole run: rank 0, or without ranks the first to come."""
        who, recording = self._recording.identity, self._recording
        # Until its first step a process may yet learn its rank.
        if self._tried_to_lead or not (recording.rows.step or recording.ending):
            return
        self._tried_to_lead = True
        for tracker in self._links.keys() & {"tensorboard", "prometheus"} if not who.placement.rank else ():
            with self._contained(tracker):
                claim = folder.run.path / f".{tracker}-{who.placement.attempt}"
                if files.make_folder(claim):
                    self._locate(self._links[tracker], folder)
                    self._links[tracker].tell(claim=os.fsencode(claim))
                    self._links[tracker].start()

    def _before_wandb_finishes(self, run: Any) -> None:
        recording, link = self._recording, self._links["wandb"]
        if recording.failed or recording.ending:
            return
        with self._contained("wandb"), lifecycle.own_time():
            deadline_s = time.monotonic() + WAIT_S
            recording.writer.save_totals(_SAVE_WAIT_S)
            if (folder := recording.writer.folder) is None:
                raise TimeoutError
            self._locate(link, folder)
            link.start()
            link.ask_for_report(ended=False)
            self._send_to_wandb(run, link.await_report(deadline_s), deadline_s)

    def _send_to_wandb(self, run: Any, reply: Reply, deadline_s: float) -> None:
        self._tell_error("wandb", reply)
        if reply.whole_run and (mailbox := self._links["wandb"].mailbox):
            wait_s = max(deadline_s - time.monotonic(), _LEAST_WANDB_WAIT_S)
            open_runs.set_wandb_summary(run, reply.whole_run, mailbox.page, wait_s)

    # At its end.

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        """Goes around the saving of the reports. The helpers go last, unless an upload removes the run."""
        uploads = self._recording.identity.url is not None
        if uploads:
            self._finish()
        yield
        if not uploads:
            self._finish()

    def _finish(self) -> None:
        deadline_s = time.monotonic() + WAIT_S
        # A block ends while the job's wandb run is open. At exit, wandb has already ended it.
        wandb_run = self._wandb.current() if self._wandb and self._wandb.is_reachable else None
        started = {tracker: link for tracker, link in self._links.items() if link.mailbox}
        if "wandb" in started and wandb_run is None:
            started.pop("wandb").close()
        for tracker, link in started.items():
            with self._contained(tracker):
                link.ask_for_report(ended=True)
        for tracker, link in sorted(started.items(), key=lambda item: item[0] != "wandb"):
            with self._contained(tracker):
                self._tell_error(tracker, reply := link.await_report(deadline_s))
                if tracker == "wandb":
                    self._send_to_wandb(wandb_run, reply, deadline_s)
                link.close()
        self._tell_if_no_run("mlflow", "mlflow.start_run()", had_run="mlflow" in started)
        self._tell_if_no_run("wandb", "wandb.init()", had_run=bool(self._wandb and self._wandb.was_open))

    # What the user is told.

    def _speaks(self) -> bool:
        """Whether this is the process that tells of a problem which all of the job's processes have."""
        who = self._recording.identity
        return who.placement.rank == 0 or (who.placement.rank is None and not who.parent_reports)

    def _tell_if_no_run(self, tracker: str, call: str, *, had_run: bool) -> None:
        if tracker in self._links and not had_run and self._speaks() and self._recording.writer.folder:
            text = f"nothing was exported to {tracker}: the job had no run open. Open one with {call}."
            self._tell(tracker, Message("export-no-run", text))

    def _tell_error(self, tracker: str, reply: Reply) -> None:
        if reply.error:
            self._tell_failure(tracker, reply.error)

    def _tell_failure(self, tracker: str, cause: str) -> None:
        text = f"cannot export to {tracker} ({cause}). The run folder has all the results."
        self._tell(tracker, Message("export-failed", text))

    def _tell(self, tracker: str, message: Message) -> None:
        if tracker not in self._told:
            self._told.add(tracker)
            self._say(message)

    @contextlib.contextmanager
    def _contained(self, tracker: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if interpreter.raised_by_signal_handler(error):
                raise
            if isinstance(error, TimeoutError):
                text = (
                    f"the export to {tracker} was not done after {WAIT_S:.0f} s, and the job waits no longer."
                )
                self._tell(tracker, Message("export-slow", text))
            else:
                self._tell_failure(tracker, described(error))
