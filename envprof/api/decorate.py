"""Puts a region around each kind of function, and keeps its kind."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

from envprof.api.tracing import traced

_Function = Callable[..., Any]
_Region = AbstractContextManager[None]


def decorate(function: _Function, region: _Region) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, region))
    if inspect.isgeneratorfunction(function):
        wrapper = _generator(function, region)
    elif inspect.isasyncgenfunction(function):
        wrapper = _async_generator(function, region)
    elif inspect.iscoroutinefunction(function):
        wrapper = _coroutine(function, region)
    else:
        wrapper = _plain(function, region)
    # Dynamo goes by code object and name: wrappers that shared them would share recompiles and shapes.
    name = getattr(function, "__qualname__", "call")
    wrapper.__code__ = wrapper.__code__.replace(co_name=f"region_around_{name}")
    return functools.wraps(function)(wrapper)


def _plain(function: _Function, region: _Region) -> _Function:
    def in_region(*args: Any, **kwargs: Any) -> Any:
        if traced():
            return function(*args, **kwargs)
        with region:
            return function(*args, **kwargs)

    return in_region


def _coroutine(function: _Function, region: _Region) -> _Function:
    async def in_region(*args: Any, **kwargs: Any) -> Any:
        with region:
            return await function(*args, **kwargs)

    return in_region


def _generator(function: _Function, region: _Region) -> _Function:
    """The region is open while the generator runs, not while its consumer does."""

    def in_region(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        if traced():
            return (yield from generator)
        resume, sent = generator.send, None
        while True:
            try:
                with region:
                    item = [resume(sent)]
            except StopIteration as stop:
                return stop.value
            try:
                resume, sent = generator.send, (yield item.pop())  # popped, so that we keep no batch alive
            except GeneratorExit:
                generator.close()
                raise
            except BaseException as error:
                resume, sent = generator.throw, error

    return in_region


def _async_generator(function: _Function, region: _Region) -> _Function:
    async def in_region(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        resume, sent = generator.asend, None
        while True:
            try:
                with region:
                    item = [await resume(sent)]
            except StopAsyncIteration:
                return
            try:
                resume, sent = generator.asend, (yield item.pop())
            except GeneratorExit:
                await generator.aclose()
                raise
            except BaseException as error:
                resume, sent = generator.athrow, error

    return in_region
