"""The rules across ranks, on made-up summaries and traces."""

import pytest

from envprof.analysis.ranks import collectives
from envprof.reader import merge
from envprof.reader.load import load_summary
from envprof.report.html.heat import heat_map
from envprof.store.samples import Frame
from envprof.summary.findings import Finding, Location
from envprof.summary.live import Hang, Line, Live, Pace, Thread
from envprof.summary.run import Process, Steps, Summary
from tests.tracefile.builders import PUBLIC, kernel, region, save

USUAL_MS = {"data": 5, "forward": 30, "backward": 55, "optimizer": 5, "other": 5}
SAVE, LOG, BARRIER = (Location(file="/job/train.py", line=line, function="main") for line in (10, 20, 30))


def rank(number, size=2, *, waiting=5, queued=0, error=0, longest=0, lines=(), more=None, **fields):
    """Times are milliseconds; `more` adds to the usual phases."""
    own_us = {phase: 1000.0 * (ms + (more or {}).get(phase, 0)) for phase, ms in USUAL_MS.items()}
    step_us = sum(own_us.values()) + 1000 * waiting
    pace = Pace(
        source="clocks",
        steps=100,
        step_us=step_us,
        waiting_us=1000 * waiting,
        waiting_error_us=1000 * error,
        queued_us=1000 * queued,
        own_us=own_us,
        lines=[Line(chain=[place], phase="other", step_us=1000 * ms) for place, ms in lines],
        waits_at=[BARRIER],
    )
    steps = Steps(count=100, median_us=step_us, max_us=step_us + 1000 * longest)
    defaults = {"status": "finished", "host": "node", "device": "cpu", "live": Live(pace=pace)}
    return Process(rank=number, world_size=size, steps=steps, **defaults | fields)


def findings(*processes, own=()):
    parts = [Summary(processes=[p], findings=[f for f in own if f.rank == p.rank]) for p in processes]
    return merge.merged(parts).findings


def stall(number, location):
    return Finding(
        id="stall",
        severity="warning",
        message="Stalls",
        advice="Move",
        share=0.3,
        rank=number,
        location=location,
    )


def test_the_straggler_its_phase_and_the_line_that_its_peers_lack():
    slow = rank(1, more={"other": 130}, lines=[(LOG, 80), (SAVE, 50)])
    (found,) = findings(rank(0, waiting=55, more={"other": 80}, lines=[(LOG, 80)]), slow)
    assert (found.id, found.rank, found.location, found.share) == ("straggler", 1, SAVE, 50 / 235)
    assert found.message == (
        "Rank 1 holds up the others for 50.0 ms a step (21%): it spends 50.0 ms more outside the model"
    )


def test_a_slow_node_is_named_with_all_its_ranks():
    slow = {"forward": 10, "backward": 18, "optimizer": 2}
    ranks = [rank(n, 16, waiting=35, host="a") for n in range(8)]
    (found,) = findings(*ranks, *(rank(n, 16, more=slow, host="b") for n in range(8, 16)))
    assert (found.rank, found.other_ranks) == (8, list(range(9, 16)))
    assert found.message.startswith("Rank 8 on b holds up")
    assert "spread over the phases" in found.message


def test_a_starved_host_is_a_straggler():
    (found,) = findings(rank(0, waiting=65), rank(1, queued=60, more={"forward": 60}, host="busy"))
    assert (found.rank, "for a core" in found.message) == (1, True)


@pytest.mark.parametrize(
    "ranks",
    [
        [rank(0), rank(1)],
        [rank(0, waiting=80), rank(1, waiting=80)],
        [rank(0), rank(1, more={"data": 50})],
        [rank(0, waiting=12), rank(1, more={"data": 7})],
        [rank(0, waiting=35), rank(1, more={"forward": 10, "backward": 20})],
        [rank(0, waiting=65), rank(1, queued=60, more={"forward": 60})],
        [rank(0, waiting=55), rank(1, more={"other": 50}, longest=5000)],
        [rank(0, waiting=35, error=8), rank(1, more={"other": 30}, error=8)],
        [rank(0, 4, waiting=55), *(rank(n, 4, more={"data": 50 + n}) for n in (1, 2, 3))],
        [rank(0, waiting=55), rank(1, more={"data": 50}), rank(0, attempt=1), rank(1, attempt=1)],
    ],
    ids=[
        "equal",
        "slow network",
        "nobody waits for it",
        "slight",
        "two cores of one host",
        "chance on a busy host",
        "one long step",
        "few samples",
        "one quick rank",
        "an earlier attempt",
    ],
)
def test_no_straggler(ranks):
    assert findings(*ranks) == []


def test_a_stall_at_a_collective_goes_if_another_rank_explains_it_and_else_says_what_it_is():
    assert findings(rank(0), rank(1), own=[stall(0, SAVE), stall(1, BARRIER)]) == [stall(0, SAVE)]
    (found,) = findings(rank(0), rank(1), own=[stall(1, BARRIER)])
    assert found.advice.startswith("This line waits for the other ranks")


def test_a_waiting_rank_keeps_only_what_is_its_own():
    ranks = rank(0, waiting=205, more={"other": 100}, lines=[(LOG, 100)]), rank(1, more={"data": 300})
    kept = findings(*ranks, own=[stall(0, LOG), stall(0, BARRIER), stall(0, None)])
    assert [(found.id, found.location) for found in kept] == [("straggler", None), ("stall", LOG)]


