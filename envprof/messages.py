"""What envprof tells the user when something is missing, cut or changed."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import dataclass

from envprof.originals import os


@dataclass(frozen=True)
class Message:
    """One line: what happened, its effect and the remedy. `id` is stable and has an entry in the docs."""

    id: str
    text: str

    def with_id(self) -> str:
        return f"{self.text} [{self.id}]"

    def line(self) -> str:
        return f"envprof: {printable(self.with_id())}\n"


class InputError(ValueError):
    """Input that envprof cannot use. The text is one line that names the cause; commands exit with 2."""


def printable(text: str) -> str:
    """`text` on one line, with control characters escaped so that they cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def cause(error: BaseException, most_chars: int = 100) -> str:
    return f"{type(error).__name__}: {str(error)[:most_chars]}"


def internal_error(error: BaseException) -> Message:
    """The one line for a failure inside envprof."""
    if isinstance(error, OSError) and error.strerror:
        where = f" {error.filename}" if error.filename else " results"
        return Message(
            "write-failed",
            f"cannot write{where}: {error.strerror}. Profiling is off for the rest of the job; "
            "files already written are whole.",
        )
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    place = f" at {os.path.basename(frame.tb_frame.f_code.co_filename)}:{frame.tb_lineno}" if frame else ""
    return Message(
        "internal-error",
        f"internal error{place} ({cause(error, 200)}). Profiling is off for the rest of the job.",
    )


def free_threaded() -> Message | None:
    """The hooks and envprof's threads share state that only the GIL protects."""
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        return None
    text = "profiling is off: this Python runs without the GIL, which envprof needs. Set PYTHON_GIL=1."
    return Message("free-threaded", text)


def storable(text: str) -> str:
    """Escapes lone surrogates, as in a name that is not UTF-8, because JSON cannot hold them."""
    return text.encode(errors="backslashreplace").decode()


def warn(message: Message) -> None:
    write_stderr(message.line())


def write_stderr(text: str) -> None:
    """Writes to the stderr that the process was given, never to an object that the job put in its place."""
    stream = sys.__stderr__
    with contextlib.suppress(OSError, ValueError):
        # Once the job has closed descriptor 2, the next file that it opens gets that number. Unlike a
        # deliberate redirection, such a file is not inheritable.
        if stream is not None and os.get_inheritable(stream.fileno()):
            os.write(stream.fileno(), text.encode(stream.encoding or "utf-8", "backslashreplace"))
