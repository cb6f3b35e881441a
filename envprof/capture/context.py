"""The interface between a recording and its collectors: what a collector is told, and what it may ask."""

from __future__ import annotations

from collections.abc import Container
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

from envprof.capture.steps.event_log import Fetches
from envprof.capture.steps.phases import BACKWARD, DATA, FORWARD, OPTIMIZER, ThreadClock
from envprof.capture.steps.rows import RowBuilder
from envprof.capture.windows.machine import Windows
from envprof.capture.windows.plan import Plan
from envprof.launch.identity import Identity
from envprof.messages import Message
from envprof.options import Options
from envprof.store.folder import ProcessFolder, Write
from envprof.store.records import WindowKind
from envprof.store.steps import Rows

ALL_PHASES = (DATA, FORWARD, BACKWARD, OPTIMIZER)


class Needs(NamedTuple):
    """What a collector must hear of. The default costs the job nothing.

    `steps` says when `step_began` is called:

    - "readings": for each early step, then now and then, and after a step in which the job waited.
    - "slow_path": for each step on the slow path. That includes every step in a window, and every step that
      the collector asked for with `Context.wake_at`. In other steps it may miss either edge of a phase.
    - "every": for every step. This keeps the job off the fast path.
    """

    steps: Literal["readings", "slow_path", "every"] = "readings"
    phases: Container[int] = ()  # for `entered` and `left`
    modules: bool = False  # for `module_entered` and `module_left`, inside windows
    fetches: Fetches | None = None  # stands in for `entered` and `left` on the fast path


class Collector:
    """Measures one thing. Only the methods that it overrides are called. An exception switches profiling off.

    `tick` and `window_tick` run on the sampling thread, and `flush` and `snapshot` on the writing thread.
    The rest run on the job's threads, where dynamo does not trace them, and never inside one another.
    """

    needs = Needs()
    file: str | None = None  # where the writer saves `snapshot`, in the process's folder
    # None: the file is saved at growing intervals. Otherwise, setting this has it saved within a second.
    changed: bool | None = None

    def snapshot(self) -> object:
        """The content of `file`, or None while there is nothing to save."""

    def contents(self) -> dict[str, object]:
        """The contents by file. Only a collector with several files overrides this."""
        return {self.file: self.snapshot()} if self.file else {}

    def entered(self, phase: int, subject: object) -> None:
        """`subject` is the module, optimizer, loader or loader's iterator. The thread has the `arguments`."""

    def left(self, phase: int, subject: object, returned: bool) -> None:
        """`returned` is false after an exception, such as a loader's StopIteration.

        The thread has the call's `result` and `call_ns`.
        """

    def module_entered(self, module: object) -> None:
        """A module is called inside another module, or inside backward."""

    def module_left(self, module: object) -> None:
        pass

    def optimizer_built(self, optimizer: object) -> None:
        pass

    def region_entered(self, name: str) -> None:
        pass

    def region_left(self, name: str) -> None:
        pass

    def marked(self, name: str) -> None:
        pass

    def step_began(self, step: int | None) -> None:
        """Called after the step's window has opened. None means that the steps will be numbered anew."""

    def window_opened(self, name: str, kind: WindowKind) -> None:
        pass

    def window_tick(self) -> None:
        """Called every 10 ms while a window is open."""

    def window_closing(self) -> None:
        pass

    def tick(self) -> None:
        """Called about 25 times a second at first, and 2 to 4 times later. It must not wait or write."""

    def flush(self, folder: ProcessFolder, rows: Rows, final: bool) -> None:
        """Called about once a second, before `snapshot`, with the steps that ended since the last call."""

    def job_failed(self, error: BaseException) -> None:
        """The job is ending with this uncaught exception."""

    def close(self) -> None:
        """Undoes whatever was installed. Also called in a forked child, where it must not write or wait."""


class Context(Protocol):
    """All that a collector sees of its recording."""

    options: Options
    identity: Identity
    rows: RowBuilder  # the step in progress, its flags, and the counters that go into its row
    failed: bool
    ending: bool
    saving_ns: int  # the time that the job has spent on envprof's windows so far

    def subscribe(self, collector: Collector, needs: Needs) -> None:
        """Replaces the collector's needs."""

    def wake_at(self, collector: Collector, step: float) -> None:
        """Keeps every step from `step` on off the fast path, until the collector calls this again."""

    def stop_fast_path(self) -> None:
        """Takes the rest of this step off the fast path, so that it can have flags."""

    def note(self, message: Message) -> None:
        """Puts `message` in the summary, once."""

    def write(self, write: Write, wait_s: float = 0.0) -> None:
        """Has the writing thread call `write`, and waits up to `wait_s` for that."""

    def fail(self, error: Exception) -> None:
        """Switches the recording off."""


class WindowContext(Context, Protocol):
    """What backends see, and the collectors that ask for windows."""

    plan: Plan
    windows: Windows | None

    def records_windows(self) -> bool:
        """Whether this process will still open the windows that its plan holds."""

    def poll(self, thread: ThreadClock) -> None:
        """Opens or closes a window now, if that is due."""

    def record_now(self, thread: ThreadClock, name: str | None) -> None:
        """Opens a traced window in the middle of a step, or with None closes it."""

    def own_work(self, thread: ThreadClock) -> AbstractContextManager[None]:
        """Keeps the block's time out of the job's step."""
