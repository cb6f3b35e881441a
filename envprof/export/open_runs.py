"""Reaches the runs that the job has open in wandb and MLflow. It imports neither, and starts no run.

All use of their private names is here.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from envprof.capture.compat.patches import Patches


def _loaded(name: str) -> Any:
    """None until the job has imported the module to its end."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


class MlflowRuns:
    def __init__(self) -> None:
        self._ended_before = self._ended()
        self._target: tuple[str, str] | None = None

    def target(self) -> tuple[str, str] | None:
        """The address and id of the outermost open run, or else of the last one that was open."""
        if (fluent := _loaded("mlflow.tracking.fluent")) is None:
            return None
        # `mlflow.active_run()` sees only the runs of the thread that calls it.
        stacks = fluent._active_run_stack.get_all_thread_values().values()
        found = [run.info.run_id for stack in stacks for run in stack[:1]]
        if not found and (ended := self._ended()) != self._ended_before:
            found, self._ended_before = sorted(ended - self._ended_before), ended
        if found and (self._target is None or self._target[1] not in found):
            self._target = (str(sys.modules["mlflow"].get_tracking_uri()), found[0])
        return self._target

    @staticmethod
    def _ended() -> set[str]:
        last = getattr(_loaded("mlflow.tracking.fluent"), "_last_active_run_id", None)
        return set(filter(None, last.get_all_thread_values().values())) if last else set()


class WandbRuns:
    """Figures go into rows that the job logs itself, because a row of envprof's would take a step number."""

    def __init__(self, before_finish: Callable[[Any], None]) -> None:
        """`before_finish` gets a run that is about to end, which is the last moment to write to it."""
        self.was_open = False
        self.is_reachable = True  # until wandb's exit hook
        self._before_finish = before_finish
        self._patches: Patches | None = None
        self._offered: Mapping[str, float] | None = None
        self._logged: Mapping[str, float] | None = None
        self._hooked_run: str | None = None

    def current(self) -> Any:
        """None if this process has no open run. The one that a forked child inherits does not count."""
        run = getattr(_loaded("wandb"), "run", None)
        return run if _is_own(run) else None

    def follow(self) -> None:
        if self._patches is None and (module := _loaded("wandb.sdk.wandb_run")):
            self._patches = Patches()
            # `wandb.log` is a method that was bound when the run began, so the public names are too late.
            self._patches.wrap(module.Run, "_log", self._adding_figures)
            self._patches.wrap(module.Run, "_finish", self._announcing)
        if (run := self.current()) and run.id != self._hooked_run:
            self.was_open, self._hooked_run = True, run.id
            # wandb ends an open run in an exit hook of its own. The one registered last runs first.
            atexit.unregister(self._at_exit)
            atexit.register(self._at_exit)

    def offer(self, figures: Mapping[str, float] | None) -> None:
        self._offered = figures

    def stop(self) -> None:
        atexit.unregister(self._at_exit)
        self._offered = None
        if self._patches:
            self._patches.undo()

    def _at_exit(self) -> None:
        if run := self.current():
            self._before_finish(run)
        self.is_reachable = False

    def _adding_figures(self, log: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(log)
        def log_with_figures(run: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
            figures = self._offered
            if figures and figures != self._logged and isinstance(data, dict) and run is self.current():
                data, self._logged = {**figures, **data}, figures
            return log(run, data, *args, **kwargs)

        return log_with_figures

    def _announcing(self, finish: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(finish)
        def finish_after_export(run: Any, *args: Any, **kwargs: Any) -> Any:
            if _is_own(run):
                self.was_open = True
                self._before_finish(run)
            return finish(run, *args, **kwargs)

        return finish_after_export


def _is_own(run: Any) -> bool:
    return getattr(run, "_init_pid", None) == os.getpid() and not getattr(run, "_is_finished", True)


def set_wandb_summary(run: Any, figures: Mapping[str, object], page: Path, timeout_s: float) -> None:
    """On a thread, so that the wait has a bound even if wandb's service is stuck."""
    html, errors = sys.modules["wandb"].Html, list[Exception]()

    def write() -> None:
        try:
            run.summary.update({**figures, "envprof/report": html(page.read_text("utf-8"), inject=False)})
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=write, name="envprof-wandb", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # COMPAT: Python 3.12 starts no thread in an exit hook.
        write()
    else:
        thread.join(timeout_s)
        if thread.is_alive():
            raise TimeoutError
    if errors:
        raise errors[0]
