"""How often a job is looked at, and the CPU times of the steps in between."""

import itertools
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envprof.capture.cpu_clocks import SHORT_NS, UNREAD, CpuClocks
from envprof.capture.ledger import Mark, StepLedger
from envprof.capture.observers.sampler import Sampler
from envprof.capture.pace import Pace

MS = 1_000_000


def readings(pace, steps, *, waits_ms, stall_at=None):
    """The steps, of 10 ms each, that begin with a reading."""
    found = []
    for step in steps:
        stall_ms = 30 if stall_at and step > stall_at else 0
        now_ns, cpu_ns = (10 * step + stall_ms) * MS, (10 - waits_ms) * step * MS
        if pace.is_due(step, Mark(now_ns, None, [], 0, cpu_ns, 0, 0, 0)):
            found.append(step)
    return found


@pytest.mark.parametrize("waits_ms", [0, 5, 10])
def test_a_job_under_way_is_read_every_five_seconds_however_much_it_waits(waits_ms):
    pace = Pace()
    assert readings(pace, range(1, 300), waits_ms=waits_ms) == list(range(1, 300))
    readings(pace, range(300, 6000), waits_ms=waits_ms)
    assert len(readings(pace, range(6000, 11_000), waits_ms=waits_ms)) == 10


def test_an_unusual_wait_brings_a_reading_forward():
    pace = Pace()
    stall_at = readings(pace, range(1, 1500), waits_ms=0)[-1] + 200
    assert stall_at + 1 in readings(pace, range(1500, 1800), waits_ms=0, stall_at=stall_at)


def test_after_a_queue_every_wait_is_read_for_ten_seconds():
    pace = Pace()
    readings(pace, range(1, 1500), waits_ms=5)
    pace.watch_waits(15_000 * MS)
    assert len(readings(pace, range(1500, 2500), waits_ms=5)) == 500
    assert len(readings(pace, range(2500, 3500), waits_ms=5)) < 20


@pytest.mark.parametrize(("gap_ms", "placed_ns"), [(40, [30 * MS]), (500, [])])
def test_a_collection_is_placed_only_by_a_sample_that_was_near_it(monkeypatch, gap_ms, placed_ns):
    monkeypatch.setattr(time, "perf_counter_ns", itertools.count(0, gap_ms * MS).__next__)
    ledger = StepLedger(0, print)
    sampler = Sampler(ledger)
    ledger.step, ledger.counters.gc_ns = 5, 30 * MS
    sampler.tick()
    assert [time_ns for _, time_ns in sampler._snapshot().collecting] == placed_ns


STEPS = st.tuples(st.integers(1, 2 * SHORT_NS), st.floats(0, 1), st.booleans(), st.booleans())


@settings(derandomize=True, deadline=None)
@given(st.lists(STEPS, max_size=40))
def test_filled_clocks_never_run_back_and_meet_the_true_ones_again(job):
    cpu, batch, filled = CpuClocks(), [], []
    cpu.begin((0, 1, 1))
    time_ns, cpu_ns = 0, 1
    for duration_ns, on_core, is_read, ends_batch in [(MS, 1, True, True), *job, (10**10, 1, True, True)]:
        time_ns, cpu_ns = time_ns + duration_ns, cpu_ns + int(duration_ns * on_core)
        is_read |= duration_ns >= SHORT_NS
        batch.append((time_ns, cpu_ns, 2 * cpu_ns) if is_read else (time_ns, UNREAD, UNREAD))
        if ends_batch:
            filled += cpu.fill(batch)
            batch.clear()
    assert len(filled) == len(job) + 2
    assert filled[-1] == (time_ns, cpu_ns, 2 * cpu_ns)
    for before, after in itertools.pairwise(filled):
        assert all(one <= other for one, other in zip(before, after, strict=True))


def test_steps_that_share_a_reading_share_it_by_their_lengths():
    cpu = CpuClocks()
    cpu.begin((0, 100, 100))
    ends = [(10, UNREAD, UNREAD), (40, UNREAD, UNREAD), (60, 130, 220)]
    assert cpu.fill(ends) == [(10, 105, 120), (40, 120, 180), (60, 130, 220)]
