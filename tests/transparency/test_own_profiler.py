"""The job's own profiler gives what it would alone; ours yields, keeps what it had and says so."""

import pytest

from tests.builds import needs_kineto
from tests.jobs import TRAINING, calls, message_ids

THEIRS = """
import json, queue, warnings
os.environ["KINETO_LOG_LEVEL"] = "6"  # its lines hold the time
warnings.simplefilter("ignore")

def theirs(make=torch.autograd.profiler.profile, **arguments):
    x = torch.ones(4, 4)
    with make(**arguments) as profile:
        for _ in range(3):
            x @ x
    profile.export_chrome_trace("theirs.json")
    trace = json.load(open("theirs.json"))
    names = [event.get("name") for event in (trace if isinstance(trace, list) else trace["traceEvents"])]
    print(names.count("aten::mm"), counts(profile))

def counts(profile):
    return sorted((event.key, event.count) for event in profile.key_averages() if "aten::" in event.key)

def warm_up():
    with torch.autograd.profiler.profile(use_kineto=True):
        pass

def kineto():
    theirs(use_kineto=True)
"""


def check_yielded(process, kept_steps):
    assert "job-profiler" in message_ids(process)
    assert process["steps"]["count"] == 8
    scheduled = [window for window in process["windows"] if window["name"].startswith("from-step")]
    assert [step for window in scheduled for step in window["steps"]] == kept_steps


def test_before_ours(both):
    result = both(TRAINING, THEIRS, "kineto()\ntrain(8)")
    check_yielded(result.process, [])
    assert "[job-profiler]" in result.stderr


@pytest.mark.parametrize(
    "start",
    ["theirs(torch.profiler.profile, with_stack=True)", "theirs(torch.autograd.profiler_legacy.profile)"],
)
def test_during_ours(both, start):
    script = f"import torch.autograd.profiler_legacy\ntrain(8, lambda step: step == 4 and {start})"
    process = both(TRAINING, THEIRS, script).process
    check_yielded(process, [2, 3])
    assert calls(process, "aten::addmm") == 4


def test_after_ours(both):
    process = both(TRAINING, THEIRS, "train(8, lambda step: step == 6 and kineto())").process
    assert calls(process, "aten::addmm") == 6


def test_scheduled_around_the_loop_inside_an_open_range(both):
    script = """
    def show(profile):
        print(counts(profile))
    outer = torch.profiler.record_function("outer").__enter__()
    schedule = torch.profiler.schedule(wait=3, warmup=1, active=2)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=show) as profile:
        train(8, lambda step: (profile.step(), step == 4 and outer.__exit__(None, None, None)))
    """
    check_yielded(both(TRAINING, THEIRS, script).process, [])


ON_A_WAITING_THREAD = """
# Kineto complains when it is first used off the main thread.
if "PROF_OPTIONS" not in os.environ:
    warm_up()
requests, answers = queue.Queue(), queue.Queue()
def serve():
    requests.get()
    answers.put(kineto())
def ask(step):
    if step == 4:
        requests.put(None)
        answers.get()
"""


@needs_kineto
def test_on_another_thread_while_the_main_thread_waits_for_it(both):
    script = "threading.Thread(target=serve).start()\ntrain(8, ask)"
    process = both(TRAINING, THEIRS, ON_A_WAITING_THREAD, script).process
    check_yielded(process, [2, 3])


def test_on_the_main_thread_while_another_trains(both):
    script = """
    reached, started = threading.Event(), threading.Event()
    def during(step):
        if step == 4:
            reached.set()
            while not started.wait(0.01):
                with torch.no_grad():
                    model(torch.ones(8))
    thread = threading.Thread(target=train, args=(8, during))
    thread.start()
    reached.wait()
    kineto()
    started.set()
    thread.join()
    """
    check_yielded(both(TRAINING, THEIRS, script).process, [2, 3])


def test_while_the_thread_with_our_window_cannot_answer(jobs):
    script = (
        TRAINING,
        THEIRS,
        ON_A_WAITING_THREAD,
        "threading.Thread(target=train, args=(8, ask)).start()\nserve()",
    )
    env = {"MALLOC_PERTURB_": "165"}
    result = jobs.run(*script, env=env)
    assert result.stdout == jobs.run(*script, env=env, options=False).stdout
    assert "window-lost" in message_ids(result.process)
    assert result.process["steps"]["count"] == 8
