"""When steps are traced again, on built rows."""

import numpy as np
import pytest

from envprof.capture.tracing.slowdown import Slowdown
from envprof.store import steps


def verdicts(*flushes_ms, on_device=False):
    """One for each flush of steps with these durations, which follow traced steps 6 and 7."""
    rows = np.zeros(sum(map(len, flushes_ms)), steps.ROW)
    rows["index"] = 8 + np.arange(len(rows))
    rows["duration_ns"] = np.concatenate(flushes_ms) * 1e6
    rows["start_ns"] = np.cumsum(rows["duration_ns"]) - rows["duration_ns"]
    slowdown = Slowdown(7, on_device=on_device)
    ends = np.cumsum([len(each) for each in flushes_ms])
    return [slowdown.is_seen_in(flushed) for flushed in np.split(rows, ends[:-1])]


@pytest.mark.parametrize("on_device", [False, True])
def test_steps_that_stay_twice_as_slow_are_seen(on_device):
    assert verdicts([10] * 100, [15] * 66, [20] * 50, on_device=on_device) == [False, False, True]


def test_a_host_that_runs_ahead_until_the_launch_queue_is_full_has_not_slowed_down():
    flushes_ms = [1] * 30 + [20] * 48, [20] * 50
    assert verdicts(*flushes_ms, on_device=True) == [False, False]
    assert verdicts(*flushes_ms) == [True, True]


def test_a_stall_among_ordinary_steps_is_no_slowdown():
    assert verdicts([10] * 100, [10] * 5 + [900] + [10] * 5) == [False, False]


def test_a_few_slow_steps_count_only_if_they_lose_much_time():
    assert verdicts([0.2] * 20, [2] * 10, [300]) == [False, False, True]


def test_one_long_step_alone_must_be_far_slower():
    assert verdicts([500] * 5, [1000], [2000]) == [False, False, True]
