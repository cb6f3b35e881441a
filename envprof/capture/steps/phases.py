"""Where each thread's time goes. Time belongs to the innermost phase."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from envprof.capture.steps.event_log import EventLog
from envprof.capture.steps.graphs import Contents
from envprof.originals import main_thread_id, threads

# OWN is envprof's time, spent opening and saving windows.
OTHER, DATA, FORWARD, BACKWARD, OPTIMIZER, OWN = range(6)
# One call in a phase is packed into one integer: its nanoseconds, shifted left, above NO_CALL and the phase.
DURATION_SHIFT = 4
NO_CALL = 8  # starting a loader and finding it exhausted take time, but deliver no batch
NAMES = ("other", "data", "forward", "backward", "optimizer", "envprof")
MIN_REPEATS = 4

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
NO_ARGUMENTS: Arguments = ((), {})


class ThreadClock:
    """Running totals for one thread. Steps are differences between readings.

    The fast path does not keep the total of OTHER, which therefore counts only steps on the slow path.
    """

    __slots__ = (
        "arguments",
        "backward_depth",
        "busy",
        "call_ns",
        "event_log",
        "graph",
        "has_closure",
        "ident",
        "model_calls",
        "no_grad_calls",
        "optimizer_depth",
        "phase",
        "repeated",
        "repeated_at_ns",
        "repeats",
        "repeats_began_ns",
        "result",
        "rollout_ns",
        "since_ns",
        "skip_modules",
        "totals_ns",
        "trained_model",
        "worked",
    )

    def __init__(self, ident: int) -> None:
        self.ident = ident
        self.phase = OTHER
        self.since_ns = 0
        self.totals_ns = [0] * len(NAMES)
        self.call_ns = 0  # the time of the call that has just ended, for `Collector.left`
        self.model_calls = 0
        self.no_grad_calls = 0
        # The call that is being entered or left, for collectors.
        self.arguments: Arguments = NO_ARGUMENTS
        self.result: object = None
        # The first model that was called without gradients since the last training pass: its id, its calls,
        # and when the first and the latest began.
        self.repeated = self.repeats = self.repeats_began_ns = self.repeated_at_ns = 0
        self.rollout_ns = 0
        self.trained_model = 0  # its id. In eval mode it is being evaluated, with gradients or without.
        self.has_closure = False  # the last backward pass ran inside an optimizer's step
        self.worked = False  # it has had a forward, backward or fetch since its optimizer last ended a step
        self.optimizer_depth = 0
        self.backward_depth = 0
        self.skip_modules = False  # module calls are passed straight on, as inside another module
        self.event_log: EventLog | None = None  # set while it is on the fast path
        self.graph: Contents | None = None  # the one that it is capturing
        self.busy = False  # inside envprof's own code, which a signal handler or finalizer may interrupt

    def call_without_gradients(self, model: object, now_ns: int) -> None:
        """A rollout or an evaluation calls one model again and again. A teacher is called once in a pass."""
        self.no_grad_calls += 1
        now_ns -= self.totals_ns[OWN]
        if not self.repeats:
            self.repeated, self.repeats_began_ns = id(model), now_ns
        elif id(model) != self.repeated:
            return
        self.repeats += 1
        if self.repeats > MIN_REPEATS:
            self.rollout_ns += now_ns - self.repeated_at_ns
        elif self.repeats == MIN_REPEATS:  # the last call's time is never seen, so a mean call stands for it
            self.rollout_ns += (now_ns - self.repeats_began_ns) * MIN_REPEATS // (MIN_REPEATS - 1)
        self.repeated_at_ns = now_ns

    def is_in_rollout(self, now_ns: int) -> bool:
        if self.repeats < MIN_REPEATS:
            return False
        usual_gap_ns = (self.repeated_at_ns - self.repeats_began_ns) // (self.repeats - 1)
        return self.phase != OTHER or now_ns - self.totals_ns[OWN] - self.repeated_at_ns < 3 * usual_gap_ns

    def switch(self, phase: int, now_ns: int) -> int:
        """Returns the phase that was running."""
        previous = self.phase
        self.totals_ns[previous] += now_ns - self.since_ns
        self.phase = phase
        self.since_ns = now_ns
        return previous


class _Ending:
    """Python drops a thread's locals on that thread, as its last act, however the thread was started."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._thread, self._callback = current.thread, callback

    def __del__(self, get_ident: Callable[[], int] = threads.get_ident) -> None:
        if self._thread.ident == get_ident():  # else the process is ending, or has forked
            current.thread = self._thread
            self._callback()


def at_end_of_thread(callback: Callable[[], None]) -> None:
    """Only a thread's first callback counts."""
    current.ending = current.ending or _Ending(callback)


def _new_clock(local: _Current) -> None:
    ident = threads.get_ident()
    if ident == main_thread_id() and not main.ident:  # not again in a forked child
        local.thread, main.ident = main, ident
        _held_by_main.acquire()
    else:
        local.thread = ThreadClock(ident)


def forget_parent() -> None:
    """In a forked child. Wrappers that are under way keep the old clock."""
    if is_main():
        _held_by_main.release()
    _new_clock(current)


class _Current(threads._local):
    thread: ThreadClock
    ending: _Ending | None = None
    __init__ = _new_clock


# `main if is_main() else current.thread` is `current.thread`. It is quicker with cold caches.
main: ThreadClock = ThreadClock(0)
_held_by_main: Any = threads.RLock()
is_main: Callable[[], bool] = getattr(_held_by_main, "_is_owned", bool)
current: _Current = _Current()
