"""The ways in which fixes reach into the job. Nothing is undone, since the process is killed."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch

from envprof.capture.context import Collector, Needs
from envprof.capture.recording import has_parameters
from envprof.capture.steps.phases import FORWARD

Function = Callable[..., Any]
Arguments = dict[str, Any]

# A model is a module that has parameters and is called outside any other module.
at_first_call: list[Callable[[torch.nn.Module], object]] = []
around_each_call: list[Callable[[torch.nn.Module], AbstractContextManager[object]]] = []


def replace(owner: object, name: str, replacement: Function) -> None:
    """`replacement` is given the original, and then the call's arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, call)


def change_arguments(kind: Any, change: Callable[[Arguments], None]) -> None:
    """Lets `change` edit the arguments, by name, with which each instance of `kind` is built."""
    signature = inspect.signature(kind.__init__)

    def build(call: Function, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        change(bound.arguments)
        call(*bound.args, **bound.kwargs)

    replace(kind, "__init__", build)


def stock_optimizers(argument: str) -> tuple[type, ...]:
    """torch's optimizers that take this argument."""
    kinds = (kind for kind in vars(torch.optim).values() if isinstance(kind, type))
    return tuple(kind for kind in kinds if argument in inspect.signature(kind).parameters)


class ModelCalls(Collector):
    """Serves `at_first_call` and `around_each_call`."""

    def __init__(self) -> None:
        self.needs = Needs("every", [FORWARD] if at_first_call or around_each_call else [])
        self._known: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
        self._open: dict[int, ExitStack] = {}

    def entered(self, phase: int, subject: object) -> None:
        if not isinstance(subject, torch.nn.Module):
            return
        if id(subject) not in self._known:
            if not has_parameters(subject):
                return
            self._known[id(subject)] = subject
            for prepare in at_first_call:
                prepare(subject)
        stack = self._open[id(subject)] = ExitStack()
        for context in around_each_call:
            stack.enter_context(context(subject))

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if stack := self._open.pop(id(subject), None):
            stack.close()
