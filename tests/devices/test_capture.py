"""What envprof does to the driver, Kineto and CUPTI, on the stand-in that runs in real time."""

import json
import subprocess
import sys

import pytest

from tests.devices.gpu_jobs import ON_GPU
from tests.jobs import calls, message_ids

SESSION = ["prepare", "start", "stop"]


@pytest.fixture
def run(jobs, gpu_env):
    def run(source, **arguments):
        result = jobs.run(ON_GPU, source, env=gpu_env, **arguments)
        assert "[internal-error]" not in result.stderr
        shown = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("[")]
        return result, shown[0] if shown else None

    return run


def windows(result):
    return {window["name"]: window["steps"] for window in result.process["windows"]}


def test_the_main_job_has_its_kernels_and_cupti_is_warmed_and_torn_down_once(run):
    result, (log, flags) = run("""
        flags = []
        def forward(step):
            gpu.log.append(step)
            flags.append(torch.autograd.profiler._is_profiler_enabled)
        loop(12, 20, forward=forward)
        gpu.await_teardown()
        show(gpu.log, flags)
    """)
    events = [entry for entry in log if entry not in range(8, 12)]
    assert events == [
        *["driver", "kineto cuda", "prepare", "start", 0, "stop"],
        *["prepare", 1, "start", 2, 3, 4, "stop"],
        *["prepare", 5, "start", 6, 7, "stop", "teardown"],  # the traced steps
    ]
    assert [step for step, is_set in enumerate(flags) if is_set] == [0, 2, 3, 4, 6, 7]  # Inductor looks at it
    product = next(found for found in result.process["operators"] if found["name"] == "aten::mm")
    assert product["self_device_us"] == pytest.approx(60_000)
    assert message_ids(result.process) == []


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"enable_cuda_profiling": False}], ids=str)
def test_windows_without_the_device_leave_kineto_to_the_job(run, options):
    source = """
        loop(8, 4)
        before = gpu.log.copy()
        with torch.profiler.profile():
            gpu.launch(1)
        show(before, gpu.log[1])
    """
    result, shown = run(source, options=options)
    assert shown == [["driver"], "kineto cuda"]
    assert calls(result.process, "aten::addmm") == 6
    assert ("dispatch-times" in message_ids(result.process)) == ("device" in options)


def test_forks_neither_close_a_window_nor_let_the_children_record(run):
    result, (log,) = run("""
        def load(step):
            assert not torch._C._autograd._profiler_enabled()
        def after(step):
            if step in (0, 1, 3):
                list(torch.utils.data.DataLoader(Items(8, load), num_workers=4))
        loop(8, 4, load, after=after, workers=8)
        gpu.await_teardown()
        show(gpu.log)
    """)
    assert log == ["driver", "kineto cuda", *SESSION * 3, "teardown"]
    assert windows(result)["from-step-2"] == [2, 3, 4]


@pytest.mark.parametrize(
    ("schedule", "steps", "expected"),
    [
        ({"repeat": 3, "wait": 2}, 35, [*SESSION * 3, "teardown"]),
        ({"repeat": 2, "wait": 150}, 320, [*SESSION, "teardown"] * 2),
    ],
)
def test_cupti_stays_attached_only_while_a_window_is_near(run, schedule, steps, expected):
    source = f"loop({steps}, 4, after=gpu.await_teardown)\nshow(*gpu.log[2:])"
    # Steps are traced again when they slow down, as they can on a busy machine.
    options = {"hotspots": False, "schedule": {"startup": False, **schedule}}
    assert run(source, options=options)[1] == expected


def test_cupti_is_torn_down_after_traced_steps_that_are_far_from_the_schedule(run):
    source = "loop(10, 4, after=gpu.await_teardown)\nshow(*gpu.log[2:])"
    options = {"schedule": {"startup": False, "wait": 150}}
    assert run(source, options=options)[1] == [*SESSION, "teardown"]


def test_with_a_schedule_of_the_users_cupti_is_torn_down_once_it_has_been_quiet(run):
    source = """
        import envprof
        theirs = torch.profiler.schedule(wait=0, warmup=2, active=2, repeat=1)
        gpu.initialise()
        with envprof.profile(schedule=theirs, quiet=True):
            loop(120, 1)
            gpu.await_teardown()
        show(*gpu.log[2:])
    """
    assert run(source, options=False)[1] == [*SESSION * 3, "teardown"]


def test_the_jobs_own_profiler_stops_as_it_would_without_envprof(run):
    source = """
        def after(step):
            if step == int(sys.argv[1]):
                gpu.await_teardown()
                gpu.log.clear()
                with torch.profiler.profile():
                    gpu.launch(1)
        loop(12, 4, after=after)
        gpu.await_teardown()
        show(gpu.log, torch.autograd.profiler._is_profiler_enabled, os.environ.get("TEARDOWN_CUPTI"))
    """
    warm_up, recorded, traced, later = (run(source, args=[step])[1] for step in "0269")
    assert warm_up == [["start", "stop", *SESSION], False, None]
    assert recorded == traced == [["stop", *SESSION], False, None]
    assert later == [SESSION, False, None]


