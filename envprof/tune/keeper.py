"""Starts one run of the job, and ends all its processes when stdin closes.

    python keeper.py NAME=VALUE... -- COMMAND...

stdin also closes if `envprof tune` is killed, so no process outlives it. The job's output goes to stderr.
stdout gets one line: the job's exit status, or why it could not start.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import psutil

_PR_SET_CHILD_SUBREAPER = 36
# Once the rest has gone, these remove the job's shared memory and semaphores, and end by themselves.
_CLEANERS = ("multiprocessing.resource_tracker", "torch_shm_manager")
_CLEANING_S, _KILLING_S = 2.0, 30.0


def main(arguments: list[str]) -> None:
    variables, command = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    for name, _, value in (variable.partition("=") for variable in variables):
        os.environ[name] = value
    if sys.platform == "linux":  # orphans and daemons then stay among this process's descendants
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True)
    except OSError as error:
        _say(str(error.strerror))
        return
    threading.Thread(target=lambda: _say(str(job.wait())), daemon=True).start()
    sys.stdin.buffer.read()
    _end_descendants()
    if sys.platform != "linux":  # there, orphans are found only by their group
        with contextlib.suppress(OSError):
            os.killpg(job.pid, signal.SIGKILL)


def _say(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


def _end_descendants() -> None:
    """By SIGKILL, which runs no `finally` block, exit hook or handler of the job's."""
    began_s = time.monotonic()
    while (waited_s := time.monotonic() - began_s) < _KILLING_S:
        found = psutil.Process().children(recursive=True)
        if not found:
            return
        spared = [each for each in found if waited_s < _CLEANING_S and _is_cleaner(each)]
        others = [each for each in found if each not in spared]
        # All stop first, so that none sees another die and reacts.
        for processes, number in (
            (others, signal.SIGSTOP),
            (others, signal.SIGKILL),
            (spared, signal.SIGCONT),
        ):
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
        time.sleep(0.01)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _is_cleaner(process: psutil.Process) -> bool:
    try:
        return any(name in word for word in process.cmdline() for name in _CLEANERS)
    except psutil.Error:
        return False


if __name__ == "__main__":
    main(sys.argv[1:])
