"""One recording of one process: joins the step rule, the windows, the collectors and the writer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from envprof.capture import collectors
from envprof.capture.backends import make_backend
from envprof.capture.collectors import make_collectors
from envprof.capture.context import Collector, Needs
from envprof.capture.runtime import interpreter, memory, signals
from envprof.capture.runtime.background import Background
from envprof.capture.steps import phases
from envprof.capture.steps.cadence import EARLY_STEPS, Cadence
from envprof.capture.steps.fast_path import FastPath
from envprof.capture.steps.phases import BACKWARD, DATA, OWN, ThreadClock
from envprof.capture.steps.rows import RowBuilder
from envprof.capture.steps.rule import StepRule
from envprof.capture.subscriptions import Subscriptions
from envprof.capture.window_host import WindowHost
from envprof.capture.windows.machine import Segment, Windows
from envprof.capture.windows.plan import Plan, WindowRequest
from envprof.capture.writer import Writer, check_backlog
from envprof.launch.identity import Identity
from envprof.messages import Message, internal_error, warn
from envprof.options import Options
from envprof.originals import threads, time
from envprof.schedule import Action, schedule
from envprof.store import activity, records, steps
from envprof.store.folder import Write

_WATCH_S = 0.01  # a window can fill with 10,000 events in this time
_HAND_OVER_S = 1.0
_GIVE_WAY_S = 5.0
_EXIT_S = 2.0
_MAX_MESSAGES = 100


class Recording:
    """`dispatch` calls its methods and contains their failures. Collectors see it only as a `Context`."""

    def __init__(
        self,
        options: Options,
        identity: Identity,
        ask_main_thread: Callable[[], None],
        thread_ending: Callable[[], None],
        custom_schedule: Callable[[int], Action] | None = None,
    ) -> None:
        self.options = options
        self.identity = identity
        self.failed = False
        self.ending = False
        self.watch_modules = False  # a collector hears of every module call in the open window
        self.starting_ns = 0
        self.saving_ns = 0
        self.missed_operators = False  # the startup window closed for a thread and has not resumed
        self._started_ns = time.perf_counter_ns() - (time.time_ns() - identity.started_ns)
        self._imported_ns = time.perf_counter_ns() - self._started_ns
        self._ask_main_thread = ask_main_thread
        self._lock = threads.RLock()
        self._noted: set[Message] = set()
        self._next_tick_s = 0.0
        self._numbering = 0
        self.shares_hooks = False  # another recording hears the same hooks
        self.rows = RowBuilder(self._started_ns, self._log_numbering)
        self.rule = StepRule(options.step_source, self.rows, has_parameters)
        self._cadence = Cadence()
        self._fast_path = FastPath(self.rows, self.rule, self._cadence, self._lock)
        self.rows.catch_up = self._fast_path.catch_up
        self.writer = Writer(lambda: identity.make_folder(options), self.rows.take, self.fail, identity.tend)
        self.ticker = Background(self._tick)
        self.subscriptions = Subscriptions()
        self._host = WindowHost(
            self,
            self.subscriptions,
            on_change=self._window_changed,
            refresh_placement=self.refresh_placement,
            thread_ending=thread_ending,
        )
        self.plan = _plan(options, custom_schedule)
        self.plan.on_add = self.stop_fast_path
        self.backend, of_backend = make_backend(self)
        limit_bytes = int(options.timeline_limit * 2**20)
        self.windows: Windows | None = (
            Windows(self.backend, limit_bytes, self._host) if self.backend else None
        )
        usual = make_collectors(self, of_backend, self._cadence, self.rule.stepping)
        self.writer.collectors = list(collectors.choose(self, usual))
        self.subscriptions.update(self.writer.collectors)

    def start(self) -> None:
        if self.windows is None:  # without windows, we cannot tell whether the process runs operators
            self.writer.activate()
        self._begin_step(phases.current.thread)
        self.ticker.start()
        self.writer.background.start()

    def add_collector(self, collector: Collector) -> None:
        """For a collector from outside `capture`. It hears of events after all the others."""
        self.writer.collectors = [*self.writer.collectors, collector]
        self.subscriptions.update(self.writer.collectors)

    # What collectors may ask. `context` describes these.

    def subscribe(self, collector: Collector, needs: Needs) -> None:
        if needs != collector.needs:
            self.stop_fast_path()
            collector.needs = needs
            self.subscriptions.follow_needs()

    def wake_at(self, collector: Collector, step: float) -> None:
        self.subscriptions.wake_steps[collector] = step

    def write(self, write: Write, wait_s: float = 0.0) -> None:
        self.writer.submit(write, wait_s)

    def note(self, message: Message) -> None:
        if message not in self._noted and len(self._noted) < _MAX_MESSAGES:
            self._noted.add(message)
            self.writer.log(records.Note(id=message.id, text=message.text))

    def records_windows(self) -> bool:
        is_on = self.windows is not None and not self.windows.off
        return is_on and self.options.records_rank(self.identity.placement.rank or 0)

    def fail(self, error: Exception) -> None:
        had_failed, self.failed = self.failed, True
        self.stop_fast_path()
        if not had_failed:
            message = internal_error(error)
            warn(message)
            self.note(message)
        if self.windows:
            self.windows.cancel()

    # The job's events.

    def try_fast_path(self, thread: ThreadClock) -> None:
        """Called when the thread's optimizer has just stepped, outside any other phase."""
        rows, windows, step = self.rows, self.windows, self.rows.step or 0
        if step < EARLY_STEPS or self.shares_hooks or self.failed or rows.flags:
            return
        if windows and (
            windows.segment or windows.needs_poll or not self.plan.is_over(step, rows.schedule_offset)
        ):
            return
        if fetches := self.subscriptions.fetches:
            self._fast_path.start(thread, self.subscriptions.next_slow_step(), fetches)
        if self.plan.extras:  # another thread has just asked for a window
            self.stop_fast_path()

    def stop_fast_path(self) -> None:
        self._fast_path.stop(discard=self.failed)

    def entering(self, thread: ThreadClock, phase: int) -> None:
        """Needed only before step 0, around windows, and while batches are the steps."""
        rows, windows = self.rows, self.windows
        if phase == DATA and self.rule.batch_in_use:
            self.step_event(thread, self.rule.batch_finished)
        if rows.step is None and (phase != DATA or self._may_step(thread)):
            self.step_event(thread, rows.begin)
        if windows and windows.needs_poll:
            self.poll(thread)
        if windows and windows.segment and phase == BACKWARD:
            with self.own_work(thread):
                windows.before_backward()

    def optimizer_built(self, thread: ThreadClock, optimizer: object) -> None:
        self.step_event(thread, self.rule.optimizer_built)
        for built in self.subscriptions.of("optimizer_built"):
            built(optimizer)

    def step_event(self, thread: ThreadClock, event: Callable[..., None], *args: object) -> None:
        """Tells the step rule of `event`, and follows it to the next step if it ends one."""
        if self.windows and self.windows.segment:
            with signals.held_back():  # an interrupt must not come between the step and its window
                self._follow_step_rule(thread, event, args)
        else:
            self._follow_step_rule(thread, event, args)

    def _follow_step_rule(
        self, thread: ThreadClock, event: Callable[..., None], args: tuple[object, ...]
    ) -> None:
        self.stop_fast_path()
        with self._lock:
            event(*args)
            moved, self.rows.moved = self.rows.moved, False
        if moved:
            self._begin_step(thread)

    def poll(self, thread: ThreadClock) -> None:
        if self.windows:
            with self.own_work(thread):
                self.windows.poll()

    def record_now(self, thread: ThreadClock, name: str | None) -> None:
        if self.windows:
            with self.own_work(thread):
                self.windows.want(WindowRequest(name, "traced") if name else None)

    def give_way(self, thread: ThreadClock, *, takes_kineto: bool) -> None:
        if windows := self.windows:
            with self.own_work(thread):
                windows.give_way()
            if takes_kineto and not self._await_close(_GIVE_WAY_S):
                windows.give_up()
                if self.backend:
                    self.backend.abandon()

    def interrupt_window(self, thread: ThreadClock) -> None:
        if self.windows and self._host.owner is thread:
            with self.own_work(thread):
                self.windows.interrupt()

    def release_window(self, thread: ThreadClock) -> None:
        """Closes this thread's window, and opens none until the next step."""
        if self.windows and self._host.owner is thread:
            self.windows.release()
            self.interrupt_window(thread)

    def pause_windows(self, thread: ThreadClock) -> None:
        if self.windows:
            self.windows.paused = True
            self.windows.release()
            self.interrupt_window(thread)
            self._await_close(_HAND_OVER_S)

    def refresh_placement(self) -> None:
        if placement := self.identity.refresh_placement():
            self.writer.log(placement)

    def finish(self, thread: ThreadClock, status: records.EndStatus, error: BaseException | None) -> None:
        """Closes what is open and writes the rest."""
        self.ending = True
        self.stop_fast_path()
        elapsed_ns = time.perf_counter_ns() - self._started_ns
        peak_bytes = memory.peak_bytes()
        try:
            if error is not None and not self.failed:
                for job_failed in self.subscriptions.of("job_failed"):
                    job_failed(error)
            self._finish_steps_and_windows(thread)
            outside = self.rows.outside_steps(elapsed_ns, self._imported_ns)
        finally:
            self.ticker.stop(_EXIT_S)
            self.writer.background.stop(_EXIT_S)
            self.close_collectors()
        self.writer.flush(final=True)
        if folder := self.writer.folder:
            folder.write_snapshot(activity.OUTSIDE_STEPS, outside)
            end = records.End(
                status=status,
                elapsed_ns=elapsed_ns,
                peak_memory_bytes=peak_bytes,
                starting_ns=self.starting_ns,
                saving_ns=self.saving_ns,
            )
            folder.append(end)

    def close_collectors(self) -> None:
        for close in self.subscriptions.of("close"):
            close()

    # Steps and windows.

    def _finish_steps_and_windows(self, thread: ThreadClock) -> None:
        if self.rule.batch_in_use and not self.failed:
            self.rows.flags |= steps.OPEN_ENDED
            self.rule.batch_finished()
        if windows := self.windows:
            with self.own_work(thread):
                windows.shut(job_ends=True)
            if not self._await_close(_EXIT_S):
                windows.give_up()

    def _window_changed(self, is_open: bool) -> None:
        self.watch_modules = is_open and self.subscriptions.needs_modules
        if is_open:
            self.ticker.wake()  # it keeps the window within its size

    def _may_step(self, thread: ThreadClock) -> bool:
        """A thread that only fetches data is probably prefetching for another."""
        return thread.ident == self._host.main_thread or self.options.step_source == "dataloader"

    def _begin_step(self, thread: ThreadClock) -> None:
        rows, windows = self.rows, self.windows
        step = rows.step
        if step and rows.numbering != self._numbering:  # the new step 0 has ended already
            for began in self.subscriptions.step_with_reading:
                began(None)
        self._numbering = rows.numbering
        if step is not None and step < 2:
            self.refresh_placement()
            self.writer.activate()
        if windows and (windows.segment or not self.plan.is_over(step, rows.schedule_offset)):
            wanted = self.plan.window_for(step, rows.schedule_offset)
            rank = self.identity.placement.rank
            if (wanted or windows.segment) and not self.options.records_rank(rank or 0):
                wanted = None
                if rank is not None:  # it may have recorded its start-up before it knew its rank
                    windows.cancel()
            if wanted or not windows.idle:
                if wanted and wanted.kind != "startup":
                    self._take_over_from_main_thread(windows, thread)
                with self.own_work(thread):
                    windows.begin_step(step, rows.numbering, wanted)
                    if windows.segment:
                        rows.flags |= windows.segment.step_flags
                if step:
                    rows.begin_again()
        subscriptions, reads = self.subscriptions, self._cadence.is_due(step, rows.began)
        for began in subscriptions.step_with_reading if reads else subscriptions.step:
            began(step)

    def _take_over_from_main_thread(self, windows: Windows, thread: ThreadClock) -> None:
        segment = windows.segment
        if segment and segment.thread == self._host.main_thread != thread.ident and not segment.awaited:
            segment.awaited = True
            windows.release()
            self._await_close(_HAND_OVER_S)

    def _await_close(self, timeout_s: float) -> bool:
        """Waits for another thread to close its window. The lock must not be held."""
        assert self.windows
        segment = self.windows.segment
        if segment is None or segment.orphaned or segment.thread == threads.get_ident():
            return segment is None
        started_s = time.monotonic()
        with interpreter.waking_main_thread() as wake:
            while self.windows.segment is segment and (waited_s := time.monotonic() - started_s) < timeout_s:
                self._ask_owner(segment)
                if waited_s > 0.05 and segment.thread == self._host.main_thread:
                    wake()
                time.sleep(0.005)
        with self._lock:  # it may still be stopping
            return self.windows.segment is not segment

    def _ask_owner(self, segment: Segment) -> None:
        if owner := self._host.owner:
            owner.skip_modules = False
        if segment.thread == self._host.main_thread:
            self._ask_main_thread()

    @contextlib.contextmanager
    def own_work(self, thread: ThreadClock) -> Iterator[None]:
        with self.own_time(thread), self._lock:
            yield

    @contextlib.contextmanager
    def own_time(self, thread: ThreadClock) -> Iterator[None]:
        """Counts the block as envprof's time on the job's thread, and holds signal handlers back in it."""
        self.stop_fast_path()
        with signals.held_back():
            started_ns = time.perf_counter_ns()
            previous = thread.switch(OWN, started_ns)
            try:
                yield
            finally:
                now_ns = time.perf_counter_ns()
                thread.switch(previous, now_ns)
                if previous != OWN:
                    self.saving_ns += now_ns - started_ns

    def _log_numbering(self, numbering: int, source: str) -> None:
        self.writer.log(records.Numbering(numbering=numbering, source=source))

    # The sampling thread.

    def _tick(self) -> float | None:
        windows = self.windows
        tick_s = self._cadence.tick_s(in_window=bool(windows and windows.segment))
        try:
            if windows:
                self._watch(windows)
            now_s = time.monotonic()
            self._next_tick_s = min(self._next_tick_s, now_s + tick_s)  # a window may have opened
            if now_s >= self._next_tick_s and not self.failed:
                self._next_tick_s = now_s + tick_s - _WATCH_S / 2
                self._fast_path.limit_log()
                check_backlog(len(self.rows.rows))
                for tick in self.subscriptions.tick:
                    tick()
        except Exception as error:
            self.fail(error)
        if windows and windows.segment:
            return _WATCH_S
        return None if self.failed else tick_s

    def _watch(self, windows: Windows) -> None:
        if segment := windows.watch():
            self._ask_owner(segment)
        elif windows.resumes_anywhere:
            self._ask_main_thread()
        for tick in self.subscriptions.window_tick if windows.segment else ():
            tick()
        if not self.writer.active and windows.segment and self.backend and self.backend.has_events():
            self.writer.activate()


def has_parameters(module: Any) -> bool:
    return hasattr(module, "parameters") and next(module.parameters(), None) is not None  # a graph has none


def _plan(options: Options, custom: Callable[[int], Action] | None) -> Plan:
    numbers = options.schedule.model_dump(exclude={"enable_schedule", "startup"})
    chosen = custom or (schedule(**numbers) if options.schedule.enable_schedule else None)
    return Plan(chosen, options.schedule.startup)
