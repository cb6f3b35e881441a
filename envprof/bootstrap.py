"""Waits for the job's `import torch`, then starts the app.

This runs at interpreter start, so it imports only modules that the interpreter has loaded anyway.
"""

from __future__ import annotations

import atexit
import sys

from envprof.isolation import Isolated
from envprof.originals import os, time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

started_ns = time.time_ns()
exit_hooks: list[Callable[[], None]] = []
_armed = False  # waiting for torch, or the app has started
# `envprof tune` sets this for the runs that it starts. Its fixes are applied only in those runs.
_trial_folder = os.environ.get("ENVPROF_TRIAL")


class _TorchWatcher:
    """A finder that finds nothing itself: it hooks the loader that the other finders choose for torch."""

    searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.searching = False
        if spec is not None and hasattr(spec.loader, "__dict__") and hasattr(spec.loader, "exec_module"):
            _start_after_exec(spec.loader)
        return spec


def _start_after_exec(loader: object) -> None:
    exec_module = loader.exec_module  # type: ignore[attr-defined]

    def exec_then_start(module: ModuleType) -> None:
        exec_module(module)
        if module.__name__ == "torch" and _watcher in sys.meta_path:
            sys.meta_path.remove(_watcher)
            _start()

    loader.exec_module = exec_then_start  # type: ignore[attr-defined]


_watcher = _TorchWatcher()


def arm() -> None:
    """Starts profiling once torch is imported, if `PROF_OPTIONS` is set. Further calls do nothing."""
    global _armed
    if _armed or not os.environ.get("PROF_OPTIONS"):
        return
    _armed = True
    if _trial_folder:
        from envprof.tune.inside import files

        files.protect(_trial_folder)
    # Exit hooks run last in, first out: registered this early, ours runs after the job's own.
    atexit.register(_run_exit_hooks)
    if "torch" in sys.modules:
        _start()
    else:
        sys.meta_path.insert(0, _watcher)


def disarm() -> None:
    """Stops waiting for torch."""
    global _armed
    if _watcher in sys.meta_path:
        sys.meta_path.remove(_watcher)
        _armed = False


def _start() -> None:
    since_ns = time.perf_counter_ns()
    try:
        with Isolated():
            _start_app(since_ns)
    except Exception as error:
        with Isolated():
            from envprof.messages import internal_error, warn

        warn(internal_error(error))


def _start_app(since_ns: int) -> None:
    from envprof.messages import free_threaded, warn

    if refusal := free_threaded():
        warn(refusal)
        return
    if _trial_folder:
        from envprof.tune.inside.start import start

        start(_trial_folder, started_ns, since_ns, exit_hooks)
        return
    from envprof import app

    app.start(started_ns, since_ns, exit_hooks)


def _run_exit_hooks() -> None:
    while exit_hooks:
        exit_hooks.pop()()
