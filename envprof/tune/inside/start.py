"""Sets a process up for its run, once it has imported torch."""

from __future__ import annotations

import functools
import multiprocessing
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import torch

from envprof import app
from envprof.capture import collectors
from envprof.capture.collectors.compile_time import CompileTimer
from envprof.capture.context import Collector, WindowContext
from envprof.capture.recording import Recording
from envprof.capture.runtime.background import Background
from envprof.originals import open, os
from envprof.store import index
from envprof.tune import protocol
from envprof.tune.inside import files, fixes, observed, patching, seeds
from envprof.tune.inside.gate import Gate, Line
from envprof.tune.inside.values import Values


def start(folder: str, started_ns: int, since_ns: int, exit_hooks: list[Callable[[], None]]) -> None:
    """Without its recording the job would run to its end, so any failure stops the process."""
    line = Line(folder)
    try:
        with open(os.path.join(folder, protocol.PLAN_FILE), "rb") as file:
            plan = msgspec.msgpack.decode(file.read(), type=protocol.Plan)
        os.environ["PROF_OPTIONS"] = plan.options  # the job may have set its own
        _keep_files_in(folder)
        seeds.install()
        if plan.profiles:
            observed.watch()
        else:  # envprof's threads would take time from the steps, and more at each fork
            patching.replace(Background, "start", lambda *_: None)
        for fix, setting in plan.settings.items():
            fixes.load(fix).apply(setting)
        collectors.choose = functools.partial(_choose_collectors, plan, line, exit_hooks, set())
        Recording.fail = lambda _, error: line.fail(error)  # type: ignore[method-assign, assignment]
        app.start(started_ns, since_ns, exit_hooks)
    except Exception as error:
        line.fail(error)


def _choose_collectors(
    plan: protocol.Plan,
    line: Line,
    exit_hooks: list[Callable[[], None]],
    gated: set[int],
    context: WindowContext,
    usual: Iterable[Collector],
) -> Iterable[Collector]:
    """A timed run has none of the usual ones. A later recording is the job's own `envprof.profile()`."""
    if os.getpid() in gated:
        return usual
    gated.add(os.getpid())
    values = Values(context, plan.warm_up_steps)
    others = (
        [*usual, observed.Observer()] if plan.profiles else [CompileTimer(context), patching.ModelCalls()]
    )
    return [*others, values, Gate(context, plan, line, values, exit_hooks)]


def _keep_files_in(folder: str) -> None:
    def save(call: patching.Function, obj: object, f: Any, *args: Any, **kwargs: Any) -> Any:
        return call(obj, files.to_write(f), *args, **kwargs)

    def load(call: patching.Function, f: Any, *args: Any, **kwargs: Any) -> Any:
        return call(files.to_read(f), *args, **kwargs)

    for module in (torch, torch.serialization):
        patching.replace(module, "save", save)
        patching.replace(module, "load", load)
    patching.replace(index, "add", lambda *_: None)  # `envprof list` has no use for these runs
    # COMPAT: multiprocessing would make a folder of its own, which a killed process leaves behind.
    multiprocessing.current_process()._config.setdefault("tempdir", folder)  # type: ignore[attr-defined]
