"""One session of torch's Kineto profiler, driven below the Python profiler classes.

Those import dynamo, and are the job's to use.
"""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import torch

from envprof.capture.compat import names
from envprof.originals import open, os, time

_autograd: Any = names.find("_C._autograd")

# The profiler takes its events' memory in blocks and numbers the blocks with this static variable.
_BLOCK_EVENTS = 512
_BLOCK_COUNTER = (
    "_ZZN5torch8profiler4impl19ThreadLocalSubqueue14TorchOpStorage10EventBlock"
    "INS1_21KinetoObserverContext5EventELm512EEC{constructor}EvE8counter_"
)
_THREAD_START_S = 0.1

job_has_kineto = False  # from the moment that the job prepares a profiler until it has stopped it
prepared: Session | None = None  # our session that is prepared but has not started
_announced = _was_prepared = False


@functools.cache
def _library() -> Any:
    for name in ("libtorch_cpu.so", "libtorch_cpu.dylib"):
        with contextlib.suppress(OSError, AttributeError):
            return ctypes.CDLL(os.path.join(names.TORCH_FOLDER, "lib", name), os.RTLD_NOLOAD)
    return None


@functools.cache
def _block_counter() -> ctypes.c_uint64 | None:
    for constructor in "412" if _library() else "":
        with contextlib.suppress(ValueError):
            return ctypes.c_uint64.in_dll(_library(), _BLOCK_COUNTER.format(constructor=constructor))
    return None


def _native_threads() -> set[str]:
    with contextlib.suppress(OSError):
        return set(os.listdir("/proc/self/task"))
    return set()


def _await_sleep(native_id: str) -> None:
    deadline_s = time.monotonic() + _THREAD_START_S
    with contextlib.suppress(OSError):
        while time.monotonic() < deadline_s:
            with open(f"/proc/self/task/{native_id}/stat", "rb") as stat:
                if stat.read().rpartition(b")")[2].split()[:1] == [b"S"]:
                    return
            time.sleep(0.0005)


def _end_config_thread(started: set[str]) -> None:
    """Kineto starts a thread that polls for on-demand requests. A forked child would wait for it at exit."""
    instance = getattr(_library(), "_ZN9libkineto12ConfigLoader8instanceEv", None)
    stop_thread = getattr(_library(), "_ZN9libkineto12ConfigLoader10stopThreadEv", None)
    if instance and stop_thread and "KINETO_USE_DAEMON" not in os.environ:
        for native_id in started:  # if it is not yet asleep, it misses the call to stop and sleeps for 5 s
            _await_sleep(native_id)
        instance.restype = ctypes.c_void_p
        stop_thread(ctypes.c_void_p(instance()))


def events_so_far() -> int | None:
    """All profilers' events in this process, rounded up to blocks. Any thread may ask. None if unknown."""
    counter = _block_counter()
    return None if counter is None else counter.value * _BLOCK_EVENTS


def job_profiler_active(*, ours_is_open: bool) -> bool:
    if job_has_kineto or (torch.autograd.profiler._is_profiler_enabled and not _announced):
        return True
    return not ours_is_open and bool(_autograd._profiler_enabled())


def announce_to_compiled_code() -> None:
    """Inductor gives Triton kernels their operator ranges only while this flag is set."""
    global _announced
    _announced = torch.autograd.profiler._is_profiler_enabled = True


def withdraw_announcement() -> None:
    global _announced
    if _announced:
        _announced = torch.autograd.profiler._is_profiler_enabled = False


def supports(device: str) -> bool:
    """Asking starts the driver."""
    return device.upper() in {activity.name for activity in _autograd._supported_activities()}


def cancel_prepared() -> None:
    if (session := prepared) and not _autograd._profiler_enabled():
        forget_prepared()
        session.cancel()


def forget_prepared() -> None:
    global prepared
    prepared = None


def stop_in_forked_child() -> None:
    """Drops the session that this thread inherited, with no call into Kineto and so none into the driver.

    Both of torch's profilers keep their state in one place, and this call clears it without reading it.
    """
    _autograd._disable_profiler_legacy(_autograd._ProfilerDisableOptions(True, False))


