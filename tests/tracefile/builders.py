"""Small traces with known answers. Times are in microseconds."""

import json
from pathlib import Path

from envprof.reader.foreign import summarise_trace
from envprof.tracefile.read import read_trace

PUBLIC = Path(__file__).resolve().parents[3] / "shared" / "traces"


def event(cat, name, ts, dur, *, pid=100, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def op(name, ts, dur, *, external_id=None, **rest):
    return event("cpu_op", name, ts, dur, **rest, **({"External id": external_id} if external_id else {}))


def region(name, ts, dur, **rest):
    return event("user_annotation", name, ts, dur, **rest)


def launch(correlation, ts, dur=1, *, name="cudaLaunchKernel", cat="cuda_runtime", **rest):
    return event(cat, name, ts, dur, correlation=correlation, **rest)


def kernel(name, ts, dur, correlation=0, *, stream=7, device=0, cat="kernel", **rest):
    ids = {"device": device, "stream": stream, "correlation": correlation}
    return event(cat, name, ts, dur, pid=device, tid=stream, **ids, **rest)


def text(events, **metadata):
    return json.dumps({"schemaVersion": 1, **metadata, "traceEvents": events}, indent=2).encode()


def save(folder, content, name="trace.json", **metadata):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else text(content, **metadata))
    return path


def process(folder, content, **metadata):
    return summarise_trace(save(folder, content, **metadata)).processes[0]


def by_name(items):
    return {item.name: item for item in items}


def ids(messages):
    return [message.id for message in messages]


def rows(path):
    """(name, start_ns, duration_ns) of every timed event, and the messages."""
    trace = read_trace(path)
    names = [trace.names[index] for index in trace.name]
    durations_ns = (trace.end_ns - trace.start_ns).tolist()
    return list(zip(names, trace.start_ns.tolist(), durations_ns, strict=True)), trace.messages


def training_step():
    """Two operators with three kernels on two streams, a copy and a wait."""
    return [
        region("ProfilerStep#3", 0, 200),
        op("aten::linear", 10, 40, external_id=1),
        op("aten::mm", 15, 20, external_id=2, flops=128),
        launch(11, 20, 5),
        kernel("gemm", 30, 50, 11),
        launch(12, 40, 2),
        kernel("bias", 84, 16, 12),
        region("nccl:all_reduce", 60, 10),
        launch(13, 62, 3),
        kernel("ncclKernel_AllReduce(ncclWork*)", 70, 40, 13, stream=20),
        op("aten::copy_", 120, 50, external_id=3),
        launch(14, 125, 5, name="cudaMemcpyAsync"),
        kernel("Memcpy DtoH (Device -> Pageable)", 135, 10, 14, cat="gpu_memcpy", bytes=4096),
        launch(15, 131, 20, name="cudaStreamSynchronize"),
    ]
