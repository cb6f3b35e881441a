"""torch's legacy profiler."""

import json
import sys

import pytest

from tests.builds import CPU_BUILD
from tests.jobs import TRAINING, calls, message_ids

LEGACY = {"profiler": "legacy"}


def test_operators_shapes_flops_and_memory_equal_torchs_own(jobs):
    source = """
        import json, torch.autograd.profiler_legacy as legacy
        train(6)
        with legacy.profile(record_shapes=True, with_flops=True, profile_memory=True) as theirs:
            train(3)
        print(json.dumps({row.key: [row.count, row.flops] for row in theirs.key_averages()}))
    """
    options = {**LEGACY, "record_shapes": True, "with_flops": True, "profile_memory": True}
    result = jobs.run(TRAINING, source, options=options)
    process, theirs = result.process, json.loads(result.stdout.splitlines()[-1])
    ours = {found["name"]: [found["calls"], found["flops"]] for found in process["operators"]}
    for name in ("aten::addmm", "aten::mm"):
        assert ours[name] == theirs[name]
    assert ours["aten::addmm"] == [6, 3 * 2 * 4 * (8 * 16 + 16 * 1)]
    assert ours["aten::relu"][0] == ours["AddmmBackward0"][0] / 2 == 3
    (window,) = [window for window in process["windows"] if window["in_tables"]]
    assert [step["number"] for step in process["trace"]["steps"]] == window["steps"] == [2, 3, 4]
    trace = result.trace(window)
    first = next(event for event in trace["traceEvents"] if event["name"] == "aten::addmm")
    assert (first["cat"], first["args"]["Input Dims"][:3]) == ("cpu_op", [[16], [4, 8], [8, 16]])
    inside = [e for e in trace["traceEvents"] if first["ts"] <= e["ts"] <= first["ts"] + first["dur"]]
    assert sum(e["args"]["Bytes"] for e in inside if e["name"] == "[memory]") == 4 * 16 * 4
    assert trace["distributedInfo"]["rank"] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch's clock is not the time of day")
def test_events_have_their_time_of_day_even_if_the_profiler_starts_slowly(jobs):
    source = """
        from envprof.capture.compat import legacy
        start = legacy.start
        legacy.start = lambda **arguments: (time.sleep(0.05), start(**arguments))
        def during(step):
            if step == 3:
                print(time.time_ns())
                torch.eye(2)
                print(time.time_ns())
        train(6, during)
    """
    result = jobs.run(TRAINING, source, options=LEGACY)
    before_ns, after_ns = map(int, result.stdout.split()[:2])
    trace = result.trace(next(window for window in result.process["windows"] if window["in_tables"]))
    event = next(event for event in trace["traceEvents"] if event["name"] == "aten::eye")
    assert before_ns < trace["baseTimeNanoseconds"] + round(event["ts"] * 1000) < after_ns


def test_an_operator_whose_flops_torch_cannot_count_gives_the_job_no_warning(jobs):
    source = """
        import warnings
        warnings.simplefilter("error")
        filters = warnings.filters.copy()
        convolve = nn.Conv2d(1, 1, 3, padding="same")
        train(10, lambda step: convolve(torch.ones(1, 4, 4)))
        assert warnings.filters == filters
    """
    options = {**LEGACY, "with_flops": True, "schedule": {"startup": False}}
    assert calls(jobs.run(TRAINING, source, options=options).process, "aten::conv2d") == 3


def test_it_does_not_mistake_itself_for_the_jobs_profiler_and_yields_to_that(jobs):
    source = """
        train(4)
        with torch.autograd.profiler.record_function("across"), torch.autograd.profiler.profile() as theirs:
            train(2)
        train(2)
        print(sum(row.count for row in theirs.key_averages() if row.key == "aten::addmm"))
    """
    result = jobs.run(TRAINING, source, options=LEGACY, env={"MALLOC_PERTURB_": "165"})
    assert result.stdout.splitlines()[-1] == "4"
    assert (calls(result.process, "aten::addmm"), result.process["steps"]["count"]) == (4, 8)
    assert "job-profiler" in message_ids(result.process)


def test_work_that_torch_runs_on_another_thread_has_that_threads_ranges(jobs):
    source = """
        unit = torch.jit.CompilationUnit(
            "def work(x): return torch.sinh(x)\\n"
            "def forks(x): return torch.jit._wait(torch.jit._fork(work, x))\\n"
        )
        train(6, lambda step: unit.forks(torch.ones(2)))
    """
    result = jobs.run(TRAINING, source, options=LEGACY)
    events = result.trace(result.process["windows"][-1])["traceEvents"]
    threads = {
        name: {e["tid"] for e in events if e["name"] == name} for name in ("aten::sinh", "aten::addmm")
    }
    assert calls(result.process, "aten::sinh") == 3
    assert threads["aten::sinh"].isdisjoint(threads["aten::addmm"])


def test_an_endless_step_is_cut_and_a_slow_one_is_not(jobs):
    source = """
        x = torch.ones(1)
        def during(step):
            time.sleep(0.5 * (step == 2))
            while step == 3 and torch.autograd._profiler_enabled():
                x.add_(x)
        train(5, during)
    """
    process = jobs.run(TRAINING, source, options=LEGACY).process
    window = next(window for window in process["windows"] if window["name"] == "from-step-2")
    assert (window["steps"], window["complete"]) == ([2], False)
    assert "window-cut" in message_ids(process)
    assert (calls(process, "aten::addmm"), calls(process, "aten::add_")) == (4, 8)  # steps 2 and 4


def test_the_trace_keeps_to_timeline_limit(jobs):
    options = {**LEGACY, "timeline_limit": 0.05, "schedule": {"startup": False, "active": 50}}
    result = jobs.run(TRAINING, "train(60)", options=options)
    # A window that is seen to be nearly full at the end of a step goes on in a second part.
    traces = [result.trace(window) for window in result.process["windows"]]
    assert 20_000 < sum(len(json.dumps(trace, separators=(",", ":"))) for trace in traces) <= 0.05 * 2**20
    (cut,) = [message for message in result.process["messages"] if message["id"] == "timeline-limit"]
    assert "(0.05 MiB)" in cut["text"]


def test_it_falls_back_where_torch_lacks_it(jobs):
    source = """
        import envprof
        del torch._C._autograd._enable_profiler_legacy
        with envprof.profile(profiler="legacy"):
            train(6)
    """
    process = jobs.run(TRAINING, source, options=False).process
    assert "legacy-unavailable" in message_ids(process)
    if CPU_BUILD:
        assert calls(process, "aten::addmm") == 6
    else:  # Kineto would start the driver
        assert (process["operators"], process["steps"]["count"]) == (None, 6)
