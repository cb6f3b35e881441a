"""Sampled Python stacks, summed over the life of a process."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

SNAPSHOT = "samples"

# startup: up to the end of step 0. slow: a step far longer than those around it. special: a step with
# flags other than evaluation, such as a recorded one.
# open: the step that had not ended when the snapshot was taken.
StepKind = Literal["startup", "ordinary", "slow", "special", "evaluation", "open"]


# Code that torch.compile generates is not the user's, wherever it lies.
_GENERATED = ("<eval_with_key>", "torchinductor_")
# torch's tracer usually cuts sys.path's folders off a file's name.
_INSTALLED = re.compile(r".*/(?:site-packages|dist-packages|lib/python3\.[0-9]+)/", re.DOTALL)
_CERTAIN_LIBRARIES = frozenset({"torch", "triton", "typing_extensions", *sys.stdlib_module_names})
# The parts of torch that store, load or log rather than compute.
_NOT_COMPUTING = (
    "serialization.py",
    "storage.py",
    "hub.py",
    "utils/data/",
    "utils/tensorboard/",
    "multiprocessing/",
    "distributed/checkpoint/",
)


def is_generated(file: str) -> bool:
    return any(part in file for part in _GENERATED)


def is_users(file: str, library_folders: Sequence[str] | None, user_paths: Sequence[str] = ()) -> bool:
    """The one test for the user's own code, in the job and in its analysis.

    A foreign trace does not say what was installed. Without folders, only torch's packages and the standard
    library are libraries.
    """
    if file.startswith("<frozen ") or is_generated(file):
        return False
    if library_folders is None:
        package = _INSTALLED.sub("", file.replace("\\", "/")).partition("/")[0].removesuffix(".py")
        return package not in _CERTAIN_LIBRARIES
    return not file.startswith(tuple(library_folders)) or file.startswith(tuple(user_paths))


def is_third_party(file: str) -> bool:
    """Whether it is in an installed library other than torch."""
    _, installed, below = file.replace("\\", "/").rpartition("-packages/")
    return bool(installed) and not below.startswith(("torch/", "envprof/"))


def computes(library_file: str) -> bool:
    """Whether time in this library file is work on tensors."""
    _, torch, below = library_file.replace("\\", "/").rpartition("/torch/")
    return is_generated(library_file) or (bool(torch) and not below.startswith(_NOT_COMPUTING))


class Frame(Struct, array_like=True, frozen=True):
    file: str
    line: int
    function: str


class StackTime(Struct, array_like=True):
    stack: int
    phase: str
    step_kind: StepKind
    samples: int
    time_ns: int
    in_rollout: bool = False  # a model was being called again and again without gradients


class SlowStep(Struct, array_like=True):
    step: int
    times: list[StackTime]  # its main stacks


class Samples(Struct, kw_only=True):
    frames: list[Frame]
    stacks: list[tuple[int, ...]]  # indexes into `frames`, outermost first; empty once the table is full
    times: list[StackTime]
    library_paths: list[str]  # files under these folders are not the user's own code
    user_paths: list[str] = field(default_factory=list)  # except those under these
    slow_steps: list[SlowStep] = field(default_factory=list)  # the longest, of the last numbering
    collecting: list[tuple[int, int]] = field(default_factory=list)  # stack, nanoseconds of long GC pauses
    collect_calls: list[int] = field(default_factory=list)  # those stacks that had just called `collect()`
