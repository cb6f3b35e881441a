"""The interpreter's own clocks, threads and system calls, whatever the job has put in their place.

gevent, eventlet, freezegun and `unittest.mock` replace attributes of the standard modules. Code that runs
inside the job therefore imports `os`, `time` and `open` from here. This runs at interpreter start, so it
imports only modules that the interpreter has loaded anyway.
"""

from __future__ import annotations

import _io
import os as _os
import sys

__all__ = [
    "main_thread_id",
    "open",
    "os",
    "perf_counter_ns",
    "process_time_ns",
    "thread_time_ns",
    "threads",
    "time",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _thread as threads
    import os
    import time
    from builtins import open  # noqa: UP029
else:

    def _another_instance(name):
        """Of a built-in module. No patch has reached it, even one that came before envprof."""
        spec = __import__(name).__spec__
        module = spec.loader.create_module(spec)
        spec.loader.exec_module(module)
        return module

    def _copy(module):
        copy = type(sys)(module.__name__)
        vars(copy).update(vars(module))
        return copy

    time, threads, open = _another_instance("time"), _another_instance("_thread"), _io.open
    os = _copy(_os)
    os.path = _copy(_os.path)
    _calls = vars(_another_instance(_os.name)).items()
    vars(os).update((name, call) for name, call in _calls if type(call) is type(len) and name in vars(os))

perf_counter_ns, process_time_ns, thread_time_ns = (
    time.perf_counter_ns,
    time.process_time_ns,
    time.thread_time_ns,
)


def _first_main_thread_id() -> int:
    """gevent and eventlet give `threading` a greenlet's id, which names no thread."""
    threading = sys.modules.get("threading")
    listed = threading.main_thread().ident if threading else None
    return listed if listed in sys._current_frames() else threads.get_ident()


def main_thread_id() -> int:
    return _main_thread_id


def _become_main_thread() -> None:
    global _main_thread_id
    _main_thread_id = threads.get_ident()


_main_thread_id = _first_main_thread_id()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_become_main_thread)
