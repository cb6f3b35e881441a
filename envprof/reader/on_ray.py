"""Analyses trace files on an existing Ray cluster. They are sent, as its nodes may not share this disk."""

from __future__ import annotations

import contextlib
import logging
import socket
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from envprof.messages import InputError, Message, storable
from envprof.reader import foreign
from envprof.summary.run import Summary
from envprof.tracefile.source import Progress
from envprof.version import __version__

_CONNECT_S = 10
_MAX_SENT_BYTES = 1 << 30  # at a time
_TASKS_PER_CORE = 2


def outcomes(address: str, files: Sequence[Path], progress: Progress | None) -> list[foreign.Outcome]:
    found: dict[Path, foreign.Outcome] = {}
    sent: dict[Any, tuple[Path, int]] = {}
    sizes = {file: file.stat().st_size if file.is_file() else 0 for file in files}
    done_bytes, total_bytes = 0, sum(sizes.values())
    with _connected(address) as ray:
        task = ray.remote(_analyse)
        most_tasks = max(int(ray.cluster_resources().get("CPU", 0)), 4) * _TASKS_PER_CORE

        def receive() -> None:
            nonlocal done_bytes
            (ready,), _ = ray.wait(list(sent))
            file, size_bytes = sent.pop(ready)
            result = ray.get(ready)
            found[file] = InputError(result) if isinstance(result, str) else result
            done_bytes += size_bytes
            if progress:
                progress(done_bytes, max(total_bytes, done_bytes))

        for file in files:
            while sent and (
                len(sent) >= most_tasks
                or sum(size for _, size in sent.values()) + sizes[file] > _MAX_SENT_BYTES
            ):
                receive()
            try:
                data = file.read_bytes()
            except OSError as error:
                found[file] = InputError(f"cannot read {file}: {error.strerror or error}")
            else:
                sent[task.remote(str(file), data, __version__)] = (file, len(data))
        while sent:
            receive()
    return [found[file] for file in files]


def _analyse(path: str, data: bytes, version: str) -> Summary | str:
    """Runs on the cluster. Gives the summary, or why the file is no trace."""
    if version != __version__:
        raise RuntimeError(f"a node has envprof {__version__}, and this is {version}")
    with tempfile.TemporaryDirectory(prefix="envprof-") as folder:
        copy = Path(folder, Path(path).name)
        copy.write_bytes(data)
        found = foreign.outcome(copy)
    if isinstance(found, InputError):
        return str(found).replace(str(copy), path)
    copied, shown = storable(str(copy)), storable(path)
    (process,) = found.processes
    process.path = shown
    process.messages = [Message(each.id, each.text.replace(copied, shown)) for each in process.messages]
    return found


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    _check(address)
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray: pip install ray") from None
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:  # Ray raises many kinds
        raise InputError(f"cannot use the Ray cluster at {address}: {_last_line(error)}") from None
    try:
        yield ray
    except ray.exceptions.RayError as error:
        raise InputError(
            f"the Ray cluster at {address} failed: {_last_line(error)} "
            f"(its nodes need envprof {__version__} installed)"
        ) from None
    finally:
        ray.shutdown()


def _check(address: str) -> None:
    """Ray would start a cluster of its own for some addresses, and try a dead one for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or parts.scheme not in ("", "ray"):
        raise InputError(f"--ray is {address!r}; expected HOST:PORT, ray://HOST:PORT or auto")
    try:
        socket.create_connection((host, port), _CONNECT_S).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {_last_line(error)}") from None


def _last_line(error: Exception) -> str:
    lines = (getattr(error, "strerror", None) or str(error)).strip().splitlines()
    return lines[-1].strip()[:300] if lines else type(error).__name__
