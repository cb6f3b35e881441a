"""Takes up what `envprof capture` leaves in the run folder."""

from __future__ import annotations

from envprof.capture.context import Collector, WindowContext
from envprof.store import requests, steps
from envprof.store.folder import ProcessFolder

_MAX_ANSWERS = 32


class Requests(Collector):
    def __init__(self, context: WindowContext) -> None:
        self._context = context
        self._seen: set[str] | None = None
        self._answers: dict[str, requests.Answer] = {}
        self._windows: set[str] = set()

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        if final:
            return
        names = requests.request_names(folder.run)
        if self._seen is None:  # these were meant for an earlier attempt
            self._seen = names
        for name in sorted(names - self._seen):
            self._seen.add(name)
            if request := requests.read_request(folder.run, name):
                self._answers = dict([*self._answers.items(), (name, self._answer(request))][-_MAX_ANSWERS:])
                folder.write_snapshot(requests.ANSWERS, self._answers)

    def _answer(self, request: requests.Request) -> requests.Answer:
        context = self._context
        if not context.options.records_rank(context.identity.placement.rank or 0):
            return requests.Answer()
        if refusal := self._refusal():
            return requests.Answer(refusal=refusal)
        first_step, name = request.first_step, f"{requests.ON_DEMAND}{request.first_step}"
        while name in self._windows:
            name += "-again"
        self._windows.add(name)
        step = context.rows.step or 0
        # A rank that is past that step, or so far behind that it might never reach it, starts now.
        if not step < first_step <= step + 2 * request.lead_steps + 10:
            first_step = step + 1
        context.plan.add(name, first_step, request.steps)
        return requests.Answer(window=name, first_step=first_step)

    def _refusal(self) -> str | None:
        context = self._context
        windows = context.windows
        if context.failed:
            return "profiling was switched off after an error"
        if windows is None:
            if not context.options.op_time:
                return "op_time is false"
            return f"profiler {context.options.profiler} has no windows"
        if windows.off:
            return "its windows have stopped (`envprof report` says why)"
        if windows.paused:
            return "an envprof.profile() block is recording"
        if context.plan.records_everything:
            return "it records every step already, as schedule.enable_schedule is false"
        return None
