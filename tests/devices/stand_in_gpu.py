"""A CUDA device that runs behind the host in real time, with a bounded launch queue and blocking reads.

torch loads it as a device plugin, from the folder that `install` makes, so a job needs only PROF_OPTIONS.
Kineto runs for real, and gets this device's launches and kernels as CUPTI would give them.
A job calls `launch` and `Result`. With STAND_IN_TENSORS set, `device="cuda"` and `torch.mm` work too.
"""

import collections
import itertools
import json
import os
import shutil
import sys
import threading
import time
import types
from pathlib import Path

QUEUE_LAUNCHES = 12
TEARDOWN_DELAY_S = 0.05
log = []  # what happened to the driver, Kineto and CUPTI
state = types.SimpleNamespace(
    pid=None,  # of the process that started the driver
    initialised=False,
    busy_until=0.0,
    graph=None,
    kineto=None,  # "cuda" or "cpu", as its first session decided
    prepared=False,
    tracing=False,
    cupti_works=True,
    pluggable_allocator=False,
)
_queue = collections.deque(maxlen=QUEUE_LAUNCHES)  # when the latest launches end
_calls = {}  # by id, the traced runtime calls
_ids = itertools.count(1)
_teardowns = []  # threads
now = time.monotonic


def install(folder):
    """Returns the variables for a job. The folder's name makes envprof take the stand-in for a library."""
    packages = Path(folder, "site-packages")
    (packages / "stand_in_gpu-0.dist-info").mkdir(parents=True, exist_ok=True)
    (packages / "stand_in_gpu-0.dist-info/METADATA").write_text("Name: stand-in-gpu\nVersion: 0\n")
    (packages / "stand_in_gpu-0.dist-info/entry_points.txt").write_text(
        "[torch.backends]\nstand_in = stand_in_gpu:load\n"
    )
    shutil.copy(__file__, packages)
    return {"PYTHONPATH": str(packages)}


# What a job uses.


def initialise():
    _start_driver()
    if state.pid != os.getpid():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
    state.initialised = True


def launch(ms, kernel="gemm", operator="aten::mm", call="cudaLaunchKernel", beside=False):
    """Queues a kernel, or a copy if its name says so. It returns at once unless the queue is full.

    With `beside` it runs on another stream, at the same time as the next launch.
    """
    _need_device("a launch")
    if state.graph:
        state.graph.work_ms += ms
        return
    with _range(operator), _runtime_call(call) as traced:
        if len(_queue) == QUEUE_LAUNCHES:
            _sleep_until(_queue[0])
        start = max(now(), state.busy_until)
        state.busy_until = start + (0 if beside else ms / 1000)
        _queue.append(state.busy_until)
        traced.update(kernel=kernel, start=start, ms=ms, stream=7 + beside)


def synchronize(device=None):
    _need_device("synchronize")
    with _runtime_call("cudaDeviceSynchronize"):
        _sleep_until(state.busy_until)


class Result:
    """A number on the device. Reading it waits for all that is queued."""

    def item(self):
        with _range("aten::item"), _runtime_call("cudaStreamSynchronize"):
            _sleep_until(state.busy_until)
        return 1.0

    __float__ = item


def await_teardown(*_):
    for thread in _teardowns:
        thread.join()


def log_value(value):
    """A logging library, which is handed a tensor."""
    return str(float(value))


# The driver.


def _start_driver():
    if state.pid is None:
        state.pid = os.getpid()
        log.append("driver")


def _need_device(what):
    if state.pid != os.getpid() or not state.initialised:  # not an exception, which envprof would contain
        print(
            f"stand-in: {what} in a process that has not initialised the device", file=sys.stderr, flush=True
        )
        os._exit(9)


def _sleep_until(moment):
    if (left := moment - now()) > 0:
        time.sleep(left)


class Event:
    def __init__(self, enable_timing=False):
        self.done = 0.0

    def record(self, stream=None):
        _need_device("an event")
        self.done = max(now(), state.busy_until)

    def query(self):
        return self.done <= now()

    def elapsed_time(self, end):
        assert self.query()
        assert end.query()
        return (end.done - self.done) * 1000


class Graph:
    def capture_begin(self):
        self.work_ms, state.graph = 0, self

    def capture_end(self):
        state.graph = None

    def replay(self):
        launch(self.work_ms, operator="graph", call="cudaGraphLaunch")


def _memory_stats(device=None):
    if state.pluggable_allocator:
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")
    return {kind: {"all": {"current": 1000, "peak": 1000}} for kind in ("allocated_bytes", "reserved_bytes")}


def _is_available():
    _start_driver()
    return True


# Kineto and CUPTI.


def _range(name):
    return sys.modules["torch"]._C._profiler._RecordFunctionFast(name)


class _runtime_call:
    """A range that `_Results.save` turns into a runtime call, and into its kernel if it has one."""

    def __init__(self, name):
        self._call = {"name": name}
        self._range = _range(f"{name} stand-in call {(number := next(_ids))}") if state.tracing else None
        if self._range:
            _calls[number] = self._call

    def __enter__(self):
        if self._range:
            self._range.__enter__()
        self._call["called"] = now()
        return self._call

    def __exit__(self, *_):
        if self._range:
            self._range.__exit__(None, None, None)


