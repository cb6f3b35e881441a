"""Made-up step logs and evidence, put through the real files and rules."""

import numpy as np

from envprof.analysis.evidence import Evidence
from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.steps import StepTable
from envprof.rules import engine
from envprof.store import activity, samples, snapshots, steps
from envprof.store.folder import RunFolder
from envprof.summary import encode
from envprof.summary.run import Process

MS = 1_000_000
LOOP = samples.Frame("/job/train.py", 30, "main")
SAVE = samples.Frame("/job/train.py", 12, "save")
FORWARD = samples.Frame("/job/train.py", 25, "main")


def log(number, *, rss=300e6, device_bytes=steps.UNKNOWN, flags=0, gc=0, **phases_ms):
    """`number` steps. Each value is one for all steps or an array, with times in milliseconds."""
    phases_ms = {"data": 0.2, "forward": 3, "backward": 5, "optimizer": 1, "other": 0.3, **phases_ms}
    rows = np.zeros(number, steps.ROW)
    rows["index"] = rows["last_index"] = np.arange(number)
    rows["count"], rows["flags"], rows["gc_ns"] = 1, flags, np.multiply(gc, MS)
    rows["flags"][0] = steps.FIRST
    for phase, time_ms in phases_ms.items():
        time_ns = np.multiply(time_ms, MS).astype(np.int64)
        rows["duration_ns"] += time_ns
        if phase != "other":
            rows[f"{phase}_ns"] = time_ns
    rows["thread_cpu_ns"] = rows["process_cpu_ns"] = rows["duration_ns"]
    rows["start_ns"] = np.cumsum(rows["duration_ns"]) - rows["duration_ns"]
    rows["rss_bytes"], rows["device_allocated_bytes"] = rss, device_bytes
    return rows


def at(number, where, value, otherwise=0.3):
    values = np.full(number, otherwise, float)
    values[where] = value
    return values


def machine(queued_share=0.0, **fields):
    defaults = {"cores": 8, "threads": 8, "local_ranks": 1, "throttled_share": None, "long_queues": []}
    defaults |= {"memory_left_bytes": None, "memory_limited": False, "device_memory_bytes": None}
    return snapshots.Machine(watched_ns=10**10, queued_ns=int(queued_share * 10**10), **defaults | fields)


def loaders(epoch_steps=(), **fields):
    defaults = {"dataset": "Images", "batch_size": 32, "workers": 0, "persistent_workers": False}
    loader = snapshots.Loader(**defaults | fields, fetches=100, steps=100)
    return snapshots.Loaders(loaders=[loader], epoch_steps=list(epoch_steps))


def sampled_in(slow_steps, phase="other"):
    """Samples that found these steps in `save`."""
    return samples.Samples(
        frames=[LOOP, SAVE, FORWARD],
        stacks=[(), (0, 1), (2,)],
        times=[samples.StackTime(2, "forward", "ordinary", 100, 4000 * MS)],
        library_paths=["/lib/"],
        slow_steps=[
            samples.SlowStep(int(step), [samples.StackTime(1, phase, "slow", 5, 200 * MS)])
            for step in slow_steps
        ],
    )


def judge(tmp_path, rows, *evidence):
    """The findings, and the process."""
    names = {
        snapshots.Machine: snapshots.MACHINE,
        snapshots.Loaders: snapshots.LOADERS,
        snapshots.Probes: snapshots.PROBES,
    }
    names |= {samples.Samples: samples.SNAPSHOT, snapshots.Noise: snapshots.NOISE}
    names |= {snapshots.Recompile: snapshots.RECOMPILES, snapshots.DeviceStep: snapshots.DEVICE_STEPS}
    names |= {
        activity.Census: activity.CENSUSES,
        activity.Segment: activity.SEGMENTS,
        activity.Batches: activity.BATCHES,
    }
    folder = RunFolder(tmp_path / "run").add_process("made-up")
    for snapshot in (machine(), *evidence):
        folder.write_snapshot(names[type(snapshot[0] if isinstance(snapshot, list) else snapshot)], snapshot)
    steps.append(folder.steps, rows.tobytes())
    table = StepTable.of(steps.read(folder.steps))
    process = Process(status="finished", device="cpu", steps=table.statistics("optimizer"))
    given = Evidence(process, ProcessFiles(folder=folder, log=None, steps=table, numbers=None))
    process.checkup, found = engine.checkup(given), engine.judge_process(given)
    assert process.messages == []
    for finding in found:
        encode(finding)
    return found, process
