"""Takes up what `envprof capture` leaves in the run folder."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envprof.capture.observer import Observer
from envprof.store import live, steps
from envprof.store.folder import ProcessFolder

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

_MOST_ANSWERS = 32


class Requests(Observer):
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._seen: set[str] | None = None
        self._answers: dict[str, live.Answer] = {}
        self._windows: set[str] = set()

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        if final:
            return
        names = live.request_names(folder.run)
        if self._seen is None:  # these were meant for an earlier attempt
            self._seen = names
        for name in sorted(names - self._seen):
            self._seen.add(name)
            if request := live.read_request(folder.run, name):
                self._answers = dict([*self._answers.items(), (name, self._answer(request))][-_MOST_ANSWERS:])
                folder.write_snapshot(live.ANSWERS, self._answers)

    def _answer(self, request: live.Request) -> live.Answer:
        recording = self._recording
        if not recording.options.records_rank(recording.identity.placement.rank or 0):
            return live.Answer()
        if refusal := self._refusal():
            return live.Answer(refusal=refusal)
        first_step, name = request.first_step, f"{live.ON_DEMAND}{request.first_step}"
        while name in self._windows:
            name += "-again"
        self._windows.add(name)
        step = recording.ledger.step or 0
        # Far behind, it does not keep step with the others, and might never get there.
        if not step < first_step <= step + 2 * request.lead_steps + 10:
            first_step = step + 1
        recording.plan.add(name, first_step, request.steps)
        return live.Answer(window=name, first_step=first_step)

    def _refusal(self) -> str | None:
        recording = self._recording
        windows = recording.windows
        if recording.failed:
            return "profiling was switched off after an error"
        if windows is None:
            if not recording.options.op_time:
                return "op_time is false"
            return f"profiler {recording.options.profiler} has no windows"
        if windows.off:
            return "its windows have stopped (`envprof report` says why)"
        if windows.paused:
            return "an envprof.profile() block is recording"
        if recording.plan.records_everything:
            return "it records every step already, as schedule.enable_schedule is false"
        return None
