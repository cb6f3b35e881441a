"""`envprof doctor`: why nothing would be recorded here, or whether recording works."""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

import envprof
from envprof.cli import activation
from envprof.export import clients
from envprof.messages import Message, free_threaded, printable
from envprof.options import Options, resolve, strict
from envprof.selftest import checks
from envprof.selftest.checks import Check

_MIN_TORCH = (2, 6)
_KERNEL = re.compile(r"ipykernel(_launcher)?|colab_kernel_launcher|spyder_kernels\.console")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it with the job's interpreter, variables and folder: python -m envprof doctor"
    parser.add_argument(
        "--self-test",
        action="store_true",
        help="run a small job on this machine's device, and check what envprof records and what it costs",
    )


def run(args: argparse.Namespace) -> int:
    print(printable(f"envprof {envprof.__version__}, Python {platform.python_version()}, {sys.executable}"))
    problems = 0
    for check in _self_test() if args.self_test else _checks():
        problems += check.verdict == "problem"
        print(printable(f"{check.verdict:<8} {check.subject:<9} {check.text}"), flush=True)
    if args.self_test:
        print(f"{problems} failed; please report this output." if problems else "The self-test passed.")
    else:
        print(f"{problems} to fix." if problems else "A job started here would be recorded.")
    return 1 if problems else 0


def _problem(subject: str, message: Message) -> Check:
    return Check("problem", subject, message.with_id())


def _checks() -> Iterator[Check]:
    yield from _activation()
    yield from _kernel()
    if refusal := free_threaded():
        yield _problem("python", refusal)
    torch_check = _torch()
    yield torch_check
    usable = torch_check.verdict == "ok"
    if usable:
        yield from _private_names()
    text = os.environ.get("PROF_OPTIONS")
    resolved = resolve(text or "", _detect_device if usable else None)
    yield from (_problem("options", message) for message in resolved.messages)
    if resolved.messages and strict(os.environ):
        yield Check("note", "options", "PROF_STRICT is set, so a job would stop at start with status 2")
    if resolved.options.start:
        yield from _options(resolved.options)
    elif not resolved.messages:
        state = "is not set" if text is None else "switches profiling off" if text else "is empty"
        yield Check("problem", "options", f"PROF_OPTIONS {state}; use: export PROF_OPTIONS=1")
    yield _output(resolved.options.output_path)


def _self_test() -> Iterator[Check]:
    yield Check("ok", "system", platform.platform())
    yield (torch_check := _torch())
    if torch_check.verdict == "ok":
        yield from _private_names()
        environ = dict(os.environ)
        activation.ensure(sys.executable, environ)
        yield from checks.run(_detect_device("auto"), environ)


def _activation() -> Iterator[Check]:
    if activation.starts_by_itself(sys.executable):
        yield Check("ok", "start-up", "this interpreter starts envprof when PROF_OPTIONS is set")
    else:
        remedy = "install envprof with this interpreter's pip, or add `import envprof` to the script"
        if folder := activation.sitecustomize_folder():
            remedy += f", or put {shlex.quote(str(folder))} first on PYTHONPATH"
        yield Check("problem", "start-up", f"this interpreter does not read envprof.pth; {remedy}")
    python = shutil.which("python") or shutil.which("python3")
    if (
        python
        and Path(python).parent != Path(sys.executable).parent
        and not activation.starts_by_itself(python)
    ):
        yield Check("note", "start-up", f"{python}, first on PATH, would not start envprof")


def _kernel() -> Iterator[Check]:
    """In a notebook's cell, PROF_OPTIONS may have been set after the kernel started, which is too late."""
    for process in psutil.Process().parents():
        with contextlib.suppress(psutil.Error):
            if any(_KERNEL.fullmatch(word) for word in process.cmdline()):
                if process.environ().get("PROF_OPTIONS"):
                    state = "this kernel started with PROF_OPTIONS, and reports only when it shuts down"
                else:
                    state = "setting PROF_OPTIONS in a running kernel does not profile its cells"
                remedy = "run %load_ext envprof, and begin a cell with %%envprof"
                yield Check("note", "notebook", f"{state}; {remedy}")
                return


def _torch() -> Check:
    try:
        import torch

        version = str(torch.__version__)
    except Exception as error:
        # A broken build fails in many ways: ImportError, OSError from a library, RuntimeError.
        return Check("problem", "torch", f"cannot be imported ({error}); install torch for this interpreter")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _MIN_TORCH:
        least = ".".join(map(str, _MIN_TORCH))
        return Check("problem", "torch", f"{version} is too old; envprof needs {least} or later")
    return Check("ok", "torch", version)


def _private_names() -> Iterator[Check]:
    from envprof.capture import compat

    return (_problem("torch", message) for message in compat.missing())


def _detect_device(requested: str) -> str:
    from envprof.capture.compat import machine

    return machine.detect_device(requested)


def _options(options: Options) -> Iterator[Check]:
    if options.profiler == "passthrough":
        yield Check("problem", "options", "the passthrough profiler records and writes nothing; remove it")
    else:
        yield Check("ok", "options", f"profiling is on: profiler {options.profiler}, device {options.device}")
    for tracker in options.export or ():
        if missing := clients.missing(tracker):
            yield _problem("export", missing)


def _output(output_path: str) -> Check:
    if "://" in output_path:
        return Check("note", "output", "output_path is a URL, which is not tried here")
    try:
        folder = Path(os.path.abspath(os.path.expanduser(output_path)))
        # Writing is the only test that holds for root, read-only mounts and ACLs. It leaves nothing behind.
        existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        effect = "so runs would go to your data folder; set output_path"
        return Check("problem", "output", f"{output_path} cannot be written ({error.strerror}), {effect}")
    return Check("ok", "output", f"{folder} can be written")
