"""Runs that would take too long to make for real, put through the real analysis of the step log."""

import msgspec
import numpy as np

from envprof.analysis.charts.flame import flames
from envprof.analysis.charts.series import step_series
from envprof.analysis.steps import StepTable
from envprof.messages import Message
from envprof.store import steps
from envprof.store.samples import Frame, Samples, StackTime
from envprof.summary.charts import Charts, Lane, SourceFile, Span, Timeline
from envprof.summary.findings import Figure, Finding, Fix, Location
from envprof.summary.profiles import Region
from envprof.summary.run import Process, Summary, Window
from envprof.summary.trace import Device, Kernel, Operator
from envprof.summary.work import Efficiency, Hotspot, OperatorEfficiency

LIBRARY = "/env/site-packages/"


def step_rows(durations_ms, flags=()):
    """A step is 10% data, 30% forward, 40% backward and 10% optimizer. `flags` maps steps to theirs."""
    rows = np.zeros(len(durations_ms), steps.ROW)
    rows["index"] = rows["last_index"] = np.arange(len(rows))
    rows["count"] = 1
    rows["duration_ns"] = np.asarray(durations_ms) * 1e6
    for phase, tenths in {"data": 1, "forward": 3, "backward": 4, "optimizer": 1}.items():
        rows[f"{phase}_ns"] = rows["duration_ns"] * tenths // 10
    rows["rss_bytes"] = 300_000_000 + 1000 * rows["index"]
    rows["device_allocated_bytes"] = rows["device_reserved_bytes"] = steps.UNKNOWN
    for step, flag in {0: steps.FIRST, **dict(flags)}.items():
        rows["flags"][step] = flag
    return rows


def samples(stacks_ms, step_kind="ordinary"):
    """`stacks_ms` maps stacks of (file, line, function), outermost first, to their times."""
    frames = list(dict.fromkeys(frame for stack in stacks_ms for frame in stack))
    return Samples(
        frames=[Frame(*frame) for frame in frames],
        stacks=[tuple(map(frames.index, stack)) for stack in stacks_ms],
        times=[StackTime(n, "other", step_kind, 1, ms * 10**6) for n, ms in enumerate(stacks_ms.values())],
        library_paths=[LIBRARY],
    )


MAIN, LOAD, SAVE = ("/src/job.py", 30, "main"), ("/src/job.py", 12, "load"), ("/src/job.py", 21, "save")
STACKS = {(MAIN, LOAD, (LIBRARY + "pil/io.py", 7, "decode")): 750, (MAIN, SAVE): 250}


def operators(count, name="aten::op{}"):
    return [
        Operator(
            name=name.format(n), calls=count - n, self_cpu_us=700.0 * (n + 1), total_cpu_us=900.0 * (n + 1)
        )
        for n in range(count)
    ]


def process(rows=None, stacks=STACKS, **fields):
    rows = step_rows([10] * 40) if rows is None else rows
    defaults = {
        "status": "finished",
        "script": "job.py",
        "host": "node",
        "pid": 7,
        "options": {"start": True, "with_modules": False, "record_shapes": True},
        "steps": StepTable.of(rows).statistics("optimizer"),
        "charts": Charts(steps=step_series(rows), flames=flames(samples(stacks))),
        "operators": operators(12),
    }
    return Process(**defaults | fields)


def run(*processes, **fields):
    return Summary(run_id="run", processes=list(processes or [process()]), **fields)


def ranks(count, slow=None, missing=()):
    """The `slow` rank waits 6 ms longer for its data than the others."""
    usual, late = process(), step_rows([10] * 40)
    late["data_ns"] += 6_000_000
    late["duration_ns"] += 6_000_000
    processes = [
        msgspec.structs.replace(
            process(late) if rank == slow else usual,
            rank=rank,
            world_size=count,
            path=f"processes/rank{rank}-node-7",
        )
        for rank in range(count)
        if rank not in missing
    ]
    return run(*processes, missing_ranks=list(missing))