def test_a_job_that_ends_in_the_warm_up_step_leaves_no_session_behind(run):
    source = """
        import envprof
        gpu.initialise()
        with envprof.profile(quiet=True):
            train(1)
        show(*gpu.log[2:])
    """
    assert run(source, options=False)[1] == SESSION * 2


@pytest.mark.parametrize(
    ("source", "message_id", "cause"),
    [
        ("gpu.state.cupti_works = False\nloop(8, 4)", "device-no-kernels", "tracing did not start"),
        ("loop(8, 0)", "device-no-kernels", "the job launched none"),
        ("train(6)\nloop(8, 4)", "device-window-early", "before the job first used its device"),
    ],
)
def test_a_window_with_no_kernel_gets_its_cause(run, source, message_id, cause):
    (message,) = run(source)[0].process["messages"]
    assert (message["id"], cause in message["text"]) == (message_id, True)


def test_a_pluggable_allocator_costs_only_the_memory_figures(run):
    process = run("gpu.state.pluggable_allocator = True\nloop(12, 4)")[0].process
    assert (message_ids(process), process["profiles"]["device_memory"]) == (["device-memory-unknown"], None)
    assert process["devices"][0]["kernels"][0]["calls"] == 12
    assert process["profiles"]["device_phases"]


CAPTURE = """
gpu.initialise()
model.register_forward_hook(lambda *_: gpu.launch(1))
x = torch.ones(8)
def captured(work):
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(), work(), graph.capture_end()
    return graph
passes = lambda: model(x).sum().backward()
"""
GRAPHS = {
    "a whole step": (
        "train(3)\ngraph = captured(lambda: train(1))\nfor _ in range(400): graph.replay()",
        (403, "optimizer"),
    ),
    "the passes": (
        "graph = captured(passes)\nfor _ in range(400): graph.replay(), graph.replay(), optimizer.step()",
        (400, "optimizer"),
    ),
    "an evaluation": (
        "graph = captured(lambda: model(x))\nfor _ in range(9): train(1), graph.replay(), graph.replay()",
        (9, "optimizer"),
    ),
    "a part of the model": (
        "part = captured(lambda: train(1))\nmodel.register_forward_hook(lambda *_: part.replay())\ntrain(9)",
        (9, "optimizer"),
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_replays_of_a_graph_count_as_what_it_holds(run, name):
    source, expected = GRAPHS[name]
    process = run(CAPTURE + source)[0].process
    assert (process["steps"]["count"], process["steps"]["source"]) == expected
    assert ("graph-steps" in message_ids(process)) == (name == "a whole step")


def test_replays_are_steps_of_inference_even_if_the_capture_was_not_seen(run):
    source = """
import envprof
graph = captured(lambda: model(x))
with envprof.profile(quiet=True):
    for _ in range(9):
        graph.replay()
"""
    process = run(CAPTURE + source, options=False)[0].process
    assert (process["steps"]["count"], process["devices"][0]["kernels"][0]["calls"]) == (9, 3)


@pytest.mark.parametrize("fault", ["", "starts the driver", "no kernels"])
def test_the_self_test_tells_a_working_device_from_a_broken_one(tmp_path, gpu_env, monkeypatch, fault):
    faults = {
        "starts the driver": "if os.environ.get('PROF_OPTIONS'): stand_in_gpu._start_driver()",
        "no kernels": "stand_in_gpu.state.cupti_works = False",
    }
    (tmp_path / "sitecustomize.py").write_text(f"import os, stand_in_gpu\n{faults.get(fault, '')}")
    monkeypatch.setenv("PYTHONPATH", f"{gpu_env['PYTHONPATH']}:{tmp_path}")
    monkeypatch.setenv("STAND_IN_TENSORS", "1")
    command = [sys.executable, "-m", "envprof", "doctor", "--self-test"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    verdicts = {line.split()[1]: line.split()[0] for line in done.stdout.splitlines()[1:-1]}
    assert done.returncode == ("problem" in verdicts.values())
    assert verdicts.pop("cost")  # its verdict depends on the machine's load
    failed = {subject for subject, verdict in verdicts.items() if verdict == "problem"}
    assert failed == {"": set(), "starts the driver": {"driver"}, "no kernels": {"kernels"}}[fault], (
        done.stdout
    )
    assert {"results", "driver", "steps", "kernels", "profiler", "phases"} <= set(verdicts)
    assert not (tmp_path / "envprof-runs").exists()
