"""`envprof capture` and `capture_slow`."""

import itertools

import pytest

from envprof.capture.collectors.slow_steps import Slowing
from envprof.capture.windows.plan import Plan
from envprof.schedule import schedule
from envprof.store import requests
from envprof.store.folder import RunFolder
from tests.rules.running import STEERED, Job, command

MS = 1_000_000
UNTIL_TOLD = """
wait_until("go")
while not told("end"):
    train(5, lambda step: time.sleep(0.02))
"""


def names(plan, steps):
    return {step: wanted.name for step in steps if (wanted := plan.window_for(step))}


def usual_plan():
    return Plan(schedule(skip_first=1, wait=0, warmup=1, active=3, repeat=1), startup=False)


def test_an_extra_window_takes_its_steps_and_leaves_the_schedule_the_rest():
    plan = usual_plan()
    plan.window_for(0)
    plan.add("later", 8, 2)
    plan.add("sooner", 3, 1)
    plan.add("overlapping", 9, 1)
    expected = {2: "from-step-2", 3: "sooner", 4: "from-step-4", 8: "later", 9: "later", 10: "overlapping"}
    assert names(plan, range(1, 20)) == expected


def test_an_extra_window_begins_late_and_goes_when_the_numbering_restarts():
    plan = usual_plan()
    plan.add("late", 7, 2)
    plan.add("stale", 30, 2)
    assert names(plan, range(10, 20)) == {10: "late", 11: "late"}
    assert set(names(plan, range(40)).values()) == {"from-step-2"}


def triggers(*stretches):
    """Stretches are (steps, milliseconds)."""
    slowing = Slowing(1.5)
    durations = itertools.chain.from_iterable([ms and int(ms * MS)] * steps for steps, ms in stretches)
    return [step for step, duration_ns in enumerate(durations) if slowing.add(step, duration_ns)]


@pytest.mark.parametrize(
    ("stretches", "expected"),
    [
        ([(200, 50)], []),
        ([(100, 50), (100, 70)], []),
        ([(100, 50), (200, 80)], [109]),
        ([(100, 50), (100, 80), (100, 130)], [109, 209]),
        ([(100, 50), (50, 80), (100, 50), (50, 80)], [109, 259]),
        ([(19, 50), (1, 5000)] * 10, []),
        ([(100, 50), (5, 500), (100, 50)], []),
        ([(100, 0.1), (100, 1), (100, 0.1)], []),
        ([(100, 50), (50, None), (50, 50)], []),
        ([(20, 100), (100, 50), (20, 80)], [129]),
        ([(5, 50 + n) for n in range(35)], [144]),
    ],
    ids=[
        "steady",
        "below",
        "once",
        "twice",
        "relapse",
        "stalls",
        "hiccup",
        "brief",
        "recorded",
        "warm-up",
        "drift",
    ],
)
def test_when_steps_count_as_slower(stretches, expected):
    assert triggers(*stretches) == expected


def test_capture_slow_records_a_window_and_then_stops(tmp_path, capsys):
    script = """
    from envprof.capture.collectors import slow_steps
    slow_steps.MAX_WINDOWS = 1
    slow_steps.Slowing.add = lambda self, step, duration_ns: step in (29, 49)  # whatever the clock says
    train(62, lambda step: step >= 25 and torch.randn(200, 200).sort())
    """
    with Job(tmp_path, STEERED, script, capture_slow=2.5) as job:
        job.finish()
    (process,) = job.summary()["processes"]
    healthy, slow = process["windows"][1:]
    assert (healthy["steps"], healthy["in_tables"], slow["in_tables"]) == ([2, 3, 4], True, False)
    assert (slow["name"], slow["steps"]) == ("slow-31", [31, 32, 33])
    assert [message["id"] for message in process["messages"]] == ["capture-slow-limit"]
    (comparison,) = process["live"]["comparisons"]
    assert [each["calls_before"] for each in comparison["operators"] if each["name"] == "aten::sort"] == [0]
    assert "Changes in a step, against steps 2-4" in command(capsys, "report", job.run)[1]


def test_capture_says_why_a_job_cannot_record(tmp_path, capsys):
    with Job(tmp_path, STEERED, UNTIL_TOLD, profiler="simple") as job:
        job.wait_for(lambda summary: summary["processes"])
        status, _, err = command(capsys, "capture", job.run)
        assert (status, "has not ended a step yet" in err) == (2, True)
        job.note("go")
        job.wait_for_steps(5)
        (job.run / "requests").mkdir()
        (job.run / "requests" / "damaged.json").write_text('{"first_step": ')
        status, _, err = command(capsys, "capture", job.run.parent)
        assert (status, err) == (2, "envprof: the job: cannot record: profiler simple has no windows\n")
        job.note("end")
        (result,) = job.finish()
    assert "internal-error" not in result.stderr
    status, _, err = command(capsys, "capture", job.run)
    assert (status, "is not running (finished)" in err) == (2, True)


def test_capture_ignores_an_earlier_attempts_request_and_notices_the_end(tmp_path, capsys):
    (tmp_path / "runs" / "job").mkdir(parents=True)
    requests.write_request(
        RunFolder(tmp_path / "runs" / "job"), requests.Request(first_step=7, steps=1, lead_steps=9)
    )
    script = """
    train(12)
    while len(os.listdir(os.path.join(os.path.dirname(__file__), "runs/job/requests"))) < 2:
        time.sleep(0.05)
    """
    with Job(tmp_path, STEERED, script) as job:
        job.wait_for_steps(12)
        status, out, err = command(capsys, "capture", job.run)
        job.finish()
    assert (status, out.startswith("Asked the job of "), "ended before step" in err) == (2, True, True)
    assert [window["name"] for window in job.summary()["processes"][0]["windows"]] == [
        "startup",
        "from-step-2",
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["--steps", "0"], "--steps is 0"), (["--timeout", "nan"], "--timeout is nan"), ([], "is not a run")],
)
def test_bad_input(tmp_path, capsys, words, cause):
    status, _, err = command(capsys, "capture", tmp_path, *words)
    assert (status, cause in err, err.count("\n")) == (2, True, 1)
