"""torch's private names that the detail options need."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from envprof.capture.compat import kineto, names, ranges

_FastRange: Any = names.find("_C._profiler._RecordFunctionFast")


class RangesOnlySession(kineto.Session):
    """Records steps, `record_function` ranges and device work, but no operators."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._enable_arguments = ({torch._C._profiler.RecordScope.USER_SCOPE},)


def range_functions(*, operators_recorded: bool) -> tuple[Callable[[str], Any], Callable[[Any], object]]:
    """How to open and close a range of ours.

    One that passes for an operator is cheaper, and a device's copy of the job's own ranges stays whole.
    """
    if _FastRange is None or not operators_recorded:
        return ranges.open_range, ranges.close_range
    return _open_fast, _close_fast


def _open_fast(name: str) -> Any:
    opened = _FastRange(name)
    opened.__enter__()
    return opened


def _close_fast(opened: Any) -> None:
    opened.__exit__(None, None, None)


def flops(event: Any, name: str) -> int:
    """torch's count, or 0. Asked about a convolution that it cannot count, torch would print a warning."""
    if name == "aten::conv2d" and (len(event.shapes()[0]) != 4 or event.dtypes()[4] != "ScalarList"):
        return 0
    count: int = event.flops()
    return count


def children(module: object) -> dict[str, Any]:
    """Without running any of the job's code."""
    found = vars(module).get("_modules")
    return dict(found.items()) if found is not None else {}


def compiled_class(module: object) -> type | None:
    """The class that was compiled, if calling `module` runs compiled code."""
    if vars(module).get("_compiled_call_impl") is not None:
        return type(module)
    original = children(module).get("_orig_mod")
    return None if original is None else type(original)


def compilations() -> dict[int, int] | None:
    """The latest compilations: duration by start, in ns since 1970. None if torch no longer tells."""
    utils = sys.modules.get("torch._dynamo.utils")
    if utils is None or getattr(utils.__spec__, "_initializing", False):
        return {}
    try:
        spans = [(found.start_time_us, found.end_time_us) for found in utils.get_compilation_metrics()]
    except AttributeError:
        return None
    return {start_us * 1000: (end_us - start_us) * 1000 for start_us, end_us in spans if start_us and end_us}


def loader_key(loader: object) -> tuple[int, int]:
    """The same for a DataLoader and its iterators."""
    state = vars(loader)
    if "_index_sampler" in state:
        return id(state.get("_dataset")), id(state["_index_sampler"])
    batches = state.get("batch_sampler")
    return id(state.get("dataset")), id(state.get("sampler") if batches is None else batches)


def is_first_fetch(iterator: object) -> bool:
    return vars(iterator).get("_num_yielded") == 0


class Backlog(NamedTuple):
    """Batches that workers have made and the job has not had yet."""

    queued: int
    set_aside: int  # taken from the queue out of turn


def backlog(iterator: object) -> Backlog | None:
    """None without workers, or where a queue's length is not to be had, as on macOS."""
    state = vars(iterator)
    try:
        return Backlog(state["_data_queue"].qsize(), sum(len(t) > 1 for t in state["_task_info"].values()))
    except (KeyError, NotImplementedError):
        return None
