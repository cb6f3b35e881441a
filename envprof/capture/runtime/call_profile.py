"""One run of cProfile that sees one thread and gives way to the job's. It needs only the standard library.

Up to Python 3.11 a profile belongs to a thread, and a second one replaces it. From 3.12 on there is one
for the whole process, which mixes up the threads' stacks, and starting a second one raises.
"""

from __future__ import annotations

import cProfile
import functools
import sys
from collections.abc import Callable
from typing import Any

from envprof.originals import threads

_monitoring: Any = getattr(sys, "monitoring", None)  # COMPAT: Python 3.12
_EVENTS = (
    "PY_START",
    "PY_RESUME",
    "PY_THROW",
    "PY_RETURN",
    "PY_YIELD",
    "PY_UNWIND",
    "CALL",
    "C_RETURN",
    "C_RAISE",
)
_enable = cProfile.Profile.enable
# Freeing a profile that was never disabled stops the thread's profiler, even if that is the job's by now.
_displaced: list[cProfile.Profile] = []


class _Profile(cProfile.Profile):
    def __call__(self, *event: object) -> None:
        """A job may put back what `sys.getprofile()` gave it, and Python then calls that."""


def job_is_profiling() -> bool:
    if _monitoring:
        return _monitoring.get_tool(_monitoring.PROFILER_ID) is not None
    return sys.getprofile() is not None


class CallProfile:
    def __init__(self) -> None:
        self.displaced = False  # by a profiler of the job's
        self._profile = _Profile()
        self._thread = threads.get_ident()
        self._running = False
        self._stock_enable: Any = vars(cProfile.Profile).get("enable")
        self.totals: Callable[[], list[Any]] = self._profile.getstats  # of the calls that have returned

    def start(self) -> None:
        """Only while the job is not profiling."""
        _displaced.clear()
        self._running = True
        if _monitoring:
            self._give_way_to_job()
        _enable(self._profile)
        if _monitoring:
            self._ignore_other_threads()

    def stop(self) -> None:
        if not self._running:
            return
        self._running = False
        if _monitoring:
            self._profile.disable()
            if self._stock_enable is None:
                del cProfile.Profile.enable
            else:
                cProfile.Profile.enable = self._stock_enable  # type: ignore[method-assign]
        elif isinstance(sys.getprofile(), _Profile):
            self._profile.disable()
        else:  # `disable` would stop the job's
            self.displaced = True
            _displaced.append(self._profile)

    def _give_way_to_job(self) -> None:
        enable = cProfile.Profile.enable

        @functools.wraps(enable)
        def enable_after_ours(*args: Any, **kwargs: Any) -> None:
            self.displaced |= self._running
            self.stop()
            enable(*args, **kwargs)

        cProfile.Profile.enable = enable_after_ours  # type: ignore[method-assign]

    def _ignore_other_threads(self) -> None:
        register = functools.partial(_monitoring.register_callback, _monitoring.PROFILER_ID)
        events = [getattr(_monitoring.events, name) for name in _EVENTS]
        # With events on, cProfile would see a call whose return comes while its callback is being replaced.
        wanted = _monitoring.get_events(_monitoring.PROFILER_ID)
        _monitoring.set_events(_monitoring.PROFILER_ID, 0)
        for event in events:
            if callback := register(event, None):
                register(event, _on_thread(self._thread, callback))
        self._profile.clear()
        _monitoring.set_events(_monitoring.PROFILER_ID, wanted)


def _on_thread(thread: int, callback: Callable[..., object]) -> Callable[..., object]:
    get_ident = threads.get_ident
    return lambda *event: callback(*event) if get_ident() == thread else None
