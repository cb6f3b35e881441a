"""Opens, cuts and closes windows. Only the thread that opened one may close it; others can only ask.

A window is saved in segments if something interrupts it.
Callers hold the recording's lock, except for `watch`.
"""

from __future__ import annotations

import collections
from dataclasses import dataclass, field
from typing import Protocol

from envprof.capture.windows.backend import Backend, Capture
from envprof.capture.windows.plan import WHOLE_PROCESS, WindowRequest
from envprof.isolation import Unpatched
from envprof.messages import Message
from envprof.store.steps import PROBED, RECORDED

STARTUP_EVENTS = 50_000
TRACED_EVENTS = 40_000
# Nothing can stop a backward pass, so one that would overfill the window this far is left out of it.
_BACKWARD_OVERFILL = 1.5
_MAX_TRACED_OPENINGS = 2  # so it can reopen once after an early interruption, such as a fork
_ROOM_TO_TRACE_BYTES = 100 * 2**20  # with less left, it is kept for the windows that the user asked for


@dataclass
class Segment:
    wanted: WindowRequest
    name: str
    thread: int
    thread_name: str
    numbering: int
    capacity_events: int
    complete: bool
    first_step: int | None = None
    steps: list[int] = field(default_factory=list)
    whole_step: int | None = None  # the step in progress, if the segment has seen it from its beginning
    events_before_step: int = 0
    close_requested: bool = False
    full: bool = False
    orphaned: bool = False
    unwanted: bool = False
    awaited: bool = False

    @property
    def step_flags(self) -> int:
        return RECORDED | (PROBED if self.wanted.kind == "traced" else 0)


class Host(Protocol):
    """What windows need to know about the job, and where their results go."""

    main_thread: int

    def thread(self) -> int: ...

    def thread_name(self) -> str: ...

    def can_switch(self) -> bool:
        """False where starting or stopping a profiler would crash, such as inside backward."""

    def job_profiler_active(self) -> bool: ...

    def native_range_holder(self) -> object | None: ...

    def on_stack(self, holder: object) -> bool: ...

    def opened(self, segment: Segment) -> None: ...

    def closing(self, segment: Segment) -> None: ...

    def trace_metadata(self) -> dict[str, object]: ...

    def save(self, segment: Segment, capture: Capture) -> None: ...

    def note(self, message: Message) -> None: ...


