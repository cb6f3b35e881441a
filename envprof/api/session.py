"""The recording behind one `envprof.profile()` block, from its start to its saved summary."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from envprof.api.result import Result
from envprof.capture import compat, dispatch, lifecycle
from envprof.capture.backends import user
from envprof.capture.compat import machine
from envprof.capture.compat.dynamo import unseen
from envprof.capture.recording import Recording
from envprof.capture.runtime import user_code
from envprof.finish.ending import Ending
from envprof.isolation import Isolated
from envprof.launch import joining
from envprof.messages import Message, free_threaded, internal_error
from envprof.options import Options, from_keywords
from envprof.originals import time
from envprof.reader.run import read_summary
from envprof.report import brief
from envprof.schedule import Action


def checked_options(values: dict[str, Any]) -> Options:
    if isinstance(kind := values.get("profiler"), type):
        values = {**values, "profiler": f"{kind.__module__}:{kind.__qualname__}"}
    with Isolated():
        options = from_keywords(values, machine.detect_device)
    if user.is_named(options.profiler):
        user.find_class(options.profiler)
    return options


def tell(message: Message) -> None:
    _show(message.line())


def _show(text: str) -> None:
    """Writes to `sys.stderr` and not to the process's own stderr, so that a notebook shows it in the cell."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()


class Session:
    def __init__(self, options: Options, schedule: Callable[[int], Action] | None) -> None:
        self._recording: Recording | None = None
        self._said: list[Message] = []
        self._exporting: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        if not options.start or options.profiler == "passthrough":
            return
        if refusal := free_threaded():
            tell(refusal)
            return
        try:
            with lifecycle.own_time(), Isolated():
                self._start(options, schedule)
        except Exception as error:
            tell(internal_error(error))

    @unseen
    def _start(self, options: Options, schedule: Callable[[int], Action] | None) -> None:
        since_ns = time.perf_counter_ns()
        dispatch.each(lambda recording, thread: None, starts=True)  # a child's own recording comes first
        parents = [{"run_id": recording.identity.run_id} for recording in dispatch.recordings[-1:]]
        who, messages = joining.identify(options, parents, time.time_ns(), "block")
        self._said = [*messages, *compat.missing(), *user_code.find(options.user_code or ())]
        if options.save_on_sigterm:
            text = "save_on_sigterm has no effect in envprof.profile(); set it in PROF_OPTIONS."
            self._said.append(Message("sigterm-unavailable", text))
        recording = self._recording = lifecycle.start(options, who, schedule)
        recording.writer.activate()  # the user asked for this one, however little it holds
        for message in self._said:
            tell(message)
            recording.note(message)
        if options.export:
            from envprof.export.exports import Exports

            self._exporting = Exports(recording, tell).ending
        recording.starting_ns = time.perf_counter_ns() - since_ns - recording.saving_ns

    @unseen
    def finish(self, error: BaseException | None) -> tuple[Result, Path] | None:
        recording = self._recording
        if recording is None or recording not in dispatch.recordings:  # a forked child leaves the block too
            return None
        if isinstance(error, SystemExit | GeneratorExit):
            error = None
        lifecycle.finish(recording, "finished" if error is None else "failed", error)
        if recording.failed:
            return None
        run, folder = recording.identity.run, recording.writer.folder
        try:
            with lifecycle.own_time(), Isolated(), self._exporting():
                Ending(recording.identity, quiet=True, said=self._said).end_block(folder)
                summary = Result.of(read_summary(run.summary))
            if not recording.options.quiet:
                _show(brief.render(summary, saved=str(run.report("html")), said=self._said))
            return summary, run.path
        except Exception as failure:
            tell(internal_error(failure))
            return None
