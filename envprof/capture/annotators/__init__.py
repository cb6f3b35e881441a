"""Collectors that add lines, modules, phases and process groups to a window's trace."""

from __future__ import annotations

from collections.abc import Iterator

from envprof.capture.backends.operators import always_records_shapes
from envprof.capture.context import Collector, Context


def make_annotators(context: Context, traces: bool) -> Iterator[Collector]:
    """Each is imported only if its option is set, because every job waits for these imports.

    `traces` says whether some steps are traced, which records shapes.
    """
    options = context.options
    if options.profile_communication:
        from envprof.capture.annotators.groups import GroupNotes

        yield GroupNotes(options)
    if options.profile_framework:
        from envprof.capture.annotators.framework import FrameworkEvents

        yield FrameworkEvents(context)
    if options.with_modules:
        from envprof.capture.annotators.modules import ModuleRanges

        yield ModuleRanges(options)
    if options.with_stack:
        from envprof.capture.annotators.lines import LineRanges

        yield LineRanges(context)
    # Last, so that it is the first to hear of a window's end, and the others can still add their events.
    always = always_records_shapes(options)
    if always or traces:
        from envprof.capture.annotators.symbolic import SymbolicShapes

        yield SymbolicShapes(context, always)
