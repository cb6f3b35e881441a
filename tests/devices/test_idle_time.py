"""The arithmetic on device events, against a simulated queue whose idle time is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envprof.analysis.device_idle import DeviceIdle
from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.rows import each
from envprof.analysis.steps import StepTable
from envprof.capture.collectors.device_steps import MAX_STEPS, Backlog, DeviceSteps
from envprof.store import snapshots
from envprof.store.folder import RunFolder
from envprof.summary.run import Process, Steps
from tests.rules.made_up import MS, at, log

ACTIONS = st.tuples(st.sampled_from(["host", "launch", "read"]), st.integers(1, 50))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.lists(ACTIONS, max_size=4), max_size=30))
def test_idle_time_is_never_too_low_and_is_exact_where_nothing_is_launched(phases):
    backlog, host, busy_until, edge = Backlog(), 0, 0, 0
    for actions in phases:
        began, work = host, 0
        for action, ms in actions:
            if action == "launch":
                busy_until, work = max(busy_until, host) + ms * MS, work + ms * MS
            else:
                host = host + ms * MS if action == "host" else max(host, busy_until)
        before, edge = edge, max(host, busy_until)
        idle_ns, true_ns = (
            backlog.advance(host - began, edge - before, was_behind=before > host),
            edge - before - work,
        )
        assert idle_ns >= true_ns
        assert work or idle_ns == true_ns
        assert backlog.least_ns <= edge - host


def timed_step(index, weight=1, idle_ms=0, backlog_ms=120):
    times = ([ms * MS, 0, 40 * MS, 0, 0] for ms in (idle_ms + 1, idle_ms))
    return snapshots.DeviceStep(0, index, 0, weight, backlog_ms * MS, *times, [idle_ms * MS, 0, 0, 0, 0])


def test_a_long_job_keeps_few_steps_which_stand_for_all(tmp_path):
    folder, kept = RunFolder(tmp_path).add_process("job"), DeviceSteps()
    for index in range(9000):
        kept.add(timed_step(index, idle_ms=10 * (index % 2)))
    kept.match(log(9000))
    folder.write_snapshot(snapshots.DEVICE_STEPS, kept.contents()[snapshots.DEVICE_STEPS])
    saved = folder.read_snapshot(snapshots.DEVICE_STEPS, list[snapshots.DeviceStep])
    assert (len(saved) <= MAX_STEPS, sum(step.weight for step in saved)) == (True, 9000)
    mean_ms = np.average([step.idle_ns[0] / MS for step in saved], weights=[step.weight for step in saved])
    assert mean_ms == pytest.approx(5, abs=1.5)


def test_a_stall_that_was_not_timed_costs_what_outlasts_the_backlog():
    rows = log(2000, other=at(2000, [1000, 1500], [100, 5120], otherwise=0))
    inputs = ProcessFiles(folder=None, log=None, steps=StepTable.of(rows), numbers=None)
    process = Process(status="finished", steps=Steps(count=2000))
    idle = DeviceIdle(process, inputs, rows[1:], [timed_step(index) for index in range(300)])
    assert (idle.during(rows, each(rows, "other"), ["other"])[[1000, 1500]] / MS).tolist() == [0, 5000]
