"""Tells from a thread's stack whether it waits for input, and whether it answers a request."""

from __future__ import annotations

import platform
from collections.abc import Sequence

from envprof.capture.runtime import procfs

Place = tuple[str, int | None, str]  # file, line and function

# Each is the end of a file's name and a function. The wait itself may be a call or two further in.
_WAITS = (
    ("/queue.py", "get"),
    ("/multiprocessing/queues.py", "get"),
    ("/asyncio/base_events.py", "_run_once"),
    ("/socketserver.py", "serve_forever"),
    ("/socket.py", "accept"),
    ("/http/server.py", "handle_one_request"),
    ("/zmq/sugar/poll.py", "poll"),
    ("/_pyrepl/unix_console.py", "wait"),
)
_BLOCKING_FILES = ("/threading.py", "/selectors.py", "/socket.py", "/connection.py", "/synchronize.py")
# These wait in native code, so they are the innermost frame.
_NATIVE_WAITS = (
    ("/asyncio/runners.py", "run"),  # with uvloop
    ("/concurrent/futures/thread.py", "_worker"),
    ("/ray/_private/worker.py", "main_loop"),
)
_SERVERS = (
    "/socketserver.py",
    "/anyio/_backends/",
    "/starlette/",
    "/flask/",
    "/django/core/handlers/",
    "/aiohttp/web",
    "/tornado/web.py",
    "/grpc/_server.py",
    "/ray/serve/",
)
_READ_CALL = {"x86_64": b"0", "aarch64": b"63"}.get(platform.machine())


def waits_for_input(stack: Sequence[Place]) -> bool:
    """`stack` begins with the innermost frame."""
    for depth, (file, _, function) in enumerate(stack):
        file = file.replace("\\", "/")
        known = _WAITS if depth else _WAITS + _NATIVE_WAITS
        if any(function == name and file.endswith(ending) for ending, name in known):
            return True
        if not file.endswith(_BLOCKING_FILES):
            return False
    return False


def main_thread_reads_stdin() -> bool:
    return procfs.words(b"/proc/self/syscall")[:2] == [_READ_CALL, b"0x0"]


def answers_request(stack: Sequence[Place]) -> bool:
    return any(server in file.replace("\\", "/") for file, _, _ in stack for server in _SERVERS)
