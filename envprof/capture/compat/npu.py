"""One session of `torch_npu.profiler`, kept from printing, forking or changing what the job set up."""

from __future__ import annotations

import importlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from envprof.capture.compat.patches import Patches
from envprof.messages import InputError
from envprof.options import Options
from envprof.originals import os

# The option takes MindSpore's numbers. torch_npu's values differ from those, so they are mapped by name.
METRICS = {
    -1: "AiCoreNone",
    0: "ArithmeticUtilization",
    1: "PipeUtilization",
    2: "Memory",
    3: "MemoryL0",
    4: "ResourceConflictRatio",
    5: "MemoryUB",
    6: "L2Cache",
}
_PARSE = "import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])"
_PARSE_TIMEOUT_S = 600


def _module(name: str = "") -> Any:
    return importlib.import_module(f"torch_npu.profiler{name}")


def _paths() -> Any:
    """The one object that holds where every profiler of the process writes."""
    return _module("._profiler_path_creator").ProfPathCreator()


def job_is_profiling() -> bool:
    return bool(_paths().is_prof_inited)


class Session:
    """Starting one initialises the device, so the job must have done that."""

    def __init__(self, options: Options, folder: Path) -> None:
        self._patches = Patches()
        self._options = options
        self._folder = folder

    def start(self, give_way: Callable[[], None]) -> None:
        """`give_way` is called before a profiler of the job's starts."""
        api, options, paths = _module(), self._options, _paths()
        on_host = [api.ProfilerActivity.CPU] if options.enable_cpu_profiling else []
        config = api._ExperimentalConfig(
            profiler_level=api.ProfilerLevel.Level1,  # Level0 drops the counters
            aic_metrics=getattr(api.AiCMetrics, METRICS[options.aicore_metrics]),
            l2_cache=options.l2_cache,
        )
        jobs_paths = dict(vars(paths))
        try:
            # The window is one step, which `stop` ends. Any other way to stop prints a warning.
            actions = api.ProfilerAction
            self._profile = api.profile(
                activities=[*on_host, api.ProfilerActivity.NPU],
                schedule=lambda step: actions.NONE if step else actions.RECORD_AND_SAVE,
                on_trace_ready=api.tensorboard_trace_handler(str(self._folder), analyse_flag=False),
                record_shapes=options.record_shapes,
                profile_memory=options.profile_memory,
                with_flops=options.with_flops,
                experimental_config=config,
            )
            self._profile.record_steps = False  # the ranges of steps are envprof's
            self._profile.start()
        finally:
            vars(paths).update({**jobs_paths, "is_prof_inited": paths.is_prof_inited})

        def after_ours(init_trace: Callable[..., Any]) -> Callable[..., Any]:
            def init_trace_after_ours(*args: Any, **kwargs: Any) -> Any:
                give_way()
                return init_trace(*args, **kwargs)

            return init_trace_after_ours

        # On the class that makes the folder, because a profile binds its own methods when it is built.
        self._patches.wrap(type(paths), "create_prof_dir", after_ours)

    def stop(self) -> None:
        self._patches.undo()
        self._profile.step()
        self._profile.stop()


def parse(folder: Path) -> Path:
    """Returns the folder of trace_view.json and the CSV files.

    In another process, because the parser prints, forks and sets multiprocessing's start method.
    """
    environ = {name: value for name, value in os.environ.items() if not name.startswith("PROF_")}
    environ["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    try:
        done = subprocess.run(
            [sys.executable, "-c", _PARSE, str(folder)],
            env=environ,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_PARSE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"its parser took over {_PARSE_TIMEOUT_S} s") from None
    trace = next(folder.glob("*_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json"), None)
    if trace is None:
        last_line = done.stdout.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise InputError(f"its parser wrote no trace ({last_line or 'and gave no reason'})")
    return trace.parent
