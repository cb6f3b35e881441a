"""What envprof needs of torch.compile's private names."""

from __future__ import annotations

import re
import sys
from types import CodeType
from typing import Any

from envprof.capture.compat import names
from envprof.originals import os

# A frame of this file on the stack means that compiled code may be running.
COMPILED_CALL_FILE = os.path.join(names.TORCH_FOLDER, "_dynamo", "eval_frame.py")


def _loaded(name: str) -> Any:
    """One of dynamo's modules, once the job has imported it. Importing it here would take over a second."""
    module = sys.modules.get(f"torch._dynamo.{name}")
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


def dynamo_callbacks() -> Any:
    return _loaded("callback")


def callback_lists(module: object) -> tuple[list[Any], list[Any]] | None:
    """What dynamo calls before and after it compiles."""
    handler = getattr(module, "callback_handler", None)
    starts, ends = getattr(handler, "start_callbacks", None), getattr(handler, "end_callbacks", None)
    return (starts, ends) if isinstance(starts, list) and isinstance(ends, list) else None


def recompiled_frame() -> int | None:
    """Inside a callback: dynamo's number for the function, if it has compiled that one before."""
    current = names.find("_guards.CompileContext.current_compile_id")
    compile_id = current() if current else None
    return getattr(compile_id, "frame_id", None) if getattr(compile_id, "frame_compile_id", 0) else None


def failed_guards() -> dict[CodeType, list[Any]]:
    """For each function, the reasons why its compiled versions did not fit, newest last."""
    return dict(getattr(_loaded("utils"), "guard_failures", {}))


def compilations() -> dict[int, int] | None:
    """The latest compilations: duration by start, in ns since 1970. None if torch no longer tells."""
    if (utils := _loaded("utils")) is None:
        return {}
    try:
        spans = [(found.start_time_us, found.end_time_us) for found in utils.get_compilation_metrics()]
    except AttributeError:
        return None
    return {start_us * 1000: (end_us - start_us) * 1000 for start_us, end_us in spans if start_us and end_us}


def graph_breaks() -> list[tuple[list[Any], str]]:
    """Each break's stack in the compiled code, outermost first, and its reason."""
    reasons = getattr(_loaded("utils"), "graph_break_reasons", ())
    return [
        (list(found.user_stack), str(found.reason))
        for found in reasons
        if found.graph_break and found.user_stack
    ]


def times_over_limit() -> int:
    """How often dynamo has given up on a function, because it had compiled that one too often."""
    counted = getattr(_loaded("utils"), "counters", {}).get("unimplemented", {})
    # COMPAT: torch 2.6 calls it the cache's size.
    return sum(
        times
        for reason, times in list(counted.items())
        if re.search("(?i)(recompile|cache_size).limit", str(reason))
    )


def over_limit() -> list[CodeType]:
    """Dynamo does not name those functions, but they are the ones whose guards have failed most."""
    failed = failed_guards()
    return sorted(failed, key=lambda code: -len(failed[code]))[: times_over_limit()]
