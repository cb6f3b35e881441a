"""What the backends for torch's two profilers share."""

from __future__ import annotations

from envprof.capture.backends.timeline import Timeline
from envprof.capture.compat import autograd_graph, ranges
from envprof.capture.windows.backend import Backend
from envprof.options import Options

_EVENTS_PER_NODE = 6  # in a backward pass


def always_records_shapes(options: Options) -> bool:
    """Message sizes and FLOPs are worked out from shapes."""
    return options.record_shapes or options.with_flops or options.profile_communication


class OperatorBackend(Backend):
    can_trace = True

    def __init__(self, options: Options, timeline: Timeline) -> None:
        self._options = options
        self._timeline = timeline
        self._always_shapes = always_records_shapes(options)
        self._own_events = 0

    def _begin_ranges(self) -> None:
        self._own_events = 0
        self._next_node = autograd_graph.next_sequence()
        self._open_ranges = ranges.OpenRanges()

    def _end_ranges(self) -> None:
        self._open_ranges.end_all()
        self.begin_step(None)

    def begin_step(self, index: int | None) -> None:
        self._own_events += index is not None
        self._timeline.begin_step(index)

    def events_in_backward(self) -> int:
        """Estimated from the autograd nodes that this thread has made since its last pass."""
        first, self._next_node = self._next_node, autograd_graph.next_sequence()
        return (self._next_node - first) * _EVENTS_PER_NODE
