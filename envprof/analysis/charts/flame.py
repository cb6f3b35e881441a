"""The sampled stacks as trees, pruned to what can be seen."""

from __future__ import annotations

import collections
import heapq
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from envprof.store.samples import Frame, Samples, is_generated
from envprof.summary.charts import Flame, FlameNode

MAX_NODES: dict[Literal["steps", "startup"], int] = {"steps": 150, "startup": 50}
_MIN_SHARE = 0.002
# The frames kept at each end of a stretch of library code. The first ones tell training from evaluation.
_LIBRARY_FIRST, _LIBRARY_LAST = 10, 2
_NO_SOURCE = ("<frozen ", "<string>")  # the latter is what dataclasses and their like generate
_PASSING_THROUGH = frozenset({"_call_impl", "_wrapped_call_impl", "decorate_context", "wrapper", "inner"})


class _Place(NamedTuple):
    function: str
    file: str
    line: int | None


_UNKEPT = _Place("(stacks that did not fit)", "", None)


@dataclass
class _Node:
    time_ns: int = 0
    callees: dict[_Place, _Node] = field(default_factory=dict)
    shown: bool = False


def flames(samples: Samples) -> list[Flame]:
    folders = sorted(samples.library_paths, key=len, reverse=True)
    places = [
        _place(frame, [] if frame.file.startswith(tuple(samples.user_paths)) else folders)
        for frame in samples.frames
    ]
    found = []
    for scope, most_nodes in MAX_NODES.items():
        times = [time for time in samples.times if (time.step_kind == "startup") == (scope == "startup")]
        stack_ns: dict[int, int] = collections.Counter()
        for time in times:
            stack_ns[time.stack] += time.time_ns
        root = _Node()
        for stack, time_ns in stack_ns.items():
            frames = samples.stacks[stack]
            _add(root, _shortened(places[frame] for frame in frames) if frames else [_UNKEPT], time_ns)
        if root.time_ns >= 1000:
            _choose(root, most_nodes)
            taken = sum(time.samples for time in times)
            nodes = list(_flatten(root, 0))
            found.append(Flame(scope=scope, samples=taken, time_us=root.time_ns // 1000, nodes=nodes))
    return found


def _place(frame: Frame, library_folders: list[str]) -> _Place | None:
    """None for a library's frame that only passes a call on."""
    if is_generated(frame.file):
        return _Place(frame.function, "compiled code", None)
    folder = next((folder for folder in library_folders if frame.file.startswith(folder)), None)
    if folder is None and not frame.file.startswith(_NO_SOURCE):
        return _Place(frame.function, frame.file, frame.line)
    if frame.function in _PASSING_THROUGH or frame.file.startswith("<frozen importlib"):
        return None
    # From site-packages where there is one, so that the path starts with the name of the package.
    inside = frame.file.replace("\\", "/").rpartition("-packages/")
    return _Place(frame.function, inside[2] if inside[1] else frame.file[len(folder or "") :], None)


def _shortened(stack: Iterable[_Place | None]) -> Iterator[_Place]:
    """Without the middle of each long stretch of library code, which would bury the user's frames."""
    for in_library, group in itertools.groupby(filter(None, stack), lambda place: place.line is None):
        stretch = list(group)
        if in_library:
            del stretch[_LIBRARY_FIRST:-_LIBRARY_LAST]
        yield from stretch


def _add(node: _Node, stack: Iterable[_Place], time_ns: int) -> None:
    node.time_ns += time_ns
    for place in stack:
        node = node.callees.get(place) or node.callees.setdefault(place, _Node())
        node.time_ns += time_ns


def _choose(root: _Node, most_nodes: int) -> None:
    """Shows the longest nodes. A node is never longer than its caller, so they form a tree."""
    order = itertools.count()
    waiting = [(0, next(order), root)]
    for _ in range(most_nodes + 1):
        if not waiting:
            return
        node = heapq.heappop(waiting)[2]
        node.shown = True
        for callee in node.callees.values():
            if callee.time_ns >= _MIN_SHARE * root.time_ns:
                heapq.heappush(waiting, (-callee.time_ns, next(order), callee))


def _flatten(node: _Node, depth: int) -> Iterator[FlameNode]:
    for place, callee in sorted(node.callees.items(), key=lambda item: -item[1].time_ns):
        if callee.shown:
            yield FlameNode(depth, callee.time_ns // 1000, *place)
            yield from _flatten(callee, depth + 1)
