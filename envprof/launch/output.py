"""The local folder that `output_path` stands for."""

from __future__ import annotations

import importlib.util
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from envprof import urls
from envprof.launch.launchers import digest
from envprof.messages import Message
from envprof.originals import os


@dataclass(frozen=True)
class Output:
    folder: Path
    url: str | None = field(default=None, repr=False)  # where `folder` is uploaded to, with its credentials


def resolve(typed: str) -> tuple[Output, list[Message]]:
    data = platformdirs.user_data_path("envprof", appauthor=False)
    protocol, shown = urls.protocol(typed), urls.public(typed)
    if protocol not in (None, "file"):
        if problem := _driver_problem(str(protocol)):
            text = f"cannot upload to output_path {shown}: {problem}. Results go to {data / 'runs'}."
            return Output(data / "runs"), [Message("output-driver-missing", text)]
        name = digest(shown.rstrip("/"), chars=12)
        try:
            return Output(_writable(str(data / "uploads" / name)), typed), []
        except OSError:  # a container's user often has no home
            return Output(Path(tempfile.gettempdir(), f"envprof-{digest(name, str(data))}"), typed), []
    try:
        return Output(_writable(typed.removeprefix("file://"))), []
    except OSError as error:
        text = f"cannot write to output_path {typed} ({error.strerror}); results go to {data / 'runs'}."
        return Output(data / "runs"), [Message("output-unwritable", text)]


def _writable(typed: str) -> Path:
    output = Path(os.path.abspath(os.path.expanduser(typed)))
    # Nothing is created yet: this process may turn out to have nothing to record.
    nearest = next(folder for folder in (output, *output.parents) if os.path.lexists(folder))
    tempfile.TemporaryFile(dir=nearest).close()
    return output


def _driver_problem(protocols: str) -> str | None:
    """Checks without importing the driver, which only the uploading process needs."""
    from fsspec.registry import known_implementations

    for protocol in protocols.split("::"):
        if protocol == "memory":
            return "memory:// would be gone with the process"
        if (known := known_implementations.get(protocol)) is None:
            return f"fsspec knows no protocol {protocol}"
        package = known["class"].replace(":", ".").partition(".")[0]
        if importlib.util.find_spec(package) is None:
            return f"it needs the package {package}, which is not installed"
    return None