def hung(number, place, collective=None, size=4):
    threads = [Thread(name="MainThread", chain=[place], innermost=place)]
    hang = Hang(step=7, length_us=60e6, collective=collective, threads=threads, stacks="stacks-1.txt")
    return rank(number, size, status="running", live=Live(hang=hang), path=f"processes/{number}")


def test_a_hang_names_the_rank_that_is_not_in_the_collective():
    (found,) = findings(hung(2, SAVE), *(hung(n, BARRIER, "barrier") for n in (0, 1, 3)))
    assert (found.id, found.rank, found.location) == ("hang", 2, SAVE)
    assert found.message == (
        "No step for 1.00 min: rank 2 stuck at train.py:10 in step 7; "
        "ranks 0-1, 3 waiting in barrier at train.py:30 in step 7"
    )
    assert "processes/2/stacks-1.txt" in found.advice


@pytest.mark.parametrize(
    ("last", "blamed", "words"),
    [
        ([rank(2, 3)], 2, "a rank that has left"),
        ([hung(2, LOG, "all_reduce", 3)], 2, "different collectives"),
        ([hung(2, BARRIER, "barrier", 3)], 0, "check the network"),
        ([], 0, "those that are missing"),
    ],
)
def test_a_hang_of_ranks_that_all_wait(last, blamed, words):
    (found,) = findings(*(hung(n, BARRIER, "barrier", 3) for n in (0, 1)), *last)
    assert (found.rank, words in found.advice) == (blamed, True)


def test_which_stacks_wait_for_other_ranks(tmp_path):
    (script := tmp_path / "job.py").write_text("work.wait()\ntime.sleep(1)  # not work.wait()\n")
    call, sleep = Frame(str(script), 1, "main"), Frame(str(script), 2, "main")
    c10d = "/env/site-packages/torch/distributed/distributed_c10d.py"
    assert collectives.collective([call]) == "wait()"
    assert collectives.collective([sleep]) is None
    assert collectives.collective([call, Frame("/usr/lib/python3.11/threading.py", 320, "wait")]) is None
    assert collectives.collective(
        [sleep, Frame(c10d, 1, "all_gather_object"), Frame(c10d, 2, "all_gather")]
    ) == ("all_gather_object")


def traced(folder, computes_ms, clock_offset_us=10**9):
    """Four steps in which each rank computes for so long, and then waits for the slowest."""
    for number, compute_ms in enumerate(computes_ms):
        step_us, events = 1000 * max(computes_ms) + 2000, []
        for step in range(4):
            start, compute_us = number * clock_offset_us + step * step_us, 1000 * compute_ms
            events += [region(f"ProfilerStep#{step}", start, step_us), kernel("gemm", start, compute_us)]
            events += [kernel("ncclKernel_AllReduce", start + compute_us, step_us - compute_us - 1, stream=9)]
        info = {"rank": number, "world_size": len(computes_ms)}
        save(folder, events, f"{number}.json", distributedInfo=info)
    return [found for found in load_summary([folder]).findings if found.id == "straggler"]


def test_a_slow_device_is_found_in_traces_whose_clocks_disagree(tmp_path):
    (found,) = traced(tmp_path, [50, 51, 80, 50])
    assert (found.rank, found.evidence[0].value) == (2, 30_000)
    assert "its kernels take 30.0 ms longer" in found.message
    assert traced(tmp_path, [50, 51, 54, 50]) == []


@pytest.mark.skipif(not PUBLIC.exists(), reason="the public traces are absent")
def test_the_public_job_of_eight_ranks():
    summary = load_summary([PUBLIC / "dlrm-8rank"])
    idle, first = summary.findings[:2]
    assert (idle.id, idle.severity, first.severity) == ("device-idle", "critical", "warning")
    # Rank 7's collectives take 1,746 us, and the median of the others' 6,251 us.
    assert (first.id, first.rank, first.evidence[0].value) == ("straggler", 7, 4505)
    assert "This rests on 1 step" in first.advice
    assert all(found.rank == 7 for found in summary.findings if found.severity != "info")
    heat = heat_map(summary)
    assert (len(heat.rows), heat.columns[-1], heat.rows[7].patches[-1].text) == (8, "waiting", "1.75 ms")


@pytest.mark.parametrize(("steps", "late_ms", "named"), [(3, 10, []), (12, 10, [1]), (3, 60, [1])])
def test_a_few_steps_on_a_host_must_leave_no_doubt(tmp_path, steps, late_ms, named):
    step_us = 1000 * (32 + late_ms)
    for number, wait_us in enumerate([1000 * (1 + late_ms), 1000]):
        events = [region(f"ProfilerStep#{step}", step * step_us, step_us) for step in range(steps)]
        events += [
            region("gloo:all_reduce", (n + 1) * step_us - wait_us, wait_us - 1, tid=2) for n in range(steps)
        ]
        save(tmp_path, events, f"{number}.json", distributedInfo={"rank": number, "world_size": 2})
    assert [found.rank for found in load_summary([tmp_path]).findings if found.id == "straggler"] == named
