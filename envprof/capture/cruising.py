"""When a recording lets its steps take the short way."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from envprof.capture.cpu_clocks import SHORT_NS, CpuClocks
from envprof.capture.cruise import Cruise
from envprof.capture.observer import Observer, listeners
from envprof.capture.pace import EARLY_STEPS, Pace
from envprof.capture.phases import DATA, FORWARD, ThreadClock

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

_FRUITLESS_IN_A_ROW = 4
_STEPS_OF_REST = 32
_LONGEST_TAPE = 100_000


class Cruising:
    def __init__(self, recording: Recording, lock: AbstractContextManager[object], pace: Pace) -> None:
        self._recording = recording
        self._lock = lock
        self._pace = pace
        self._cpu = CpuClocks()
        self._cruise: Cruise | None = None
        self._fetch_counter: Observer | None = None
        self._first_step = 0
        # Where every step has something unusual, a cruise would only add to the cost of the long way.
        self._fruitless = self._steps_of_rest = 0

    def listen(self, following: Sequence[Sequence[Observer]]) -> None:
        """Given each phase's observers. A cruise calls none of them, but for one that counts fetches."""
        self.stop()
        fetching = [found for found in following[DATA] if _hears_phases(found)]
        others = any(_hears_phases(found) for observers in following[FORWARD:] for found in observers)
        self._fetch_counter = fetching[0] if len(fetching) == 1 and not others else None

    def offer(self, thread: ThreadClock) -> None:
        """To a thread whose optimizer has just stepped, outside any other phase."""
        recording, pace = self._recording, self._pace
        windows, ledger = recording.windows, recording.ledger
        step, began = ledger.step or 0, ledger.began
        if step < EARLY_STEPS or recording.has_company or recording.failed or ledger.flags or self._cruise:
            return
        if self._steps_of_rest:
            self._steps_of_rest -= 1
            return
        if windows and (
            windows.part or windows.attention or not recording.plan.is_over(step, ledger.schedule_offset)
        ):
            return
        fetches, lead = self._fetch_counter and self._fetch_counter.fetches, recording.rule.steady_lead()
        if not (fetches and lead and began and began.thread is thread):
            return
        if (until_step := min(found.next_step(step) for found in recording.counting_steps)) > step + 1:
            self._first_step = step
            self._cruise = thread.cruise = Cruise(
                thread=thread,
                ledger=ledger,
                lock=self._lock,
                visits=recording.visits,
                lead=lead,
                challengers=recording.rule.challengers,
                sources=fetches.sources,
                count_fetches=fetches.add,
                cpu=self._cpu,
                short_ns=SHORT_NS if self._cpu.can_fill and not pace.watches_waits(began.time_ns) else 0,
                joins_repeats=recording.rule.joins_repeats,
                step=step,
                began=began,
                until_step=until_step,
                until_ns=pace.due_ns,
                until_off_core_ns=pace.due_off_core_ns,
            )
            if recording.plan.extras:  # another thread has just asked for a window
                self.stop()

    def catch_up(self) -> None:
        """Gives the ledger the rows of all the steps that have ended."""
        if cruise := self._cruise:
            cruise.catch_up()

    def limit_tape(self) -> None:
        """The writing thread reads the tape, but may be stuck on storage."""
        if (cruise := self._cruise) and len(cruise.tape) > _LONGEST_TAPE:
            cruise.catch_up()

    def stop(self) -> None:
        if cruise := self._cruise:
            if self._recording.failed:
                cruise.thread.cruise = None
            else:
                cruise.stop()
            if self._cruise is cruise:
                self._cruise = None
                self._fruitless = self._fruitless + 1 if cruise.step == self._first_step else 0
                if self._fruitless >= _FRUITLESS_IN_A_ROW:
                    self._steps_of_rest = _STEPS_OF_REST


def _hears_phases(observer: Observer) -> bool:
    if observer.windows_only or observer.picks_steps:
        return False
    return any(listeners([observer], edge) for edge in ("entered", "left"))
