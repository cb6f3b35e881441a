"""However the job ends, it ends as it would have, and what can be saved is."""

import signal
import time

import pytest

from tests.jobs import TRAINING, calls

IN_WINDOW, AFTER_WINDOW = 3, 8
ON_SIGTERM = {"save_on_sigterm": True}


def ending_at(step, statement):
    return f"""
def end(step):
    if step == {step}:
        {statement}
train(20, end)
"""


def scheduled(process):
    return [window for window in process["windows"] if window["name"] != "startup"]


@pytest.mark.parametrize("step", [IN_WINDOW, AFTER_WINDOW])
@pytest.mark.parametrize(
    ("statement", "exit_status", "status"),
    [
        ("model(torch.ones(3))", 1, "failed"),
        ("sys.exit(3)", 3, "finished"),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "failed"),
    ],
    ids=["exception", "exit", "ctrl-c"],
)
def test_ordinary_endings(both, step, statement, exit_status, status):
    result = both(TRAINING, ending_at(step, statement), status=exit_status)
    process = result.process
    assert (process["status"], process["steps"]["count"]) == (status, step)
    (window,) = scheduled(process)
    assert (window["steps"], window["complete"]) == (([2], False) if step == IN_WINDOW else ([2, 3, 4], True))
    assert calls(process, "aten::addmm") == 2 * len(window["steps"])
    if status == "failed":
        assert result.stderr.startswith("Traceback")


@pytest.mark.parametrize(
    ("statement", "exit_status"),
    [
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
        ("os._exit(7)", 7),
    ],
    ids=["sigterm", "sigkill", "os._exit"],
)
def test_a_window_survives_a_death_right_after_it(both, statement, exit_status):
    result = both(TRAINING, ending_at(5, statement), status=exit_status)
    (process,) = result.rebuilt()["processes"]
    assert process["status"] == "unfinished"
    assert [window["steps"] for window in process["windows"]] == [[0], [2, 3, 4]]
    assert calls(process, "aten::addmm") == 6


def test_sigterm_kills_a_job_stuck_in_native_code_and_its_steps_survive(jobs):
    job = jobs.start(TRAINING, "train(50)\ntime.sleep(2)\nprint(flush=True)\nimport ctypes\n", STUCK)
    job.stdout.readline()
    job.stdout.readline()
    time.sleep(0.5)
    job.terminate()
    (process,) = jobs.wait(job, -signal.SIGTERM).rebuilt()["processes"]
    assert (process["status"], process["steps"]["count"]) == ("unfinished", 50)


STUCK = """
mutex = ctypes.create_string_buffer(64)
for _ in range(2):
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)  # for ever, holding the GIL
"""
TERMINATE = "os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)"


def test_save_on_sigterm(both):
    result = both(TRAINING, ending_at(4, TERMINATE), options=ON_SIGTERM, status=-signal.SIGTERM)
    assert (result.process["status"], result.process["steps"]["count"]) == ("terminated", 4)
    assert [window["steps"] for window in scheduled(result.process)] == [[2, 3]]
    assert "SIGTERM" in (result.run_path / "report.txt").read_text()


def test_save_on_sigterm_waits_for_backward_to_end(both):
    hook = "model[0].weight.register_hook(lambda _: os.kill(os.getpid(), signal.SIGTERM))"
    script = f"train(10**6, lambda step: step == 3 and {hook})"
    result = both(TRAINING, script, options=ON_SIGTERM, status=-signal.SIGTERM)
    assert result.process["status"] == "terminated"
    assert 2 in scheduled(result.process)[0]["steps"]


OWN_HANDLER = """
import signal
def handler(number, frame):
    print("handled", int(found))
    if callable(found):
        found(number, frame)
found = signal.signal(signal.SIGTERM, handler)
"""


@pytest.mark.parametrize("order", [(OWN_HANDLER, TRAINING), (TRAINING, OWN_HANDLER)], ids=["before", "after"])
def test_the_jobs_sigterm_handler_wins(both, order):
    result = both(*order, ending_at(3, "signal.raise_signal(signal.SIGTERM)"), options=ON_SIGTERM)
    assert "handled 0" in result.stdout
    assert (result.process["status"], result.process["steps"]["count"]) == ("finished", 20)


def test_a_handler_that_restores_the_default_and_dies_still_saves(both):
    handler = """
    def handler(number, frame):
        print("cleaning up", flush=True)
        signal.signal(number, found)
        os.kill(os.getpid(), number)
    found = signal.signal(signal.SIGTERM, handler)
    """
    result = both(TRAINING, handler, ending_at(3, TERMINATE), options=ON_SIGTERM, status=-signal.SIGTERM)
    assert result.process["status"] == "terminated"


@pytest.mark.parametrize("call", ["execv(sys.executable, command)", "execlp('python', *command)"])
def test_a_job_that_becomes_another_program_keeps_its_steps_and_has_a_report(both, call):
    script = f"""
    command = [sys.executable, "-c", "print('replaced'); raise SystemExit(3)"]
    os.environ["PATH"] = os.pathsep.join(["/nowhere", os.path.dirname(sys.executable)])
    train(30)
    try:
        os.execv("/nowhere/python", command)
    except FileNotFoundError:
        train(30)
    os.{call}
    """
    result = both(TRAINING, script, status=3)
    assert (result.process["status"], result.process["steps"]["count"]) == ("finished", 60)
    assert (result.run_path / "report.html").exists()


@pytest.mark.parametrize("leave", ["sys.exit", "os._exit"])
def test_a_daemonised_job_keeps_its_steps_and_has_a_report(both, leave):
    script = f"""
    import psutil
    train(20)
    first = psutil.Process()
    if os.fork():
        {leave}(0)
    os.setsid()
    if os.fork():
        os._exit(0)
    os.chdir("/")
    try:
        while first.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass
    train(40)
    {leave}(0)
    """
    result = both(TRAINING, script)
    assert [process["steps"]["count"] for process in result.summary["processes"]] == [20, 40]
    assert (result.run_path / "report.html").exists()
