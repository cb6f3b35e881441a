"""Observers that an option switches on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envprof.capture.observer import Observer

if TYPE_CHECKING:
    from envprof.capture.recording import Recording


def observers(recording: Recording) -> list[Observer]:
    """Each is imported only if it is wanted, because every job waits for these imports."""
    options = recording.options
    found: list[Observer] = []
    if options.data_process:
        from envprof.capture.observers.detail.loaders import LoaderClock

        found.append(LoaderClock(recording))
    if options.parallel_strategy:
        from envprof.capture.observers.detail.parallel import ParallelSurvey

        found.append(ParallelSurvey())
    if options.profile_communication:
        from envprof.capture.observers.detail.groups import GroupNotes

        found.append(GroupNotes(options))
    if options.profile_framework:
        from envprof.capture.observers.detail.framework import FrameworkEvents

        found.append(FrameworkEvents(recording))
    if options.with_modules:
        from envprof.capture.observers.detail.modules import ModuleRanges

        found.append(ModuleRanges(recording))
    if options.with_stack:
        from envprof.capture.observers.detail.lines import LineRanges

        found.append(LineRanges(recording))
    # Last, so that it is the first to hear of a window's end, and the others can still add their events.
    if options.record_shapes or options.with_flops or options.profile_communication:
        from envprof.capture.observers.detail.symbolic import SymbolicShapes

        found.append(SymbolicShapes(recording))
    return found
