import os
import time

import pytest

from envprof.capture.collectors.hangs import Silence
from tests.rules.running import STEERED, Job, finding

TICK_S = 0.25


def hangs_after(steps_s, tick_s=TICK_S):
    """For steps of these lengths, the seconds into each at which it first counts as a hang."""
    silence, found = Silence(), {}
    for step, length_s in enumerate(steps_s, 1):
        for tick in range(int(length_s / tick_s)):
            if silence.add(tick_s, step, step):
                found.setdefault(step, tick * tick_s)
    return found


@pytest.mark.parametrize(
    ("steps_s", "expected"),
    [
        ([0.5] * 20 + [60], {21: 10}),
        ([300, 1, 1, 1, 60], {5: 10}),
        ([1, 300], {}),
        ([30] * 20 + [200], {}),
        ([30] * 20 + [400], {21: pytest.approx(300, abs=1)}),
        (([0.5] * 50 + [40]) * 3 + [0.5, 200], {51: 10, 155: pytest.approx(80, abs=1)}),
    ],
    ids=["plain", "compiling first", "too early", "long steps", "long steps that stop", "checkpoints"],
)
def test_what_is_far_longer_than_usual(steps_s, expected):
    assert hangs_after(steps_s) == expected


def test_a_suspended_process_has_not_hung():
    silence = Silence()
    assert not any(silence.add(elapsed_s, 9, 9) for elapsed_s in (0.04, 3600, 0.04))


def test_a_pause_that_ends_is_no_hang_and_nor_is_evaluation(tmp_path):
    script = """
    import faulthandler
    faulthandler.dump_traceback_later(3)
    train(10)
    hangs.MIN_S = 1.5
    for _ in range(250):
        with torch.no_grad():
            model(torch.ones(8))
        time.sleep(0.01)
    train(10)
    threading.Thread(target=wait_until, args=("end",), name="helper").start()
    wait_until("resume")  # saving
    hangs.MIN_S = 1000
    train(10)
    """
    with Job(tmp_path, STEERED, script) as job:
        hang = finding(job.wait_for(lambda summary: finding(summary, "hang")), "hang")
        assert (hang["severity"], hang["chain"][0]["line"]) == ("warning", job.line("saving"))
        assert "the job is stuck at job.py:" in hang["message"]
        (stacks,) = job.run.glob("processes/*/stacks-*")
        written = stacks.read_text()
        assert [line.split()[1] for line in written.splitlines() if line.startswith("Thread")] == [
            "MainThread",
            "helper",
        ]
        job.note("resume")
        assert not finding(job.wait_for_steps(30), "hang")
        job.note("end")
        (result,) = job.finish()
    assert not finding(job.summary(), "hang")
    assert "[long-pause]" in result.stderr
    assert [path.read_text() for path in job.run.glob("processes/*/stacks-*")] == [written]
    assert "Timeout (0:00:03)!" in result.stderr


def test_native_code_that_keeps_the_gil_shows_as_silence(tmp_path):
    script = """
    import ctypes
    train(10)
    wait_until("stick")
    open(__file__ + ".stuck", "w").close()
    ctypes.PyDLL(None).sleep(1000)
    """
    with Job(tmp_path, STEERED, script) as job:
        assert not finding(job.wait_for_steps(10), "hang")
        job.note("stick")

        def after_an_hour(summary):
            for path in job.run.glob("processes/*/*"):
                os.utime(path, (time.time() - 3600,) * 2)
            return (tmp_path / "job.py.stuck").exists() and finding(summary, "hang")

        hang = finding(job.wait_for(after_an_hour), "hang")
    assert hang["message"] == "No step for 1.00 h: the job is silent after 10 steps"
    assert f"--pid {job.processes[0].pid}`" in hang["advice"]


def test_a_hang_that_ends_in_an_exception_is_in_the_jobs_own_report(tmp_path):
    script = """
    def time_out(module, inputs):
        wait_until("time out")  # waits
        raise RuntimeError("timed out")
    train(10)
    hangs.MIN_S = 0.5
    model[0].register_forward_pre_hook(time_out)
    try:
        train(1)
    finally:
        time.sleep(0.3)
    """
    with Job(tmp_path, STEERED, script) as job:
        job.wait_for(lambda summary: finding(summary, "hang"))
        job.note("time out")
        result = job.jobs.wait(job.processes[0], status=1)
    hang = finding(job.summary(), "hang")
    assert (hang["severity"], hang["message"] in result.stderr) == ("critical", True)
    assert f"line {job.line('waits')}, in time_out" in next(job.run.glob("processes/*/stacks-*")).read_text()


def test_a_worker_whose_training_has_returned_is_idle(tmp_path):
    script = """
    from concurrent.futures import ThreadPoolExecutor
    hangs.MIN_S = 1
    with ThreadPoolExecutor(1) as worker:
        worker.submit(train, 30, lambda step: time.sleep(0.01)).result()
        time.sleep(3)
    """
    with Job(tmp_path, STEERED, script) as job:
        job.finish()
    assert job.summary()["processes"][0]["steps"]["count"] == 30
    assert list(job.run.glob("processes/*/stacks-*")) == []
