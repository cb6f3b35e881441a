"""Two CUDA devices made of a clock and a log, which refuse what the real ones would or what would harm a job.

A job imports this, then uses `envprof.profile(device="cuda")`. It works on device 1; 0 stays current.
"""

import os
import sys
import threading
import types

import torch

from envprof.capture.compat import kineto, machine

JOBS_DEVICE = 1
log = []


class State:
    initialised = capturing = broken = False
    queued_ms = 0.0  # the device's time when all that was launched is done
    lag_ms = 0.0  # how far the device is behind that
    allocated_bytes = 0
    events_made = 0


def initialise():
    State.initialised = True
    State.allocated_bytes = 1000


def launch(ms):
    State.queued_ms += ms


def _refuse_unless(condition, problem):
    if not condition:  # not an exception, which envprof would contain
        print(f"stand-in: {problem}", file=sys.stderr, flush=True)
        os._exit(9)


def _driver_call(name, device=JOBS_DEVICE):
    _refuse_unless(State.initialised, f"{name} initialised the device")
    _refuse_unless(device == JOBS_DEVICE, f"{name} made a context on device {device}")
    _refuse_unless(not State.capturing, f"{name} during graph capture")
    _refuse_unless(threading.get_ident() == threading.main_thread().ident, f"{name} on another thread")
    if State.broken:
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nmore")


class Event:
    def __init__(self, enable_timing=False):
        _refuse_unless(enable_timing, "an event without timing")
        State.events_made += 1

    def record(self, stream=0):
        _driver_call("record", stream)
        self._ms = State.queued_ms

    def query(self):
        _driver_call("query")
        return self._ms <= State.queued_ms - State.lag_ms

    def elapsed_time(self, end):
        _refuse_unless(self.query() and end.query(), "elapsed_time of an event that is not done")
        return end._ms - self._ms


def _synchronize(device=0):
    _driver_call("synchronize", device)
    log.append("synchronize")


def _memory_stats(device=0):
    held = State.allocated_bytes if device == JOBS_DEVICE else 0
    return {
        "allocated_bytes": {"all": {"current": held, "peak": 2 * held}},
        "reserved_bytes": {"all": {"current": 3 * held, "peak": 4 * held}},
    }


def _initialising(name, result):
    def call(*_):
        _refuse_unless(State.initialised, f"{name} initialised the device")
        return result()

    return call


class Session(kineto.Session):
    """Kineto for real, less the device."""

    def __init__(self, use_device=None, **settings):
        self._device = use_device
        super().__init__(**settings)

    def start(self, **settings):
        _refuse_unless(self._device, "Kineto without the device")
        _driver_call("a CUDA profile")
        log.append(f"start {self._device}")
        super().start(**settings)

    def stop(self):
        _refuse_unless(not State.capturing, "a profile stopped during graph capture")
        log.append(f"stop teardown={os.environ.get('TEARDOWN_CUPTI')}")
        return super().stop()


def _range_start(name):
    log.append(f"+{name}")
    return name


kineto.Session = Session
machine._has_cuda = lambda: True
torch.version.cuda = "12.8"
_REPLACED = {
    "is_initialized": lambda: State.initialised,
    "is_current_stream_capturing": _initialising("is_capturing", lambda: State.capturing),
    "device_count": lambda: 2,
    "current_device": _initialising("current_device", lambda: 0),
    "current_stream": lambda device=0: device,
    "get_device_properties": _initialising(
        "properties", lambda: types.SimpleNamespace(total_memory=2**30, name="Stand-in")
    ),
    "Event": Event,
    "synchronize": _synchronize,
    "memory_stats_as_nested_dict": _memory_stats,
    "memory_summary": lambda device=0: f"summary of device {device}",
    "memory._snapshot": lambda: {"segments": [{"total_size": State.allocated_bytes}]},
    "profiler.start": _initialising("cudaProfilerStart", lambda: log.append("cudaProfilerStart")),
    "profiler.stop": _initialising("cudaProfilerStop", lambda: log.append("cudaProfilerStop")),
    "nvtx.range_start": _range_start,
    "nvtx.range_end": lambda handle: log.append(f"-{handle}"),
}
for _path, _replacement in _REPLACED.items():
    _module, _, _name = f"torch.cuda.{_path}".rpartition(".")
    _refuse_unless(hasattr(sys.modules[_module], _name), f"torch has no {_module}.{_name}")
    setattr(sys.modules[_module], _name, _replacement)
