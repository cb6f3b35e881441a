"""Memory and disk stay bounded whatever the job does."""

import gzip

import pytest

from tests.jobs import TRAINING, calls, message_ids

MAX_EXTRA_BYTES = 500e6
PEAK = """
import atexit, os, re
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
def churn(operators):
    x = torch.ones(1)
    for _ in range(operators):
        x.neg_()
"""
# Exit hooks run in reverse, and envprof's is registered before the script starts.
REPORT_PEAK = """
import envprof.bootstrap
base = peak()
envprof.bootstrap.exit_hooks.insert(0, lambda: print(peak() - base))
"""


def run_bounded(jobs, script, **options):
    result = jobs.run(TRAINING, PEAK, REPORT_PEAK, script, options=options)
    assert int(result.stdout.split()[-1]) < MAX_EXTRA_BYTES
    return result


def stored_bytes(result):
    return sum(len(gzip.decompress(path.read_bytes())) for path in result.run_path.glob("traces/*/*"))


def test_millions_of_operators_and_no_step(jobs):
    process = run_bounded(jobs, "churn(2_000_000)").process
    assert message_ids(process) == ["startup-cut"]
    assert [window["complete"] for window in process["windows"]] == [False]


def test_millions_of_operators_in_one_step(jobs):
    process = run_bounded(jobs, "train(8, lambda step: step == 3 and churn(2_000_000))").process
    assert "window-cut" in message_ids(process)
    assert [window["steps"] for window in process["windows"][1:]] == [[2], [4]]


def test_a_late_window_is_watched_from_its_start_though_samples_have_become_rare(jobs):
    script = """
    from envprof.capture import dispatch
    from envprof.capture.steps import cadence
    def late(step):
        if step == 8:
            cadence._EARLY_NS, cadence._SHORTEST_TICK_S, cadence._LONGEST_TICK_S = 0, 60, 60
            time.sleep(0.3)
            dispatch.recordings[0].plan.add("late", 10, 1)
        if step == 10:
            churn(500_000)
    train(12, late)
    """
    assert "window-cut" in message_ids(run_bounded(jobs, script).process)


def test_one_endless_forward_on_another_thread(jobs):
    script = """
    class Leaf(nn.Module):
        def forward(self):
            churn(100)
    class Endless(nn.Module):
        def forward(self):
            for leaf in [Leaf()] * 10_000:
                leaf()
    threading.Thread(target=train, args=(8, lambda step: step == 3 and Endless()())).start()
    """
    assert "window-cut" in message_ids(run_bounded(jobs, script).process)


def test_a_backward_pass_that_would_overfill_the_window_is_left_out(jobs):
    script = """
    def deep(step):
        if step == 3:
            y = x = torch.ones(1, requires_grad=True)
            for _ in range(80_000):
                y = y * x
            y.backward()
    train(8, deep)
    """
    assert "window-cut" in message_ids(run_bounded(jobs, script).process)


def test_the_whole_process_in_chunks(jobs):
    result = run_bounded(jobs, "churn(1_000_000)", schedule={"enable_schedule": False}, timeline_limit=90)
    assert len(result.process["windows"]) >= 2
    assert "timeline-limit" in message_ids(result.process)
    assert 80 * 2**20 < stored_bytes(result) <= 90 * 2**20


@pytest.mark.parametrize("limit_mib", [0.3, 2])
def test_windows_for_ever_stop_at_the_timeline_limit(jobs, limit_mib):
    result = run_bounded(jobs, "train(2000)", schedule={"repeat": 0}, timeline_limit=limit_mib)
    assert limit_mib / 2 < stored_bytes(result) / 2**20 <= limit_mib
    assert "timeline-limit" in message_ids(result.process)
    assert result.process["steps"]["count"] == 2000


def test_a_million_steps(jobs):
    """Resident memory swings with the rows that await the writer. What stays allocated must not grow."""
    script = """
    import ctypes
    from envprof.capture import dispatch

    class Heap(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_int * 10)]

    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = Heap

    def allocated():
        dispatch.recordings[0].writer.flush()
        counts = mallinfo().counts
        return counts[4] + counts[7]  # mapped on their own, and in the heaps

    for step in range(1_000_000):
        envprof.step()
        if step == 300_000:
            early = allocated()
    print(allocated() - early)
    """
    result = jobs.run("import torch\n", PEAK, REPORT_PEAK, script, env={"PYTHONMALLOC": "malloc"})
    growth_bytes, peak_bytes = map(int, result.stdout.split())
    assert growth_bytes < 10e6
    assert peak_bytes < MAX_EXTRA_BYTES
    assert result.process["steps"]["count"] == 1_000_000
    assert sum(path.stat().st_size for path in result.run_path.glob("processes/*/*")) < 12e6


@pytest.mark.parametrize(
    "options",
    [{"record_shapes": True}, {"with_flops": True, "profile_memory": True}, {"profiler": "legacy"}],
    ids=str,
)
@pytest.mark.parametrize("tensor_mb", [0.5, 16])
def test_tensors_that_come_and_go_in_a_window_leave_no_memory_behind(jobs, options, tensor_mb):
    script = f"""
    x = torch.ones(int({tensor_mb} * 2**18))
    for _ in range(int(1000 / {tensor_mb})):
        (x + 1).view(-1, 2).mul(2).sum()
    """
    process = run_bounded(jobs, script, **options).process
    assert calls(process, "aten::add") > 50
