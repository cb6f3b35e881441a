"""Why a run of the job did not get to its next report."""

from __future__ import annotations

import re
import signal

_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: ?)?((?:[\w.]+\.)?\w*(?:Error|Exception|Failed)\b(?::.*)?)$", re.M)
_IGNORED = re.compile(r"^Exception ignored .*\nTraceback .*\n(?:  .*\n)*.*\n", re.M)
_OUT_OF_MEMORY = re.compile(r"out of memory|MemoryError|can't allocate memory", re.I)
_MAX_CHARS = 200


class RunFailed(Exception):
    """The text says what the job did, such as "crashed: ..."."""


class RunEnded(RunFailed):
    """The job came to its end."""


class OutOfTime(Exception):
    """The time budget has been spent."""


def of_exit(status: int, output: str) -> RunFailed:
    """`output` is the end of what the job printed."""
    if status == 0:
        return RunEnded("ended early")
    output = _IGNORED.sub("", output)
    # torchrun's own exception only says that a rank failed.
    raised = [line for line in _EXCEPTION.findall(output) if "ChildFailedError" not in line]
    if raised:
        return of_exception(raised[-1])
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL) or "Signal 9 (SIGKILL)" in output:
        return RunFailed("was killed, perhaps for running out of memory")
    if status < 0:
        return RunFailed(f"crashed: {signal.strsignal(-status)}")
    last = output.strip().rpartition("\n")[2][:_MAX_CHARS]
    return RunFailed(f"exited with status {status}" + f": {last}" * bool(last))


def of_exception(line: str) -> RunFailed:
    verb = "ran out of memory" if _OUT_OF_MEMORY.search(line) else "crashed"
    return RunFailed(f"{verb}: {line.strip()[:_MAX_CHARS]}")
