import sys

import psutil
import pytest

from envprof.export.series import Series
from envprof.reader import so_far
from envprof.reader.follow import Follower
from envprof.store import files, snapshots, steps
from envprof.store.folder import RunFolder
from envprof.store.samples import Frame
from tests.reader.growing import add_rank, end, run_of
from tests.rules.made_up import at, log


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes read")
def test_a_refresh_reads_no_more_of_an_old_run_than_of_a_young_one(tmp_path):
    def bytes_read(age):
        rows = log(age + 10)
        run = run_of(tmp_path / str(age), [rows[:age]])
        (folder,), follower = run.processes(), Follower(run)
        files.append(folder.log, b'{"record":"message","id":"a","text":"b"}\n' * (age // 100))
        follower.refresh()
        steps.append(folder.steps, rows[age:].tobytes())
        files.append(folder.log, b'{"record":"message","id":"new","text":"b"}\n')
        before = psutil.Process().io_counters().read_chars
        lead = follower.refresh().lead
        assert (lead.steps, lead.log.notes[-1].id) == (age + 10, "new")
        return psutil.Process().io_counters().read_chars - before

    young = bytes_read(600)
    assert bytes_read(60_000) < young + 16_384


def test_half_written_rows_and_records_wait_for_their_rest(tmp_path):
    rows, ending = log(11), b'{"record":"end","status":"failed","elapsed_ns":1,"peak_memory_bytes":1,'
    run = run_of(tmp_path, [rows[:10]])
    (folder,), follower = run.processes(), Follower(run)
    files.append(folder.steps, rows[10:].tobytes()[:50])
    files.append(folder.log, ending)
    assert ((state := follower.refresh()).lead.steps, state.status) == (10, "running")
    files.append(folder.steps, rows[10:].tobytes()[50:])
    files.append(folder.log, b'"starting_ns":0,"saving_ns":0}\n')
    assert ((state := follower.refresh()).lead.steps, state.status) == (11, "failed")


def test_only_the_latest_attempt_counts(tmp_path):
    run = RunFolder(tmp_path)
    end(add_rank(run, log(500), 0, 2), "failed")
    add_rank(run, log(20), 0, 2, attempt=1)
    state = Follower(run).refresh()
    assert (state.lead.steps, state.status, state.missing_ranks) == (20, "running", [1])


@pytest.mark.parametrize(
    ("usual", "slow", "part"),
    [
        ({"backward": 25}, {"data": 20.2}, "data"),  # the others wait in backward
        ({"other": 20.3}, {"forward": 23}, "forward"),  # or at a barrier
        ({}, {"backward": 25}, "step"),  # or not at all
    ],
)
def test_the_slowest_rank_is_not_one_that_waits(tmp_path, usual, slow, part):
    run = run_of(tmp_path, [log(30, **(slow if rank == 2 else usual)) for rank in range(4)])
    (first, lag), (_, next_lag), *_ = Follower(run).refresh().slowest()
    assert (first.rank, lag.part, lag.excess_us, next_lag.excess_us) == (2, part, pytest.approx(20_000), 0)


def test_a_hang_is_found_in_a_rank_that_is_not_analysed_in_full(tmp_path):
    run = run_of(tmp_path, [log(30)] * 40)
    thread = snapshots.Thread(name="main", frames=[Frame("/src/job.py", 10, "save")])
    pause = snapshots.Pause(
        step=30,
        phase="other",
        length_ns=60 * 10**9,
        over=False,
        threads=[thread],
        library_paths=[],
        stacks_file="s",
    )
    run.process("rank37").write_snapshot(snapshots.PAUSE, pause)
    summary = so_far.summary(Follower(run).refresh())
    assert summary.processes[37].checkup is None
    assert [(finding.id, finding.rank) for finding in summary.findings] == [("hang", 37)]
    assert (summary.missing_ranks, [message.id for message in summary.messages]) == ([], ["ranks-sampled"])


def test_the_points_of_a_chart_thin_out_and_miss_no_stall(tmp_path):
    rows = log(20_000, other=at(20_000, 15_001, 900))
    run = run_of(tmp_path, [rows[:50]])
    follower, series, points = Follower(run), Series(), []
    for start in range(50, 20_000, 3_990):
        steps.append(run.processes()[0].steps, rows[start : start + 3_990].tobytes())
        points += series.new_points(follower.refresh().lead, None)
    numbers = [point.step for point in points]
    assert (numbers[:3], numbers == sorted(set(numbers))) == ([1, 2, 3], True)
    assert len(points) < 800 < 19_800 < numbers[-1]
    (stalled,) = [point for point in points if point.metrics["envprof/step/max_ms"] > 900]
    assert 15_001 <= stalled.step < 15_152
    assert stalled.metrics["envprof/phase/forward_ms"] == pytest.approx(3)
