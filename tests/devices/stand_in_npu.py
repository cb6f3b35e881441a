"""torch_npu's profiler as far as envprof uses it, with the signatures and file formats of torch-npu 2.14.

Where the real one prints a warning and carries on, this one prints too, and the tests fail on that.
A job calls `install`, then uses `envprof.profile(device="npu")`.
"""

import csv
import enum
import json
import os
import sys
import time
import types
from pathlib import Path

KERNEL_US = 12.5
state = types.SimpleNamespace(initialised=False, configs=[])
ProfilerActivity = enum.Enum("ProfilerActivity", "CPU NPU")
ProfilerAction = enum.Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE")


class ProfilerLevel:
    Level0, Level1 = "Level0", "Level1"


class AiCMetrics:
    PipeUtilization = "ACL_AICORE_PIPE_UTILIZATION"
    ArithmeticUtilization = "ACL_AICORE_ARITHMETIC_UTILIZATION"
    Memory = "ACL_AICORE_MEMORY_BANDWIDTH"
    MemoryL0 = "ACL_AICORE_L0B_AND_WIDTH"
    MemoryUB = "ACL_AICORE_MEMORY_UB"
    ResourceConflictRatio = "ACL_AICORE_RESOURCE_CONFLICT_RATIO"
    L2Cache = "ACL_AICORE_L2_CACHE"
    AiCoreNone = "ACL_AICORE_NONE"


class _ExperimentalConfig:
    def __init__(self, profiler_level="Level0", aic_metrics=AiCMetrics.PipeUtilization, l2_cache=False):
        if profiler_level == "Level0" and aic_metrics != AiCMetrics.AiCoreNone:
            print("Please use level1 or level2 if you want to collect aic metrics")
        assert aic_metrics in vars(AiCMetrics).values()
        assert isinstance(l2_cache, bool)
        self.settings = [aic_metrics, l2_cache]


class _Paths:
    def __init__(self):
        self._dir_path = self._prof_path = None
        self.is_prof_inited = False

    def create_prof_dir(self):
        self._prof_path = Path(self._dir_path or ".", f"host_{os.getpid()}_{time.time_ns()}_ascend_pt")
        self._prof_path.mkdir(parents=True)
        assert not self.is_prof_inited, "two profilers at once"
        self.is_prof_inited = True


_paths = _Paths()


def ProfPathCreator():
    return _paths


def tensorboard_trace_handler(dir_name=None, worker_name=None, analyse_flag=True, async_mode=False):
    _paths._dir_path = dir_name
    return lambda profile: analyse_flag and print("[INFO] Start parsing profiling data")


class profile:
    """Gets its operators from torch's legacy profiler. Each aten::addmm launches one kernel."""

    def __init__(
        self,
        *,
        activities=None,
        schedule=None,
        on_trace_ready=None,
        record_shapes=False,
        profile_memory=False,
        with_stack=False,
        with_flops=False,
        with_modules=False,
        experimental_config=None,
    ):
        assert state.initialised, "building a profile initialised the device"
        assert set(activities) <= set(ProfilerActivity)
        self.record_steps = schedule is not None
        self._schedule = schedule or (lambda step: ProfilerAction.RECORD)
        self._action, self._on_trace_ready, self._shapes = self._schedule(0), on_trace_ready, record_shapes
        self._settings = experimental_config.settings
        state.configs.append(self._settings)

    def start(self):
        from envprof.capture.compat import legacy

        if self.record_steps:
            print("a second ProfilerStep#0")
        _paths.create_prof_dir()
        self._folder = _paths._prof_path
        self._started_ns = time.time_ns()
        legacy.start(shapes=self._shapes)

    def step(self):
        assert (self._action, self._schedule(1)) == (ProfilerAction.RECORD_AND_SAVE, ProfilerAction.NONE)
        self._finish()

    def stop(self):
        if self._action is not ProfilerAction.NONE:
            print(f"Stop profiler while current state is {self._action.name}")
            self._finish()

    def _finish(self):
        from envprof.capture.compat import legacy

        (events,) = legacy.stop()
        timed = [(e, self._started_ns + int(events[0].cpu_elapsed_us(e) * 1000)) for e in events]
        ends_ns = {e.handle(): ns for e, ns in timed}
        operators = [[e.name(), ns, ends_ns[e.handle()], e.shapes()] for e, ns in timed if e.kind() == "push"]
        (self._folder / "raw.json").write_text(json.dumps([operators, self._settings]))
        self._action, _paths.is_prof_inited = ProfilerAction.NONE, False
        self._on_trace_ready(self)


def _microseconds(ns):
    return f"{ns // 1000}.{ns % 1000:03}"


def analyse(profiler_path, max_process_number=1, export_type=None):
    print("[INFO] Start parsing profiling data")
    if problem := os.environ.get("PARSER_FAILS"):
        sys.exit(problem)
    (folder,) = Path(profiler_path).glob("*_ascend_pt")
    operators, (metrics, l2_cache) = json.loads((folder / "raw.json").read_text())
    events = [{"ph": "M", "name": "process_name", "pid": 7, "tid": 0, "args": {"name": "Python"}}]
    columns = ["Device_id", "Stream ID", "Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)"]
    counters = {} if metrics == AiCMetrics.AiCoreNone else {"aic_mac_ratio": "0.25", "aiv_vec_ratio": "N/A"}
    kernels = [[*columns, *counters]]
    for name, start_ns, end_ns, shapes in operators:
        place = {"pid": 7, "tid": 7, "ts": _microseconds(start_ns)}
        dims = ";\r\n".join(",".join(map(str, shape)) for shape in shapes)
        args = {"Sequence number": -1, "Fwd thread id": 0, **({"Input Dims": dims} if dims else {})}
        duration_us = (end_ns - start_ns) / 1000
        events.append({"ph": "X", "name": name, **place, "dur": duration_us, "cat": "cpu_op", "args": args})
        if name == "aten::addmm":
            kernel_ns = start_ns + 1
            flow = {"bp": "e", "name": "torch_to_npu", "id": kernel_ns, "cat": "async_npu"}
            on_device = {"pid": 99, "tid": 2, "ts": _microseconds(kernel_ns)}
            events += [{"ph": "s", **flow, **place}, {"ph": "f", **flow, **on_device}]
            events.append({"ph": "X", "name": "aclnnAddmm", **on_device, "dur": KERNEL_US, "args": {}})
            row = [3, 2, "aclnnAddmm", "MatMul", "AI_CORE", on_device["ts"] + "\t", KERNEL_US]
            kernels.append([*row, *counters.values()])
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir()
    (output / "trace_view.json").write_text(json.dumps(events))
    with open(output / "kernel_details.csv", "w", newline="") as file:
        csv.writer(file).writerows(kernels)
    if l2_cache:
        (output / "l2_cache.csv").write_text("Op Name,Hit Rate\naclnnAddmm,0.5\n")


def _memory_stats(device=None):
    return {"reserved_bytes": {"all": {"current": 10, "peak": 10}}}


def install():
    import torch  # here, so that the parser's process starts quickly

    from envprof.capture.compat import machine

    machine._has_npu = lambda: True
    torch.npu = types.SimpleNamespace(
        is_initialized=lambda: state.initialised,
        device_count=lambda: 1,
        current_device=lambda: 0,
        synchronize=lambda device=None: None,
        memory_stats_as_nested_dict=_memory_stats,
    )
