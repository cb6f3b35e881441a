"""The command on real jobs. No assertion rests on how long anything took."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from envprof.cli import main
from tests.jobs import TRAINING
from tests.tune.tuning import wait_until

ONE_FIX = ("--only", "anomaly-off")
# The job gives tune its clock, on which a step takes 30 ms with anomaly detection and 10 ms without.
SLOW_IF_DETECTING = """
torch.autograd.set_detect_anomaly(True)
now_ns = 0
sys.modules["envprof.tune.inside.gate"].Gate._now_ns = lambda gate: now_ns
def during(step):
    global now_ns
    now_ns += 30_000_000 if torch.is_anomaly_enabled() else 10_000_000
"""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--yes"], "no command"),
        (["--yes", "--only", "magic", "--", "true"], "there is no fix"),
        (["--yes", "--steps", "3", "--", "true"], "--steps is 3"),
        (["--yes", "--budget", "nan", "--", "true"], "--budget is nan"),
        (["--yes", "--", "train.py"], "put python before"),
        (["--", "true"], "pass --yes"),
    ],
)
def test_bad_input_is_one_line(arguments, cause, capsys):
    assert main(["tune", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_it_asks_first_and_imports_no_torch(tmp_path):
    code = "import sys, envprof.cli; print(envprof.cli.main(sys.argv[1:]), 'torch' in sys.modules)"
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    command = [sys.executable, "-c", code, "tune", "--", "touch", "ran"]
    done = subprocess.run(command, cwd=tmp_path, stdin=theirs, capture_output=True, text=True)
    os.close(ours)
    os.close(theirs)
    assert (done.stdout, "several times" in done.stderr) == ("1 False\n", True)
    assert not (tmp_path / "ran").exists()


def test_it_measures_a_fix_and_stops_before_any_saving(tuner):
    script = """
        import atexit, pathlib, subprocess
        def mark(name):
            os.mkdir(name)
        daemon = "import os, time; os.fork() and os._exit(0); open(f'pid-{os.getpid()}', 'w'); time.sleep(99)"
        subprocess.run([sys.executable, "-S", "-c", daemon], start_new_session=True)
        assert os.environ["WANDB_MODE"] == "disabled"
        atexit.register(mark, "exit-hook")
        signal.signal(signal.SIGTERM, lambda *_: mark("handler"))
        def each_step(step):
            during(step)
            torch.save(model.state_dict(), "model.pt")
        try:
            train(15, each_step)
            pathlib.Path("result.txt").write_text("new")
        finally:
            mark("finally")
    """
    tuner.write(TRAINING, SLOW_IF_DETECTING, script)
    (tuner.folder / "model.pt").write_text("old")
    found = tuner.run(*ONE_FIX)
    (trial,) = found["trials"]
    assert (trial["fix"], trial["verdict"], trial["results"]) == ("anomaly-off", "gain", "identical")
    assert (trial["speedup"], trial["baseline_step_us"], trial["steps"]) == (3, 30_000, 10)
    lines = (tuner.folder / "job.py").read_text().splitlines()
    assert lines[trial["edit"]["location"]["line"] - 1] == "torch.autograd.set_detect_anomaly(True)"
    assert (found["baseline"]["steps"], found["best"]["fixes"][0]) == (15, "anomaly-off")
    left = {file.name for file in tuner.folder.iterdir() if not file.name.startswith("pid-")}
    assert left == {"job.py", "model.pt"}
    assert (tuner.folder / "model.pt").read_text() == "old"


def test_a_trial_that_crashes_is_a_row(tuner):
    script = """
        import atexit
        atexit.register(os.mkdir, "exit-hook")
        torch.autograd.set_detect_anomaly(True)
        def during(step):
            if step == 2 and not torch.is_anomaly_enabled():
                raise MemoryError("too much")
        train(99, during)
    """
    tuner.write(TRAINING, script)
    found = tuner.run(*ONE_FIX, "--steps", "12")
    assert [(row["verdict"], row["reason"]) for row in found["trials"]] == [
        ("failed", "ran out of memory: MemoryError: too much")
    ]
    assert found["best"] is None
    assert not (tuner.folder / "exit-hook").exists()


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        (["print('hello')"], "made no steps"),
        (["raise KeyError('lr')"], "without any fix, the command crashed: KeyError: 'lr'"),
        ([TRAINING, "train(3)"], "made only 3 steps"),
    ],
)
def test_a_command_that_cannot_be_timed(tuner, sources, cause):
    tuner.write(*sources)
    assert cause in tuner.run(status=2)


def test_the_budget_ends_a_job_that_never_steps(tuner):
    tuner.write("import time; time.sleep(900)")
    assert "raise --budget" in tuner.run("--budget", "0.5", status=2)


def test_ctrl_c_prints_what_is_known_and_ends_the_ranks(tuner):
    script = """
        torch.distributed.init_process_group("gloo")
        torch.autograd.set_detect_anomaly(True)
        def during(step):
            if step == 3 and not torch.is_anomaly_enabled():
                open("stuck", "w").close()
                time.sleep(900)
        train(99, during)
    """
    tuner.write(TRAINING, script)
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1")
    process = tuner.start(*ONE_FIX, "--steps", "12", python=launcher)
    wait_until(lambda: (tuner.folder / "stuck").exists() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    found = tuner.wait(process, status=130)
    assert (found["baseline"]["ranks"], found["trials"][0]["reason"]) == (2, "interrupted")
    assert len(tuner.pids()) == 4


def test_no_process_outlives_a_tune_that_is_killed(tuner):
    tuner.write("import time; os.fork(); note_pid(); time.sleep(900)")
    process = tuner.start()
    wait_until(lambda: len(tuner.pids()) == 2)
    process.kill()
    process.communicate()
    wait_until(lambda: not tuner.alive())


def test_a_profiled_job_imports_nothing_of_tune(jobs):
    script = "train(3); print([name for name in sys.modules if name.startswith('envprof.tune')])"
    assert jobs.run(TRAINING, script).stdout.splitlines()[-1] == "[]"
