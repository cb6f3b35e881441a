"""A signal handler raises while a window is saved. The job gets its exception, and nothing is lost."""

import json
import signal

import pytest

from tests.jobs import TRAINING, calls, message_ids

# Each child is interrupted at one more of envprof's lines, in the hook that ends the window's last step.
EVERY_LINE = """
import json, multiprocessing, envprof
import envprof.finish.ending  # once, rather than in each child
from envprof.capture import dispatch
OWN = os.path.dirname(envprof.__file__)
def timed_out(number, frame):
    raise TimeoutError
signal.signal(signal.SIGALRM, timed_out)
SIGNALS = [(signal.SIGINT, KeyboardInterrupt), (signal.SIGALRM, TimeoutError)]

def attempt(target, lines):
    seen = set()
    (number, expected), raised = SIGNALS[target % 2], []
    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(OWN):
            return None
        if event == "line" and (seen or frame.f_code.co_name == "_follow_step_rule"):
            place = frame.f_code.co_filename, frame.f_lineno
            if place not in seen:
                seen.add(place)
                if len(seen) == target:
                    signal.raise_signal(number)
        return trace
    Descent(model.parameters())
    try:
        train(5, lambda step: step == 4 and sys.settrace(trace))
    except expected:
        raised.append(True)
    sys.settrace(None)
    lines.value = len(seen)
    train(3)
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGALRM)
    sys.exit(0 if len(raised) == (target > 0) and handlers == (signal.default_int_handler, timed_out) else 1)

context = multiprocessing.get_context("fork")
lines = context.Value("i")
def run(target):
    (child := context.Process(target=attempt, args=(target, lines))).start()
    child.join()
    return child.exitcode
statuses = [run(0)]
statuses += [run(target) for target in range(int(sys.argv[2]), lines.value - int(sys.argv[1]), 5)]
print(json.dumps(statuses))
"""


@pytest.mark.parametrize("first", "12345")  # each takes every fifth line
def test_at_every_line_of_closing_and_saving(jobs, first):
    # The last lines only return from the hook, after the handlers have been put back.
    result = jobs.run(TRAINING, EVERY_LINE, args=["45", first], options={"quiet": True})
    statuses = json.loads(result.stdout.splitlines()[-1])
    assert len(statuses) > 300 / 5
    assert (set(statuses), result.stderr) == ({0}, "")
    folders = sorted(result.run_path.glob("processes/*"))
    children = [json.loads((folder / "summary.json").read_text())["processes"][0] for folder in folders]
    children = [child for child in children if child["steps"]["count"]]
    assert len(children) == len(statuses)
    for child in children:
        assert (child["steps"]["count"], calls(child, "aten::addmm"), message_ids(child)) == (8, 6, [])
        assert [(window["steps"], window["complete"]) for window in child["windows"]][-1] == ([2, 3, 4], True)


INTERRUPT_THE_SAVE = """
from envprof.capture.backends import legacy_trace
from envprof.capture.backends import pytorch
def interrupt_once(module):
    finish = module.finish_trace
    def interrupted(*args, **kwargs):
        module.finish_trace = finish
        signal.raise_signal(signal.SIGINT)
        return finish(*args, **kwargs)
    module.finish_trace = interrupted
def interrupt_the_save():
    interrupt_once(legacy_trace if torch.version.cuda else pytorch)
"""


@pytest.mark.parametrize(
    ("action", "steps"),
    [("interrupt_the_save()", [2, 3, 4]), ("(interrupt_the_save(), os.fork() or os._exit(0))", [2, 3])],
    ids=["at the end of its steps", "at a fork"],
)
def test_an_uncaught_interrupt_ends_the_job_with_its_report(jobs, action, steps):
    script = f"train(50, lambda step: step == 4 and {action})"
    result = jobs.run(TRAINING, INTERRUPT_THE_SAVE, script, status=-signal.SIGINT)
    assert (result.process["status"], message_ids(result.process)) == ("failed", [])
    assert calls(result.process, "aten::addmm") == 2 * len(steps)


def test_an_interrupt_at_exit_still_leaves_the_report(jobs):
    result = jobs.run(TRAINING, INTERRUPT_THE_SAVE, "train(4)\ninterrupt_the_save()", status=None)
    assert calls(result.process, "aten::addmm") == 4


def test_the_systems_handlers_and_flags_stay_the_jobs(both):
    script = """
    import ctypes, faulthandler
    signal.signal(signal.SIGUSR1, print)
    signal.siginterrupt(signal.SIGUSR1, False)
    faulthandler.register(signal.SIGINT, chain=True)
    def actions():
        found = [ctypes.create_string_buffer(512) for _ in range(2)]
        for number, action in zip((signal.SIGUSR1, signal.SIGINT), found):
            ctypes.CDLL(None).sigaction(number, None, action)
        return [(action.raw[:8], action.raw[136:140]) for action in found]  # the handler, and the flags
    before = actions()
    train(8)
    print(actions() == before)
    """
    assert both(TRAINING, script).stdout.endswith("True\n")
