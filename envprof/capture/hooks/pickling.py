"""Lets cloudpickle and dill serialise what holds a wrapper, for a process that may have no envprof."""

from __future__ import annotations

import builtins
import functools
import types
from typing import Any

from envprof.capture.hooks.wrappers_like_importlib_bootstrap import Function, forwarding


class _Link:
    """It is pickled as a link to the original function."""

    def __init__(self, wrapper: Function, original: Function) -> None:
        self.call, self._original = wrapper, original

    def __reduce__(self) -> tuple[Any, ...]:
        return types.SimpleNamespace, (), {"call": self._original}


def by_name(wrapper: Function, owner: type, name: str) -> Function:
    """For a class that can be imported. A function that is found under its own name is pickled by name."""
    wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    return wrapper


def by_value(wrapper: Function, original: Function) -> Function:
    """For optimizers, whose classes are pickled with their functions. dill does that even with torch's."""
    made = forwarding(_Link(wrapper, original))
    scope = {"__builtins__": vars(builtins)}
    return functools.wraps(original)(types.FunctionType(made.__code__, scope, closure=made.__closure__))
