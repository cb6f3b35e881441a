"""Connects the window state machine to the real threads, torch and the run folder."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from envprof.capture import phases
from envprof.capture.compat import kineto, machine, ranges
from envprof.capture.observer import listeners
from envprof.capture.profilers.base import Capture
from envprof.capture.windows import Part
from envprof.messages import Message
from envprof.originals import main_thread_id, threads
from envprof.store import records, steps
from envprof.store.folder import ProcessFolder

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

# Long enough for a healthy disk; slower storage finishes behind the job's back.
_SAVE_WAIT_S = 0.25


class WindowHost:
    def __init__(self, recording: Recording, thread_ending: Callable[[], None]) -> None:
        self.main_thread = main_thread_id()
        self.owner: phases.ThreadClock | None = None  # of the open window
        self._recording = recording
        self._thread_ending = thread_ending

    def thread(self) -> int:
        return threads.get_ident()

    def thread_name(self) -> str:
        me = self.thread()
        unlisted = "MainThread" if me == self.main_thread else str(me)
        return next((found.name for found in threading.enumerate() if found.ident == me), unlisted)

    def can_switch(self) -> bool:
        return not ranges.in_backward() and not machine.capturing_graph(self._recording.options.device)

    def job_profiler_active(self) -> bool:
        return kineto.job_profiler_active(ours_is_open=self.owner is phases.current.thread)

    def native_range_holder(self) -> object | None:
        return ranges.native_range_holder()

    def on_stack(self, holder: object) -> bool:
        return ranges.on_stack(holder)

    def opened(self, part: Part) -> None:
        self.owner = phases.current.thread
        if part.thread != self.main_thread:  # a thread that ends with its window open can crash the job
            phases.at_end_of_thread(self._thread_ending)
        self._recording.ledger.flags |= steps.RECORDED
        self._recording.ticker.wake()  # it keeps the window within its size
        for opened in listeners(self._recording.observers, "window_opened"):
            opened(part.name, part.wanted.kind)

    def closing(self, part: Part) -> None:
        self.owner = None
        for closing in reversed(listeners(self._recording.observers, "window_closing")):
            closing()

    def trace_metadata(self) -> dict[str, object]:
        self._recording.refresh_placement()
        identity = self._recording.identity
        placement = identity.placement
        return {
            "distributedInfo": {"rank": placement.rank or 0, "world_size": placement.world_size or 1},
            "traceName": identity.run_id,
        }

    def save(self, part: Part, capture: Capture) -> None:
        def write(folder: ProcessFolder) -> None:
            record = records.WindowSaved(
                name=part.name,
                kind=part.wanted.kind,
                numbering=part.numbering,
                first_step=part.first_step,
                steps=part.steps,
                complete=part.complete,
                thread=part.thread_name,
                trace=folder.write_trace(part.name, capture.trace) if capture.trace else None,
                files=[folder.write_window_file(part.name, *file) for file in capture.files.items()],
                size_bytes=capture.size_bytes,
            )
            folder.append(record)

        for message in capture.messages:
            self.tell(message)
        self._recording.writer.submit(write, 0 if self._recording.ending else _SAVE_WAIT_S)

    def tell(self, message: Message) -> None:
        self._recording.tell(message)
