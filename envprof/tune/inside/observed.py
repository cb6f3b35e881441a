"""What the profiled run sees: the job's models, optimizers and loaders, and the lines that built them."""

from __future__ import annotations

import collections
import linecache
import sys
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import DataLoader

from envprof.capture.compat.dynamo import unseen
from envprof.capture.context import ALL_PHASES, Collector, Needs
from envprof.capture.recording import has_parameters
from envprof.capture.runtime import user_code
from envprof.capture.steps.phases import BACKWARD, DATA, FORWARD
from envprof.summary.findings import Location
from envprof.tune.inside import patching

_MAX_OBJECTS = 16  # of each kind


@dataclass
class Seen:
    """Objects are listed by their ids, in the order of their first use."""

    models: dict[int, torch.nn.Module] = field(default_factory=dict)
    optimizers: dict[int, Any] = field(default_factory=dict)
    loaders: dict[int, DataLoader[Any]] = field(default_factory=dict)
    passes: collections.Counter[int] = field(default_factory=collections.Counter)  # over each loader
    built_at: dict[int, Location | None] = field(default_factory=dict)
    called_at: Location | None = None  # the first model
    threads_set_at: Location | None = None
    anomaly_set_at: Location | None = None
    detects_anomalies: bool = False
    uses_autocast: bool = False


seen = Seen()


def watch() -> None:
    def build(call: patching.Function, built: object, *args: Any, **kwargs: Any) -> None:
        if not torch.compiler.is_compiling():
            seen.built_at[id(built)] = _users_line()
        call(built, *args, **kwargs)

    def set_threads(call: patching.Function, count: int) -> None:
        seen.threads_set_at = _users_line()
        call(count)

    def set_anomaly(call: patching.Function, enabled: bool, *args: Any, **kwargs: Any) -> None:
        if enabled:
            seen.anomaly_set_at = seen.anomaly_set_at or _users_line()
        call(enabled, *args, **kwargs)

    for kind in (torch.nn.Module, torch.optim.Optimizer, DataLoader):
        patching.replace(kind, "__init__", build)
    patching.replace(torch, "set_num_threads", set_threads)
    patching.replace(torch, "set_anomaly_enabled", set_anomaly)


class Observer(Collector):
    needs = Needs("every", ALL_PHASES)

    def entered(self, phase: int, subject: object) -> None:
        if phase == FORWARD:
            if isinstance(subject, torch.nn.Module) and has_parameters(subject):
                seen.called_at = seen.called_at or _users_line()
                seen.uses_autocast |= any(map(torch.is_autocast_enabled, ("cpu", "cuda", "xpu")))
                _add(seen.models, subject)
        elif phase == DATA:
            if isinstance(subject, DataLoader):
                seen.passes[id(subject)] += 1
                _add(seen.loaders, subject)
        elif phase == BACKWARD:
            seen.detects_anomalies |= torch.is_anomaly_enabled()
        else:
            _add(seen.optimizers, getattr(subject, "optimizer", subject))  # trainers wrap it


def _add(known: dict[int, Any], found: object) -> None:
    if len(known) < _MAX_OBJECTS:
        known.setdefault(id(found), found)


@unseen
def _users_line() -> Location | None:
    """The innermost one, other than a `super().__init__()`."""
    chain = list(user_code.chain(sys._getframe()))
    if len(chain) > 1 and chain[-1].function == "__init__" and _calls_super(chain[-1].file, chain[-1].line):
        chain.pop()
    return Location(file=chain[-1].file, line=chain[-1].line, function=chain[-1].function) if chain else None


def _calls_super(file: str, line: int) -> bool:
    return "__init__(" in linecache.getline(file, line)
