"""What is measured beside the steps and windows. Each collector has a file here, and a line below."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from envprof.capture import annotators
from envprof.capture.backends import user
from envprof.capture.collectors.backward import BackwardClock
from envprof.capture.collectors.batches import Batches
from envprof.capture.collectors.census import Censuses
from envprof.capture.collectors.children import ChildrenCost
from envprof.capture.collectors.compile_time import CompileTimer
from envprof.capture.collectors.gc_time import GcTimer
from envprof.capture.collectors.hangs import HangWatch
from envprof.capture.collectors.heap import HeapTrimmer
from envprof.capture.collectors.host_memory import HostMemory
from envprof.capture.collectors.loaders import Loaders
from envprof.capture.collectors.machine import MachineLoad
from envprof.capture.collectors.out_of_memory import OutOfMemory
from envprof.capture.collectors.prober import Prober
from envprof.capture.collectors.regions import Regions
from envprof.capture.collectors.requests import Requests
from envprof.capture.collectors.sampler import Sampler
from envprof.capture.collectors.segments import Segments
from envprof.capture.collectors.serving import Serving
from envprof.capture.collectors.slow_steps import SlowCapture
from envprof.capture.compat import names
from envprof.capture.context import Collector, WindowContext
from envprof.capture.steps.cadence import Cadence
from envprof.capture.tracing.collector import Tracing
from envprof.capture.tracing.timing import TraceTiming

# `envprof tune` replaces this in its own runs, to add collectors and to leave the usual ones out.
choose: Callable[[WindowContext, Iterable[Collector]], Iterable[Collector]] = lambda _, usual: usual  # noqa: E731


def make_collectors(
    context: WindowContext, of_backend: Sequence[Collector], cadence: Cadence, stepping: Callable[[], object]
) -> Iterator[Collector]:
    """Collectors hear of events in this order, and of a window's end in the reverse order.

    Those behind a rare option are imported only if it is set, because every job waits for these imports.
    """
    options, rows = context.options, context.rows
    serving, segments = Serving(context), Segments(context)
    yield from (
        serving,
        segments,
        Batches(context),
        HostMemory(rows.counters),
        Sampler(rows, serving),
        HeapTrimmer(),
    )
    yield from (ChildrenCost(context), Regions(context), *of_backend)
    if user.is_named(options.profiler):
        yield user.UserProfiler(context)
    if options.device != "cpu":
        from envprof.capture.collectors.device_memory import AllocatorWatch

        yield AllocatorWatch(context)
    if options.device in ("cuda", "xpu") and options.sync_enable:
        from envprof.capture.collectors.device_clock import DeviceClock

        yield DeviceClock(context)
    if options.parallel_strategy:
        from envprof.capture.collectors.parallelism import ParallelSurvey

        yield ParallelSurvey()
    traces = (
        options.hotspots
        and names.has("tracing")
        and context.windows is not None
        and context.windows.can_trace
        and options.enable_cpu_profiling
    )
    if traces:
        yield from (TraceTiming(context, lambda: segments.begun), Tracing(context))
    yield from annotators.make_annotators(context, traces)
    loaders = Loaders(context)
    prober = Prober(context, loaders)
    yield from (GcTimer(rows.counters), CompileTimer(context), MachineLoad(cadence, stepping), loaders)
    yield from (
        prober,
        Requests(context),
        HangWatch(rows, serving),
        BackwardClock(context),
        Censuses(context, prober.look_for_lists),
        OutOfMemory(),
    )
    if options.capture_slow and context.windows:  # after the prober, whose flag on a step it reads
        yield SlowCapture(context, options.capture_slow)
