"""How often a job is looked at, and the CPU times of the steps in between."""

import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envprof import originals
from envprof.capture.collectors.sampler import Sampler
from envprof.capture.steps.cadence import Cadence
from envprof.capture.steps.cpu_clocks import SHORT_NS, UNREAD, CpuClocks
from envprof.capture.steps.rows import ClockReading, RowBuilder

MS = 1_000_000


def readings(cadence, steps, *, waits_ms, stall_at=None):
    """The steps, of 10 ms each, that begin with a reading."""
    found = []
    for step in steps:
        stall_ms = 30 if stall_at and step > stall_at else 0
        now_ns, cpu_ns = (10 * step + stall_ms) * MS, (10 - waits_ms) * step * MS
        if cadence.is_due(step, ClockReading(now_ns, None, [], 0, cpu_ns, 0, 0, 0)):
            found.append(step)
    return found


@pytest.mark.parametrize("waits_ms", [0, 5, 10])
def test_a_job_under_way_is_read_every_five_seconds_however_much_it_waits(waits_ms):
    cadence = Cadence()
    assert readings(cadence, range(1, 300), waits_ms=waits_ms) == list(range(1, 300))
    readings(cadence, range(300, 6000), waits_ms=waits_ms)
    assert len(readings(cadence, range(6000, 11_000), waits_ms=waits_ms)) == 10


def test_an_unusual_wait_brings_a_reading_forward():
    cadence = Cadence()
    stall_at = readings(cadence, range(1, 1500), waits_ms=0)[-1] + 200
    assert stall_at + 1 in readings(cadence, range(1500, 1800), waits_ms=0, stall_at=stall_at)


def test_after_a_queue_every_wait_is_read_for_ten_seconds():
    cadence = Cadence()
    readings(cadence, range(1, 1500), waits_ms=5)
    cadence.watch_waits(15_000 * MS)
    assert len(readings(cadence, range(1500, 2500), waits_ms=5)) == 500
    assert len(readings(cadence, range(2500, 3500), waits_ms=5)) < 20


@pytest.mark.parametrize(("gap_ms", "placed_ns"), [(40, [30 * MS]), (500, [])])
def test_a_collection_is_placed_only_by_a_sample_that_was_near_it(monkeypatch, gap_ms, placed_ns):
    monkeypatch.setattr(originals.time, "perf_counter_ns", itertools.count(0, gap_ms * MS).__next__)
    rows = RowBuilder(0, print)
    sampler = Sampler(rows, SimpleNamespace(is_idle=lambda *_: False))
    rows.step, rows.counters.gc_ns = 5, 30 * MS
    sampler.tick()
    assert [time_ns for _, time_ns in sampler.snapshot().collecting] == placed_ns


STEPS = st.tuples(st.integers(1, 2 * SHORT_NS), st.floats(0, 1), st.booleans(), st.booleans())


def cpu_times(batches, at_first=0):
    """Each batch has, for each step, its duration and the two CPU clocks at its end."""
    cpu, readings = CpuClocks(), [ClockReading(0, None, [], 0, at_first, at_first, 0, 0)]
    cpu.begin(readings[0])
    now_ns = 0
    for batch in batches:
        ends = [
            ClockReading(now_ns := now_ns + duration_ns, None, [], 0, *clocks, 0, 0)
            for duration_ns, *clocks in batch
        ]
        cpu.complete(ends, ())
        readings += ends
    return [
        (end.thread_cpu_ns - start.thread_cpu_ns, end.process_cpu_ns - start.process_cpu_ns)
        for start, end in itertools.pairwise(readings)
    ]


@settings(derandomize=True, deadline=None)
@given(st.lists(STEPS, max_size=40))
def test_cpu_times_are_never_negative_and_add_up_to_the_clocks(job):
    batches, cpu_ns = [[]], 0
    for duration_ns, on_core, is_read, ends_batch in [(MS, 1, True, True), *job, (10**10, 1, True, True)]:
        cpu_ns += int(duration_ns * on_core)
        is_read |= duration_ns >= SHORT_NS
        batches[-1].append((duration_ns, cpu_ns, 2 * cpu_ns) if is_read else (duration_ns, UNREAD, UNREAD))
        if ends_batch:
            batches.append([])
    times = cpu_times(batches)
    assert [sum(column) for column in zip(*times, strict=True)] == [cpu_ns, 2 * cpu_ns]
    assert min(map(min, times)) >= 0


def test_steps_that_share_a_reading_share_it_by_their_lengths():
    ends = [(10, UNREAD, UNREAD), (30, UNREAD, UNREAD), (20, 130, 220)]
    assert cpu_times([ends], at_first=100) == [(5, 20), (15, 60), (10, 40)]
