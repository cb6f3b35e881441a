"""Sums up what `profile_framework` put on the timeline."""

from __future__ import annotations

from collections import Counter

from envprof.analysis.trace.arrays import groups, to_us
from envprof.analysis.trace.intervals import union
from envprof.summary.detail import Framework, FrameworkTime
from envprof.tracefile.model import Kind, Trace


class FrameworkTotals:
    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()
        self._total_ns: Counter[str] = Counter()
        self._max_ns: Counter[str] = Counter()
        self._readings_bytes: list[int] = []

    def add(self, trace: Trace) -> None:
        rows = trace.rows(Kind.FRAMEWORK)
        for index, positions in groups(trace.name[rows]):
            name = trace.names[index]
            # An optimizer that wraps another is one call.
            spans = union(trace.start_ns[rows[positions]], trace.end_ns[rows[positions]])
            self._calls[name] += len(spans.start_ns)
            self._total_ns[name] += spans.length_ns
            self._max_ns[name] = max(self._max_ns[name], int((spans.end_ns - spans.start_ns).max()))
        sizes_bytes = trace.arg("bytes", trace.rows(Kind.HOST_MEMORY))
        self._readings_bytes += sizes_bytes[sizes_bytes >= 0].tolist()

    def framework(self) -> Framework | None:
        if not self._calls and not self._readings_bytes:
            return None
        return Framework(
            times=[
                FrameworkTime(
                    name=name, calls=self._calls[name], total_us=to_us(ns), max_us=to_us(self._max_ns[name])
                )
                for name, ns in self._total_ns.most_common()
            ],
            lowest_host_bytes=min(self._readings_bytes, default=None),
            highest_host_bytes=max(self._readings_bytes, default=None),
        )