def stall(file="/src/job.py", function="save", **fields):
    chain = [Location(file=file, line=30, function="main"), Location(file=file, line=21, function=function)]
    defaults = {
        "id": "stall",
        "severity": "warning",
        "message": "Stalls take 57% of the loop",
        "advice": "Move this work off the training thread.",
        "location": chain[-1],
        "chain": chain,
        "evidence": [Figure("each stall", 266_000, "us")],
    }
    return Finding(**defaults | fields)


def hotspot(line, share, source=None, file="/src/job.py"):
    times = {"python_us": 100.0, "operator_us": 2000.0, "backward_us": None, "device_us": None}
    return Hotspot(
        location=Location(file=file, line=line, function="save"), source=source, share=share, **times
    )


def timeline(name="aten::mm"):
    """A step of 10 ms. `name` runs from 1 to 3 ms, and a short operator follows it."""
    phases = [Span(0, 0.0, 4000.0, 0, 1), Span(0, 4000.0, 6000.0, 1, 1)]
    its_operators = [Span(0, 1000.0, 2000.0, 2, 1), Span(0, 3000.0, 20.0, 3, 1)]
    return Timeline(
        step=7,
        step_us=10_000,
        duration_us=10_000.0,
        events=4,
        names=["forward", "backward", name, "aten::relu"],
        lanes=[
            Lane(kind="phases", title="phases", spans=phases),
            Lane(kind="operators", title="operators", spans=its_operators),
        ],
    )


def efficiency(name="aten::mm"):
    """The ridge is at 10 FLOPs a byte. `name` is on the flat roof, and an addition far below the slope."""
    alike = {"input_shapes": [[8, 8]], "dtype": "float32", "calls": 2}
    return Efficiency(
        flops_per_step=1e9,
        flops_per_s=2.5e10,
        peak_flops_per_s=1e11,
        peak_bytes_per_s=1e10,
        peak_source="table: X",
        mfu=0.25,
        uncounted_share=0.1,
        operators=[
            OperatorEfficiency(
                name=name, flops=10**9, bytes=10**7, time_us=10_000, bound="compute", roof_share=1, **alike
            ),
            OperatorEfficiency(
                name="aten::add",
                flops=10**6,
                bytes=10**6,
                time_us=1000,
                bound="memory",
                roof_share=0.1,
                **alike,
            ),
        ],
    )


def device(kernels_us):
    """`kernels_us` maps names to times."""
    busy_us = sum(kernels_us.values())
    kernels = [Kernel(name=name, calls=1, total_us=us) for name, us in kernels_us.items()]
    times = {"span_us": busy_us, "busy_us": busy_us, "compute_us": busy_us}
    return Device(index=0, idle_us=0, communication_us=0, overlap_us=0, kernels=kernels, **times)


def named(name):
    """A run with `name` wherever the job can put text of its own."""
    each = process(
        stacks={((f"/src/{name}", 3, name),): 100},
        script=name,
        host=name,
        path=name,
        options={"output_path": name},
        messages=[Message("window-cut", name)],
        windows=[Window(name=name, steps=[2], complete=True, in_tables=True, trace=name)],
        regions=[Region(name=name, calls=1, mean_us=1, total_us=1, share=0.5)],
        operators=[Operator(name=name, calls=1, self_cpu_us=1, total_cpu_us=1)],
    )
    each.charts.source = [SourceFile(file=name, lines={21: name})]
    each.charts.timeline = timeline(name)
    each.hotspots = [hotspot(21, 0.5, name, name)]
    each.efficiency = efficiency(name)
    finding = stall(name, name, message=name, advice=name, evidence=[Figure(name, 1, "count")])
    finding.fix = Fix(id="fix", change=name, changes_results=False)
    return Summary(run_id=name, findings=[finding], processes=[each, msgspec.structs.replace(each, pid=8)])
