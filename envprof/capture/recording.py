"""One recording of one process: joins the step rule, the windows, the observers and the writer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from envprof.capture import phases
from envprof.capture.background import Background
from envprof.capture.compat import interpreter, signals
from envprof.capture.cruising import Cruising
from envprof.capture.identity import Identity
from envprof.capture.ledger import StepLedger
from envprof.capture.observer import Observer, listeners
from envprof.capture.observers import host_memory, make_observers
from envprof.capture.pace import Pace
from envprof.capture.phases import BACKWARD, DATA, OWN, ThreadClock
from envprof.capture.plan import Plan
from envprof.capture.profilers import make_recorder
from envprof.capture.steps import StepRule
from envprof.capture.window_host import WindowHost
from envprof.capture.windows import Part, Windows
from envprof.capture.writer import Writer, check_backlog
from envprof.messages import Message, internal_error, say
from envprof.options import Options
from envprof.originals import threads, time
from envprof.schedule import Action, schedule
from envprof.store import records, steps

_WATCH_S = 0.01  # a window can fill with 10,000 events in this time
_HAND_OVER_S = 1.0
_GIVE_WAY_S = 5.0
_EXIT_S = 2.0
_MOST_MESSAGES = 100


class Recording:
    """Its methods are called through `dispatch`, which contains their failures."""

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
        self.watch_modules = False  # observers set it to hear of every module call
        self.starting_ns = 0
        self.saving_ns = 0
        self.missed_operators = False  # the startup window closed for a thread and has not resumed
        self._started_ns = time.perf_counter_ns() - (time.time_ns() - identity.started_ns)
        self._ask_main_thread = ask_main_thread
        self._lock = threads.RLock()
        self._told: set[Message] = set()
        self._next_tick_s = 0.0
        self.visits: list[int] = []  # to phases, as `phases.VISIT_SHIFT` describes
        self.pace = Pace()
        self.cruising = Cruising(self, self._lock, self.pace)
        self.has_company = False  # another recording hears the same hooks
        self.ledger = StepLedger(self._started_ns, self._log_numbering)
        self.rule = StepRule(options.step_source, self.ledger, has_parameters)
        self.writer = Writer(lambda: identity.make_folder(options), self._take_rows, self.fail, identity.tend)
        self.ticker = Background(self._tick)
        self._host = WindowHost(self, thread_ending)
        self.plan = _plan(options, custom_schedule)
        self.plan.on_add = self.cruising.stop
        self.recorder = make_recorder(self)
        limit_bytes = int(options.timeline_limit * 2**20)
        self.windows: Windows | None = (
            Windows(self.recorder, limit_bytes, self._host) if self.recorder else None
        )
        self.observers = make_observers(self)
        self.listen()
        self._on_step = listeners(self.observers, "step_began")
        stepping = (found for found in self.observers if type(found).step_began is not Observer.step_began)
        self.counting_steps = [found for found in stepping if not found.skips_steps]
        self._on_every_step = listeners(self.counting_steps, "step_began")
        self._on_tick = listeners(self.observers, "tick")
        self._on_window_tick = listeners(self.observers, "window_tick")
        self.on_module_enter = listeners(self.observers, "module_entered")
        self.on_module_leave = listeners(self.observers, "module_left")
        self.on_region_enter = listeners(self.observers, "region_entered")
        self.on_region_leave = listeners(self.observers, "region_left")
        self.on_mark = listeners(self.observers, "marked")
        self.writer.flushes = listeners(self.observers, "flush")

    def start(self) -> None:
        if self.windows is None:  # without windows there is no telling whether it runs operators
            self.writer.activate()
        self._begin_step(phases.current.thread)
        self.ticker.start()
        self.writer.background.start()

    def listen(self) -> None:
        """Asks the observers again which phases they follow."""
        following = [[found for found in self.observers if found.follows(phase)] for phase in range(OWN)]
        self.cruising.listen(following)
        self.on_enter = [listeners(observers, "entered") for observers in following]
        self.on_leave = [listeners(observers, "left") for observers in following]

    def tell(self, message: Message) -> None:
        """Puts `message` in the summary, once."""
        if message not in self._told and len(self._told) < _MOST_MESSAGES:
            self._told.add(message)
            self.writer.log(records.Note(id=message.id, text=message.text))

    def records_windows(self) -> bool:
        """Whether this process will still open the windows that its plan holds."""
        is_on = self.windows is not None and not self.windows.off
        return is_on and self.options.records_rank(self.identity.placement.rank or 0)

    def fail(self, error: Exception) -> None:
        """Switches the recording off. Any thread may call it."""
        had_failed, self.failed = self.failed, True
        self.cruising.stop()
        if not had_failed:
            message = internal_error(error)
            say(message)
            self.tell(message)
        if self.windows:
            self.windows.cancel()

    # The job's events.

    def entering(self, thread: ThreadClock, phase: int) -> None:
        """Needed only before step 0, around windows, and while batches are the steps."""
        ledger, windows = self.ledger, self.windows
        if phase == DATA and self.rule.batch_in_use:
            self.step_event(thread, self.rule.batch_finished)
        if ledger.step is None and (phase != DATA or self._may_lead(thread)):
            self.step_event(thread, ledger.begin)
        if windows and windows.attention:
            self.poll(thread)
        if windows and windows.part and phase == BACKWARD:
            with self.own_work(thread):
                windows.before_backward()

    def step_event(self, thread: ThreadClock, event: Callable[..., None], *args: object) -> None:
        """Tells the step rule of `event`, and follows it to the next step if it ends one."""
        if self.windows and self.windows.part:  # an interrupt must not come between the step and its window
            with signals.held_back():
                self._follow_step_rule(thread, event, args)
        else:
            self._follow_step_rule(thread, event, args)

    def _follow_step_rule(
        self, thread: ThreadClock, event: Callable[..., None], args: tuple[object, ...]
    ) -> None:
        self.cruising.stop()
        with self._lock:
            event(*args)
            moved, self.ledger.moved = self.ledger.moved, False
        if moved:
            self._begin_step(thread)

    def poll(self, thread: ThreadClock) -> None:
        if self.windows:
            with self.own_work(thread):
                self.windows.poll()

    def give_way(self, thread: ThreadClock, *, takes_kineto: bool) -> None:
        if windows := self.windows:
            with self.own_work(thread):
                windows.give_way()
            if takes_kineto and not self._await_close(_GIVE_WAY_S):
                windows.give_up()
                if self.recorder:
                    self.recorder.abandon()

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
            self.listen()

    def finish(self, thread: ThreadClock, status: records.EndStatus, error: BaseException | None) -> None:
        """Closes what is open and writes the rest."""
        self.ending = True
        self.cruising.stop()
        elapsed_ns = time.perf_counter_ns() - self._started_ns
        peak_bytes = host_memory.peak_bytes()
        try:
            if error is not None and not self.failed:
                for job_failed in listeners(self.observers, "job_failed"):
                    job_failed(error)
            self._finish_steps_and_windows(thread)
        finally:
            self.ticker.stop(_EXIT_S)
            self.writer.background.stop(_EXIT_S)
            self.close_observers()
        self.writer.flush(final=True)
        if folder := self.writer.folder:
            end = records.End(
                status=status,
                elapsed_ns=elapsed_ns,
                peak_memory_bytes=peak_bytes,
                starting_ns=self.starting_ns,
                saving_ns=self.saving_ns,
            )
            folder.append(end)

    def close_observers(self) -> None:
        for close in listeners(self.observers, "close"):
            close()

    # Steps and windows.

    def _finish_steps_and_windows(self, thread: ThreadClock) -> None:
        if self.rule.batch_in_use and not self.failed:
            self.ledger.flags |= steps.OPEN_ENDED
            self.rule.batch_finished()
        if windows := self.windows:
            with self.own_work(thread):
                windows.shut(job_ends=True)
            if not self._await_close(_EXIT_S):
                windows.give_up()

    def _may_lead(self, thread: ThreadClock) -> bool:
        """A thread that only fetches data is probably prefetching for another."""
        return thread.ident == self._host.main_thread or self.options.step_source == "dataloader"

    def _begin_step(self, thread: ThreadClock) -> None:
        ledger, windows = self.ledger, self.windows
        step = ledger.step
        if step is not None and step < 2:
            self.refresh_placement()
            self.writer.activate()
        if windows and (windows.part or not self.plan.is_over(step, ledger.schedule_offset)):
            wanted = self.plan.window_for(step, ledger.schedule_offset)
            rank = self.identity.placement.rank
            if (wanted or windows.part) and not self.options.records_rank(rank or 0):
                wanted = None
                if rank is not None:  # it may have recorded its start-up before it knew its rank
                    windows.cancel()
            if wanted or not windows.idle:
                if wanted and wanted.kind != "startup":
                    self._take_over_from_main_thread(windows, thread)
                with self.own_work(thread):
                    windows.begin_step(step, ledger.numbering, wanted)
                    if windows.part:
                        ledger.flags |= steps.RECORDED
                if step:
                    ledger.begin_again()
        everyone = self.pace.is_due(step, ledger.began)
        for began in self._on_step if everyone else self._on_every_step:
            began(step)

    def _take_over_from_main_thread(self, windows: Windows, thread: ThreadClock) -> None:
        part = windows.part
        if part and part.thread == self._host.main_thread != thread.ident and not part.awaited:
            part.awaited = True
            windows.release()
            self._await_close(_HAND_OVER_S)

    def _await_close(self, timeout_s: float) -> bool:
        """Waits for another thread to close its window. The lock must not be held."""
        assert self.windows
        part = self.windows.part
        if part is None or part.orphaned or part.thread == threads.get_ident():
            return part is None
        started_s = time.monotonic()
        with interpreter.waking_main_thread() as wake:
            while self.windows.part is part and (waited_s := time.monotonic() - started_s) < timeout_s:
                self._ask_owner(part)
                if waited_s > 0.05 and part.thread == self._host.main_thread:
                    wake()
                time.sleep(0.005)
        with self._lock:  # it may still be stopping
            return self.windows.part is not part

    def _ask_owner(self, part: Part) -> None:
        if owner := self._host.owner:
            owner.skip_modules = False
        if part.thread == self._host.main_thread:
            self._ask_main_thread()

    @contextlib.contextmanager
    def own_work(self, thread: ThreadClock) -> Iterator[None]:
        with self.own_time(thread), self._lock:
            yield

    @contextlib.contextmanager
    def own_time(self, thread: ThreadClock) -> Iterator[None]:
        """envprof's time on a thread of the job's. The job's signal handlers wait until it ends."""
        self.cruising.stop()
        with signals.held_back():
            started_ns = time.perf_counter_ns()
            previous = thread.switch(OWN, started_ns)
            try:
                yield
            finally:
                now_ns = time.perf_counter_ns()
                thread.switch(previous, now_ns)
                self.saving_ns += (now_ns - started_ns) * (previous != OWN)

    def _take_rows(self) -> bytes:
        self.cruising.catch_up()
        rows = self.ledger.rows
        return b"".join([rows.popleft() for _ in range(len(rows))])

    def _log_numbering(self, numbering: int, source: str) -> None:
        self.writer.log(records.Numbering(numbering=numbering, source=source))

    # The sampling thread.

    def _tick(self) -> float | None:
        windows = self.windows
        tick_s = self.pace.tick_s(in_window=bool(windows and windows.part))
        try:
            if windows:
                self._watch(windows)
            now_s = time.monotonic()
            self._next_tick_s = min(self._next_tick_s, now_s + tick_s)  # a window may have opened
            if now_s >= self._next_tick_s and not self.failed:
                self._next_tick_s = now_s + tick_s - _WATCH_S / 2
                self.cruising.limit_tape()
                check_backlog(len(self.ledger.rows))
                for tick in self._on_tick:
                    tick()
        except Exception as error:
            self.fail(error)
        if windows and windows.part:
            return _WATCH_S
        return None if self.failed else tick_s

    def _watch(self, windows: Windows) -> None:
        if part := windows.watch():
            self._ask_owner(part)
        elif windows.resumes_anywhere:
            self._ask_main_thread()
        for tick in self._on_window_tick if windows.part else ():
            tick()
        if not self.writer.active and windows.part and self.recorder and self.recorder.has_events():
            self.writer.activate()


def has_parameters(module: Any) -> bool:
    return hasattr(module, "parameters") and next(module.parameters(), None) is not None  # a graph has none


def _plan(options: Options, custom: Callable[[int], Action] | None) -> Plan:
    numbers = options.schedule.model_dump(exclude={"enable_schedule", "startup"})
    chosen = custom or (schedule(**numbers) if options.schedule.enable_schedule else None)
    return Plan(chosen, options.schedule.startup)
