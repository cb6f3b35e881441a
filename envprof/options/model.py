"""Every option, its kind and its default. docs/options.md says what each means."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict

from envprof import urls
from envprof.options import values
from envprof.options.values import Expects, Switch

ALIASES = {"save_dir": "output_path"}
DEVICE_KEYS = {
    "enable_cuda_profiling": ("cuda", "xpu"),
    "sync_enable": ("cuda", "xpu"),
    "aicore_metrics": ("npu",),
    "l2_cache": ("npu",),
}


class ScheduleOptions(BaseModel):
    # Options builds this schema as part of its own. Building it twice would slow every job's start.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    enable_schedule: Switch = True
    startup: Switch = True
    skip_first: values.Count = 1
    wait: values.Count = 0
    warmup: values.Count = 1
    active: values.PositiveCount = 3
    repeat: values.Count = 1


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    start: Switch = False
    output_path: values.OutputPath = "./envprof-runs"
    run_id: values.RunId = None
    profiler: values.ProfilerName = "pytorch"
    device: values.DeviceName = "auto"
    schedule: Annotated[ScheduleOptions, Expects('an object such as {"active":5}')] = (
        ScheduleOptions.model_construct()
    )
    step_source: values.StepSource = "auto"
    op_time: Switch = True
    enable_cpu_profiling: Switch = True
    record_shapes: Switch = False
    profile_memory: Switch = False
    with_stack: Switch = False
    with_flops: Switch = False
    with_modules: Switch = False
    data_process: Switch = False
    profile_communication: Switch = False
    parallel_strategy: Switch = False
    profile_framework: values.Framework = None
    hotspots: Switch = True
    with_source: Switch = True
    user_code: values.UserCode = None
    peak_flops: values.PeakFlops = None
    timeline_limit: values.Mebibytes = 500
    row_limit: values.RowLimit = 50
    ranks: values.Ranks = "all"
    capture_slow: values.SlowFactor = None
    export: values.Export = None
    quiet: Switch = False
    save_on_sigterm: Switch = False
    enable_cuda_profiling: Switch = True
    sync_enable: Switch = True
    aicore_metrics: values.AicoreMetrics = 0
    l2_cache: Switch = False

    def resolved(self) -> dict[str, Any]:
        """The options as JSON values, without the keys of other devices or a URL's credentials."""
        foreign = {key for key, devices in DEVICE_KEYS.items() if self.device not in devices}
        return self.model_dump(exclude=foreign) | {"output_path": urls.public(self.output_path)}

    def records_rank(self, rank: int) -> bool:
        return self.ranks == "all" or any(rank in span for span in values.rank_spans(self.ranks))


# The schedule's keys are spelled `schedule.active`, as in key=value pairs.
FIELDS = {
    **Options.model_fields,
    **{f"schedule.{name}": field for name, field in ScheduleOptions.model_fields.items()},
}


def expected(key: str) -> str:
    return next(note.text for note in FIELDS[key].metadata if isinstance(note, Expects))


def default(key: str) -> object:
    return FIELDS[key].default
