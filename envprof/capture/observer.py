"""The interface for whatever records beside the steps and windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from envprof.store.folder import ProcessFolder
from envprof.store.records import WindowKind
from envprof.store.steps import Rows


class Fetches(NamedTuple):
    """Stands in for `entered` and `left` around fetches from the iterators that an observer knows."""

    sources: Mapping[int, int]  # by the id of a living iterator, the number of its loader
    add: Callable[[Sequence[tuple[int, int]]], None]  # given each fetch's source and step


class Observer:
    """Only the methods that a subclass overrides are called. An exception switches profiling off.

    `tick` runs on the sampling thread and `flush` on the writing thread. The rest run on the job's threads,
    out of dynamo's sight and never inside one another.
    """

    # True: once a job is under way, `step_began` is called only now and then, and after a step that waited.
    skips_steps = False
    # True: between windows it may miss steps, and either edge of a phase.
    windows_only = False
    # True: it may miss either edge of a phase, but for the steps whose beginning and end it asks to hear of.
    picks_steps = False
    fetches: Fetches | None = None

    def follows(self, phase: int) -> bool:
        """Whether to call `entered` and `left` for it. Asked again by `Recording.listen`.

        Every call costs the job microseconds, because operators have pushed Python's code out of the caches.
        """
        return True

    def next_step(self, step: int) -> float:
        """After `step_began(step)`: the next step whose beginning it must hear of."""
        return math.inf if self.windows_only else step + 1

    def entered(self, phase: int, subject: object) -> None:
        """`subject` is the module, optimizer, loader or loader's iterator."""

    def left(self, phase: int, subject: object, returned: bool) -> None:
        """`returned` is false after an exception, such as a loader's StopIteration."""

    def module_entered(self, module: object) -> None:
        """A module call inside another or inside backward, while the recording has `watch_modules` set."""

    def module_left(self, module: object) -> None:
        pass

    def region_entered(self, name: str) -> None:
        pass

    def region_left(self, name: str) -> None:
        pass

    def marked(self, name: str) -> None:
        pass

    def step_began(self, step: int | None) -> None:
        """After the step's window has opened. None: numbering restarts with the next activity."""

    def window_opened(self, name: str, kind: WindowKind) -> None:
        pass

    def window_tick(self) -> None:
        """Every 10 ms while a window is open, on the sampling thread."""

    def window_closing(self) -> None:
        pass

    def tick(self) -> None:
        """About 25 times a second, or 2 to 4 once a job is under way. No waiting and no writing."""

    def flush(self, folder: ProcessFolder, rows: Rows, final: bool) -> None:
        """About once a second, with the steps that have ended since the last call."""

    def job_failed(self, error: BaseException) -> None:
        """The job is ending with this uncaught exception."""

    def close(self) -> None:
        """Undoes whatever was installed. Also called in a forked child, where it must not write or wait."""


def listeners(observers: Sequence[Observer], method: str) -> list[Callable[..., Any]]:
    inherited = getattr(Observer, method)
    return [getattr(found, method) for found in observers if getattr(type(found), method) is not inherited]