def range_left_open(result: Any, events: list[Any], thread: int) -> bool:
    """Whether a range on `thread` had not ended when the session stopped.

    Its times do not show that, because it is given its parent's end. It has no end thread, but neither have
    allocations and the driver's calls, and only the tree of events tells those apart.
    """
    starts_ns = sorted(
        event.start_ns()
        for event in events
        if not event.end_thread_id()
        and event.start_thread_id() == thread
        and not (event.is_async() or event.nbytes() or event.linked_correlation_id())
    )
    nodes = result.experimental_event_tree()
    while nodes:
        node = nodes.pop()
        if node.tag.name != "TorchOp" or node.start_tid != thread:
            continue
        start_ns, end_ns = node.start_time_ns, node.end_time_ns
        if end_ns < start_ns:  # COMPAT: torch 2.6 leaves an open range with no parent out of `events`
            return True
        first = bisect.bisect_left(starts_ns, start_ns)
        if first < len(starts_ns) and starts_ns[first] <= end_ns:
            if starts_ns[first] == start_ns:
                return True
            nodes += node.children
    return False


@contextlib.contextmanager
def _quiet_kineto() -> Iterator[None]:
    """Kineto reads its log level once, when it is first prepared."""
    ours = "KINETO_LOG_LEVEL" not in os.environ
    if ours:
        os.putenv("KINETO_LOG_LEVEL", "6")
    try:
        yield
    finally:
        if ours:
            os.unsetenv("KINETO_LOG_LEVEL")


class Session:
    """Only the thread that started a session may stop it, and only once."""

    def __init__(self, *, with_operators: bool, **settings: Any) -> None:
        """`settings` are arguments of `torch.autograd.profiler.profile`.

        Without operators, it still records steps, `record_function` ranges and device work.
        """
        self._scopes = () if with_operators else ({torch._C._profiler.RecordScope.USER_SCOPE},)
        profile: Any = torch.autograd.profiler.profile
        described = profile(use_kineto=True, **settings)
        self._arguments = (described.config(), described.kineto_activities)
        described.record_shapes = True  # preparing does not depend on it
        self._arguments_with_shapes = (described.config(), described.kineto_activities)

    def prepare(self) -> None:
        global prepared, _was_prepared
        cancel_prepared()
        before = None if _was_prepared else _native_threads()
        with _quiet_kineto():
            _autograd._prepare_profiler(*self._arguments)
        prepared, _was_prepared = self, True
        if before is not None:
            _end_config_thread(_native_threads() - before)

    def start(self, *, with_shapes: bool = False) -> None:
        if prepared is not self:
            self.prepare()
        forget_prepared()
        arguments = self._arguments_with_shapes if with_shapes else self._arguments
        _autograd._enable_profiler(*arguments, *self._scopes)

    def stop(self) -> Any:
        """Returns torch's result object, with `events()` and `save(path)`."""
        return _autograd._disable_profiler()

    def cancel(self) -> None:
        """Kineto can undo a preparation only by running the session."""
        _autograd._enable_profiler(*self._arguments)
        self.stop()

    def abandon(self) -> None:
        """Stops the session from another thread, which is about to prepare a profiler of the job's."""
        try:
            _autograd._prepare_profiler(*self._arguments)
        except RuntimeError:  # COMPAT: Kineto in torch 2.6 cancels a trace by stopping this thread's session
            self.cancel()

    def stop_orphaned(self) -> None:
        """Stops after another profiler has taken Kineto over. A plain stop would be a segfault."""
        _autograd._prepare_profiler(*self._arguments)
        _autograd._disable_profiler()


def flops(event: Any, name: str) -> int:
    """torch's count, or 0. It skips the convolutions that torch cannot count and would warn about."""
    if name == "aten::conv2d" and (len(event.shapes()[0]) != 4 or event.dtypes()[4] != "ScalarList"):
        return 0
    count: int = event.flops()
    return count