class Windows:
    def __init__(self, backend: Backend, limit_bytes: int, host: Host) -> None:
        self.segment: Segment | None = None
        self.needs_poll = False  # `poll` has work to do
        self._backend = backend
        self._host = host
        self._limit_bytes = self._room_bytes = limit_bytes
        self._startup_room = min(STARTUP_EVENTS, limit_bytes // 4 // backend.bytes_per_event)
        self._wanted: WindowRequest | None = None
        self._wanted_on = host.main_thread
        self._step: int | None = None
        self._numbering = 0
        self._missed_start = False  # some of the wanted window has gone by unrecorded
        self._held = False  # nothing opens until the next step
        self.off = False  # no further window opens
        self.paused = False  # another recording of ours has the profiler
        self._holders: dict[int, object] = {}  # by thread: the frame under which a C++ range is still open
        self._unsaved: Segment | None = None
        self._traced_openings = 0  # of the traced window that is wanted
        self._names: collections.Counter[str] = collections.Counter()

    @property
    def can_trace(self) -> bool:
        return self._backend.can_trace

    @property
    def idle(self) -> bool:
        return self.segment is None and (self._wanted is None or self.off)

    @property
    def resumes_anywhere(self) -> bool:
        """Whether to reopen without waiting for a hook.

        A main thread that records everything may never reach one.
        """
        on_main = self._wanted_on == self._host.main_thread
        return self._wanted == WHOLE_PROCESS and on_main and self._due()

    def profiler_is_free(self) -> bool:
        """Whether this thread could run a profiler now without disturbing the job or a window."""
        host = self._host
        return not (self.segment or self.paused) and host.can_switch() and not host.job_profiler_active()

    def begin_step(self, step: int | None, numbering: int, wanted: WindowRequest | None) -> None:
        """Step `step` begins on this thread; None is the time before step 0."""
        segment, me = self.segment, self._host.thread()
        follows = step is not None and self._step == step - 1 and numbering == self._numbering
        if wanted != self._wanted or numbering != self._numbering:
            self._missed_start, self._traced_openings = False, 0
        self._wanted, self._step, self._numbering, self._held = wanted, step, numbering, False
        self._wanted_on = self._host.main_thread if wanted and wanted.kind == "startup" else me
        if segment and segment.thread == me and not segment.orphaned:
            if follows and segment.whole_step is not None:
                segment.steps.append(segment.whole_step)
            segment.whole_step = None
            events = self._backend.events()
            next_step_fits = 2 * events - segment.events_before_step <= segment.capacity_events
            if (
                self._continues(segment)
                and not segment.close_requested
                and (next_step_fits or not segment.steps)
            ):
                self._enter_step(segment, whole=True)
            else:
                self._backend.begin_step(None)
                segment.close_requested = True
        self.poll(at_boundary=True)

    def want(self, wanted: WindowRequest | None) -> None:
        """Opens a window on this thread in the middle of a step, or with None closes it."""
        self._wanted, self._wanted_on, self._held = wanted, self._host.thread(), False
        self._traced_openings = _MAX_TRACED_OPENINGS - 1
        if self.segment:
            self.segment.close_requested = True
        self.poll()

    def poll(self, *, at_boundary: bool = False) -> None:
        """Closes and opens what is due and safe on this thread."""
        segment, me = self.segment, self._host.thread()
        if segment and segment.thread != me:
            segment.close_requested |= not self._continues(segment)
        elif segment and segment.close_requested and self._host.can_switch():
            self._close(segment, at_boundary=at_boundary)
        if (holder := self._holders.get(me)) and not self._host.on_stack(holder):
            del self._holders[me]
        if self._due() and me == self._wanted_on:
            self._open(at_boundary=at_boundary)
        self.needs_poll = bool(
            self._due() or self._holders or (self.segment and self.segment.close_requested)
        )

    def watch(self) -> Segment | None:
        """Asks for a full window to be closed, and returns that segment. Any thread may call it."""
        segment = self.segment
        if segment and not segment.close_requested and self._backend.events() >= segment.capacity_events:
            segment.full = segment.close_requested = True
        if segment and segment.close_requested:
            self.needs_poll = True
            return segment
        return None

    def before_backward(self) -> None:
        segment = self.segment
        if segment and segment.thread == self._host.thread() and not segment.orphaned:
            expected = self._backend.events() + self._backend.events_in_backward()
            is_traced = segment.wanted.kind == "traced"
            capacity = max(segment.capacity_events, 0 if is_traced else self._backend.capacity_events)
            if expected > capacity * _BACKWARD_OVERFILL:
                segment.full = segment.close_requested = self._held = True
                self.poll()

    def interrupt(self) -> None:
        """Closes this thread's window, if that is safe, until the next `poll`."""
        segment = self.segment
        if segment and segment.thread == self._host.thread():
            segment.close_requested = self.needs_poll = True
            if self._host.can_switch():
                self._close(segment, at_boundary=False)

    def release(self) -> None:
        """Asks for the open window to be closed, and opens none until the next step."""
        self._held = True
        if segment := self.segment:
            segment.close_requested = self.needs_poll = True

    def shut(self, *, job_ends: bool) -> None:
        """Ends all windows. It closes this thread's window, or asks another thread to close its own."""
        self.off = True
        if job_ends and self._wanted and not self._wanted.is_of_steps:
            self._wanted = None  # it has seen all that it was meant to
        self.release()
        self.interrupt()
        if self._unsaved:  # a second Ctrl-C arrived while it was being saved
            self._save(self._unsaved)

    def give_way(self) -> None:
        """The job is starting a profiler of its own."""
        if not self.off:
            text = (
                "the job runs its own torch profiler, so envprof keeps the operators that it has and "
                "records no more. Steps are still timed."
            )
            self._host.note(Message("job-profiler", text))
        self.shut(job_ends=False)

    def give_up(self) -> None:
        """Abandons a segment whose thread does not answer. That thread drops it when it can."""
        if segment := self.segment:
            segment.orphaned = True
            text = (
                f"window {segment.name} is lost: only thread {segment.thread_name} can close it, "
                "and that thread did not return to Python or reach a hook in time."
            )
            self._host.note(Message("window-lost", text))

    def cancel(self) -> None:
        """Ends all windows, and asks the open one's thread to drop it. Any thread may call it."""
        self.off = True
        if segment := self.segment:
            segment.unwanted = segment.close_requested = self.needs_poll = True

    def discard(self) -> None:
        """Stops this thread's window without saving it."""
        segment, self.off = self.segment, True
        if segment and segment.thread == self._host.thread():
            self.segment = None
            try:
                self._host.closing(segment)
            finally:
                self._backend.discard(orphaned=segment.orphaned)

    def _continues(self, segment: Segment) -> bool:
        same_steps = segment.numbering == self._numbering or not segment.wanted.is_of_steps
        return segment.wanted == self._wanted and segment.thread == self._wanted_on and same_steps

    def _due(self) -> bool:
        if self._wanted is None or self.off or self._held:
            return False
        if self._wanted.kind == "startup" and self._startup_room <= 0:
            return False
        if self._wanted.kind == "traced" and (
            self._traced_openings >= _MAX_TRACED_OPENINGS or self._room_bytes < _ROOM_TO_TRACE_BYTES
        ):
            return False
        return self.segment is None or self.segment.thread != self._wanted_on

    def _open(self, *, at_boundary: bool) -> None:
        wanted, host = self._wanted, self._host
        assert wanted
        if obstacle := self._obstacle():
            self._missed_start = True
            if wanted.kind not in ("startup", "traced"):
                host.note(Message("window-gap", f"part of the schedule is not recorded: {obstacle}."))
            return
        if host.job_profiler_active():
            self.give_way()
            return
        backend = self._backend
        backend.with_shapes = wanted.kind == "traced"
        backend.start()  # it may choose another profiler, with other sizes
        capacity = min(backend.capacity_events, self._room_bytes // backend.bytes_per_event + 1)
        if wanted.kind == "startup":
            capacity = min(capacity, self._startup_room)
        elif wanted.kind == "traced":
            capacity, self._traced_openings = min(capacity, TRACED_EVENTS), self._traced_openings + 1
        number = self._names[wanted.name] + 1
        name = wanted.name if number == 1 else f"{wanted.name}.{number}"
        whole = at_boundary and not self._missed_start
        segment = Segment(wanted, name, host.thread(), host.thread_name(), self._numbering, capacity, whole)
        self.segment = segment
        self._enter_step(segment, whole=at_boundary)
        host.opened(segment)

    def _obstacle(self) -> str | None:
        if self.paused:
            return "an envprof.profile() block was recording"
        if self.segment:
            return f"thread {self.segment.thread_name} still has window {self.segment.name} open"
        if self._host.thread() in self._holders:
            return (
                "compiled or native code still held a range of the window before, which could crash the job"
            )
        if not self._host.can_switch():
            return "it would have begun inside a backward pass or a graph capture"
        return None

    def _enter_step(self, segment: Segment, *, whole: bool) -> None:
        self._backend.begin_step(self._step)
        segment.events_before_step = self._backend.events()
        segment.whole_step = self._step if whole else None
        if segment.numbering != self._numbering:
            segment.numbering, segment.first_step, segment.steps = self._numbering, None, []
        if segment.first_step is None:
            segment.first_step = self._step

    def _close(self, segment: Segment, *, at_boundary: bool) -> None:
        if segment.orphaned or segment.unwanted:
            if not (segment.orphaned and self._host.job_profiler_active()):  # stopping would stop theirs
                self.discard()
            return
        if segment.full or (not at_boundary and self._continues(segment)):
            segment.complete = False
        self.segment = None
        try:
            self._host.closing(segment)
        finally:
            self._backend.stop()
        self._unsaved = segment
        if segment.full or segment.steps:
            self._traced_openings = _MAX_TRACED_OPENINGS
        # Only the whole process is recorded in one chunk after another; a step that overflows is cut.
        self._held |= segment.full and segment.wanted.kind == "scheduled" and not at_boundary
        self._save(segment)

    def _save(self, segment: Segment) -> None:
        with Unpatched():
            capture = self._backend.collect(self._host.trace_metadata(), self._room_bytes)
        self._unsaved = None
        if capture.range_left_open:
            self._wait_for_native_range(segment)
        if segment.wanted.kind == "startup":
            self._startup_room = (
                0 if segment.full or capture.truncated else self._startup_room - capture.events
            )
        if capture.truncated:
            segment.complete, segment.steps = False, []
        is_saved = (capture.trace or capture.files) and (capture.events or segment.steps)
        self._names[segment.wanted.name] += bool(is_saved or segment.wanted.kind == "traced")
        if is_saved:
            self._room_bytes -= capture.size_bytes
            self._host.save(segment, capture)
        if segment.wanted.kind != "traced":
            self._report_cut(segment, capture)

    def _wait_for_native_range(self, segment: Segment) -> None:
        if holder := self._host.native_range_holder():
            self._holders[segment.thread] = holder
        elif not self.off:
            self.off = True
            text = (
                f"a native range was still open when window {segment.name} closed, and another window "
                "could then crash the job, so no more operators are recorded."
            )
            self._host.note(Message("window-blocked", text))

    def _report_cut(self, segment: Segment, capture: Capture) -> None:
        limited = segment.full and segment.capacity_events < self._backend.capacity_events
        if segment.wanted.kind == "startup":
            if segment.full or capture.truncated:
                text = f"window startup was cut at {capture.events:,} events. Set schedule.enable_schedule "
                self._host.note(Message("startup-cut", text + "to false to record the whole process."))
        elif capture.truncated or limited:
            self.off = True
            text = (
                f"the traces reached timeline_limit ({round(self._limit_bytes / 2**20, 5):g} MiB) in "
                f"window {segment.name}, which is cut; no more operators are recorded."
            )
            self._host.note(Message("timeline-limit", text))
        elif segment.full and self._held:
            text = (
                f"a step has more events than one window may hold ({segment.capacity_events:,}), "
                "so only its beginning is recorded."
            )
            self._host.note(Message("window-cut", text))