class _Results:
    def __init__(self, real):
        self._real, self._calls = real, _calls.copy()
        self.experimental_event_tree, self.trace_start_ns = real.experimental_event_tree, real.trace_start_ns
        _calls.clear()

    def events(self):
        return self._real.events() + [_DeviceEvent() for call in self._calls.values() if "kernel" in call]

    def save(self, path):
        self._real.save(path)
        trace = json.loads(Path(path).read_text())
        for event in list(trace["traceEvents"]):
            if " stand-in call " in str(event.get("name")):
                call = self._calls[number := int(event["name"].split()[-1])]
                event.update(cat="cuda_runtime", name=call["name"], args={"correlation": number})
                if "kernel" in call:
                    trace["traceEvents"].append(_on_device(event, call))
        Path(path).write_text(json.dumps(trace))


def _on_device(launched, call):
    return {
        "ph": "X",
        "cat": "gpu_memcpy" if call["kernel"].startswith("Memcpy") else "kernel",
        "name": call["kernel"],
        "pid": 0,
        "tid": call["stream"],
        "ts": launched["ts"] + (call["start"] - call["called"]) * 1e6,
        "dur": call["ms"] * 1000,
        "args": {**launched["args"], "device": 0, "stream": call["stream"]},
    }


class _DeviceEvent:
    def name(self):
        return "kernel"

    def device_type(self):
        return sys.modules["torch"].autograd.DeviceType.CUDA

    def __getattr__(self, name):
        return lambda: 0


def _tear_down():
    """As Kineto's thread, which reads the variable again."""
    time.sleep(TEARDOWN_DELAY_S)
    log.append("teardown" if os.environ.get("TEARDOWN_CUPTI") == "1" else "teardown without its variable")


def _replace_kineto(torch):
    autograd, activity = torch._C._autograd, torch.profiler.ProfilerActivity
    prepare, enable, disable = (
        autograd._prepare_profiler,
        autograd._enable_profiler,
        autograd._disable_profiler,
    )

    def _prepare_profiler(config, activities, *args, **kwargs):
        _start_driver()
        if activity.CUDA in activities:
            _need_device("Kineto")
        if state.kineto is None:
            state.kineto = "cuda" if activity.CUDA in activities else "cpu"
            log.append(f"kineto {state.kineto}")
        assert not state.prepared, "a session was prepared and left"
        state.prepared = True
        log.append("prepare")
        prepare(config, activities, *args, **kwargs)

    def _enable_profiler(config, activities, *args):
        state.tracing = state.kineto == "cuda" and activity.CUDA in activities and state.cupti_works
        log.append("start")
        enable(config, activities, *args)

    def _disable_profiler():
        if state.kineto == "cuda":
            _need_device("flushing CUPTI")
        log.append("stop")
        if state.tracing and os.environ.get("TEARDOWN_CUPTI") == "1":
            _teardowns.append(threading.Thread(target=_tear_down))
            _teardowns[-1].start()
        state.tracing = state.prepared = False
        return _Results(disable())

    def _supported_activities():
        _start_driver()
        return {activity.CPU, activity.CUDA}

    for function in (_prepare_profiler, _enable_profiler, _disable_profiler, _supported_activities):
        for module in (autograd, torch.autograd, torch.autograd.profiler):
            setattr(module, function.__name__, function)


def _replace_tensors(torch):
    class OnDevice(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            kwargs = dict(kwargs or {})
            if str(kwargs.get("device")).startswith("cuda"):
                initialise()
                kwargs["device"] = "cpu"
            if function is torch.mm:
                launch(8 * (len(args[0]) / 256) ** 3)
                return args[0]
            return function(*args, **kwargs)

    OnDevice().__enter__()


def load():
    import torch

    from envprof.capture.compat import machine

    machine._has_cuda = lambda: True
    torch.version.cuda = "12.8"
    replaced = {
        "is_available": _is_available,
        "is_initialized": lambda: state.initialised and state.pid == os.getpid(),
        "is_current_stream_capturing": lambda: state.graph is not None,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "current_stream": lambda device=None: 0,
        "get_device_properties": lambda device: types.SimpleNamespace(total_memory=2**34, name="Stand-in"),
        "memory_stats_as_nested_dict": _memory_stats,
        "synchronize": synchronize,
        "get_rng_state": lambda: None,
        "set_rng_state": lambda state: None,
        "Event": Event,
        "CUDAGraph": Graph,
    }
    for name, replacement in replaced.items():
        assert hasattr(torch.cuda, name), name
        setattr(torch.cuda, name, replacement)
    if hasattr(torch._C, "_cuda_hasPrimaryContext"):
        torch._C._cuda_hasPrimaryContext = lambda device: state.initialised
    _replace_kineto(torch)
    if os.environ.get("STAND_IN_TENSORS"):
        _replace_tensors(torch)
