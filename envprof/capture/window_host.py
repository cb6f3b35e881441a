"""Connects the window state machine to the real threads, torch and the run folder."""

from __future__ import annotations

import threading
from collections.abc import Callable

from envprof.capture.compat import kineto, machine, ranges
from envprof.capture.context import Context
from envprof.capture.steps import phases
from envprof.capture.subscriptions import Subscriptions
from envprof.capture.windows.backend import Capture
from envprof.capture.windows.machine import Segment
from envprof.messages import Message
from envprof.originals import main_thread_id, threads
from envprof.store import records, traced
from envprof.store.folder import ProcessFolder

# Long enough for a healthy disk; on slower storage the job goes on while the write finishes.
_SAVE_WAIT_S = 0.25


class WindowHost:
    def __init__(
        self,
        context: Context,
        subscriptions: Subscriptions,
        *,
        on_change: Callable[[bool], None],
        refresh_placement: Callable[[], None],
        thread_ending: Callable[[], None],
    ) -> None:
        """`on_change` is told whether a window is open."""
        self.main_thread = main_thread_id()
        self.owner: phases.ThreadClock | None = None  # of the open window
        self._context, self._subscriptions, self._on_change = context, subscriptions, on_change
        self._refresh_placement, self._thread_ending = refresh_placement, thread_ending

    def thread(self) -> int:
        return threads.get_ident()

    def thread_name(self) -> str:
        me = self.thread()
        unlisted = "MainThread" if me == self.main_thread else str(me)
        return next((found.name for found in threading.enumerate() if found.ident == me), unlisted)

    def can_switch(self) -> bool:
        return not ranges.in_backward() and not machine.capturing_graph(self._context.options.device)

    def job_profiler_active(self) -> bool:
        return kineto.job_profiler_active(ours_is_open=self.owner is phases.current.thread)

    def native_range_holder(self) -> object | None:
        return ranges.native_range_holder()

    def on_stack(self, holder: object) -> bool:
        return ranges.on_stack(holder)

    def opened(self, segment: Segment) -> None:
        self.owner = phases.current.thread
        if segment.thread != self.main_thread:  # a thread that ends with its window open can crash the job
            phases.at_end_of_thread(self._thread_ending)
        self._context.rows.flags |= segment.step_flags
        for opened in self._subscriptions.of("window_opened"):
            opened(segment.name, segment.wanted.kind)
        self._on_change(True)

    def closing(self, segment: Segment) -> None:
        self.owner = None
        self._on_change(False)
        for closing in reversed(self._subscriptions.of("window_closing")):
            closing()

    def trace_metadata(self) -> dict[str, object]:
        self._refresh_placement()
        identity = self._context.identity
        placement = identity.placement
        return {
            "distributedInfo": {"rank": placement.rank or 0, "world_size": placement.world_size or 1},
            "traceName": identity.run_id,
        }

    def save(self, segment: Segment, capture: Capture) -> None:
        if segment.wanted.kind == "traced":
            file = (segment.name, traced.TRACE_FILE, capture.trace or b"")
            self._context.write(lambda folder: folder.write_window_file(*file))
            return

        def write(folder: ProcessFolder) -> None:
            record = records.WindowSaved(
                name=segment.name,
                kind=segment.wanted.kind,
                numbering=segment.numbering,
                first_step=segment.first_step,
                steps=segment.steps,
                complete=segment.complete,
                thread=segment.thread_name,
                trace=folder.write_trace(segment.name, capture.trace) if capture.trace else None,
                files=[folder.write_window_file(segment.name, *file) for file in capture.files.items()],
                size_bytes=capture.size_bytes,
            )
            folder.append(record)

        for message in capture.messages:
            self.note(message)
        self._context.write(write, 0 if self._context.ending else _SAVE_WAIT_S)

    def note(self, message: Message) -> None:
        self._context.note(message)
