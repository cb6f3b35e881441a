"""What envprof does with a CUDA device, against a strict stand-in. No GPU is involved."""

import json
import pickle
from pathlib import Path

import pytest

from envprof.store import steps
from tests.jobs import TRAINING, message_ids

# Forward queues 3 ms of work, backward 6 ms, and the rest of the step 1 ms. The host spends next to none.
CUDA = """
import json, envprof
import stand_in_cuda as cuda
model.register_forward_hook(lambda *_: cuda.launch(3))
next(model.parameters()).register_hook(lambda _: cuda.launch(6))
def during(step):
    cuda.launch(1)
def profile(**options):
    return envprof.profile(device="cuda", quiet=True, **options)
def show(*values):
    print(json.dumps(values))
"""


@pytest.fixture
def run(jobs):
    def run(source, env=None, **arguments):
        env = {"PYTHONPATH": str(Path(__file__).parent), **(env or {})}
        result = jobs.run(TRAINING, CUDA, source, options=False, env=env, **arguments)
        assert "[internal-error]" not in result.stderr
        return result, [json.loads(line) for line in result.stdout.splitlines() if line.startswith("[")]

    return run


def test_phases_are_timed_on_the_device_with_pooled_events_and_no_waiting(run):
    result, [(log, events_made)] = run("""
        sys.settrace(lambda *_: None)  # keeps probes away, whose number depends on the machine
        with profile(schedule={"startup": False}):
            cuda.initialise()
            cuda.State.lag_ms = 25
            def during(step):
                cuda.launch(500 if step == 3 else 1)  # a recorded step, which the statistics leave out
                cuda.State.allocated_bytes = 1000 + step
            train(200, during)
            time.sleep(0.03)
            train(2, lambda step: cuda.launch(1))
        show(cuda.log, cuda.State.events_made)
    """)
    scheduled, traced = (
        ["synchronize", "start cuda", "synchronize", f"stop teardown={n}"] for n in (None, 1)
    )
    assert log == [*scheduled, *traced, *["synchronize"] * 2]
    assert events_made < 40
    process = result.process
    expected = {"data": 0, "forward": 0.3, "backward": 0.6, "optimizer": 0, "other": 0.1}
    assert process["steps"]["phase_share"] == pytest.approx(expected)
    backward = next(phase for phase in process["profiles"]["device_phases"] if phase["name"] == "backward")
    assert (backward["mean_us"], backward["steps"]) == (6000, 191)  # the last three had not completed
    assert process["hardware"]["accelerator"] == "Stand-in"
    assert process["profiles"]["device_memory"] == {
        "index": 1,
        "allocated_bytes": 1199,
        "reserved_bytes": 3597,
        "peak_allocated_bytes": 2398,
        "peak_reserved_bytes": 4796,
    }
    last = steps.read(result.run_path / process["path"] / "steps.bin")[-1]
    assert (last["device_allocated_bytes"], last["device_reserved_bytes"]) == (1199, 3597)


def test_long_jobs_time_a_sample_of_steps_and_still_read_the_allocator(run):
    result, [(fast_steps, allocated_bytes)] = run("""
        from envprof.capture.steps import fast_path, phases
        from envprof.store import steps
        fast_path._PAUSE_STEPS = 0  # waits for a core would bring pauses
        fast_steps = []
        def during(step):
            fast_steps.append(phases.current.thread.event_log is not None)
            cuda.State.allocated_bytes = 1000 + step
            time.sleep(0.03 * (step == 700))
        with profile() as done:
            cuda.initialise()
            train(800, during)
        (path,) = done.path.glob("**/steps.bin")
        show(sum(fast_steps), steps.read(path)["device_allocated_bytes"][-1].item())
    """)
    assert fast_steps > 300
    assert allocated_bytes >= 1700
    timed = json.loads((result.run_path / result.process["path"] / "device-steps.json").read_text())
    indexes, weights = [step[1] for step in timed], [step[3] for step in timed]
    assert indexes[:300] == list(range(300))
    assert 10 < len(indexes[300:]) < 50
    assert sum(weights) == indexes[-1] + 1
    assert result.process["steps"]["phase_share"]["backward"] == pytest.approx(6 / 9)


def test_the_options_the_version_and_the_users_setting_are_respected(run):
    _, shown = run("""
        def block(**options):
            cuda.log.clear()
            with profile(schedule={"startup": False}, hotspots=False, **options) as done:
                train(6, during)
            show(cuda.log, bool(getattr(done.summary.processes[0].profiles, "device_phases", None)))
        block()
        cuda.initialise()
        block(enable_cuda_profiling=False)
        block(profiler="simple")
        torch.version.cuda = "12.4"
        block(sync_enable=False)
        torch.version.cuda = "13.0"
        assert "TEARDOWN_CUPTI" not in os.environ
        block(sync_enable=False)
        os.environ["TEARDOWN_CUPTI"] = "0"
        block(sync_enable=False)
    """)
    assert shown == [
        [[], False],
        [[], True],
        [[], True],
        [["start cuda", "stop teardown=None"], False],
        [["start cuda", "stop teardown=1"], False],
        [["start cuda", "stop teardown=0"], False],
    ]


def test_a_startup_window_reopens_once_the_job_has_initialised_the_device(run):
    _, shown = run("""
        for has_hooks in (True, False):
            cuda.log.clear()
            cuda.State.initialised = False
            with profile(sync_enable=False) as done:
                torch.ones(1).sinh()
                cuda.initialise()
                if has_hooks:
                    train(1)
                while "start cuda" not in cuda.log:
                    time.sleep(0.01)
                torch.ones(1).sinh()
            show(cuda.log[0], [window.name for window in done.summary.processes[0].windows])
    """)
    assert shown == [["start cuda", ["startup", "startup.2"]]] * 2


def test_graph_capture_a_stalled_device_and_a_broken_one(run):
    _, shown = run("""
        from envprof.capture.collectors import prober
        prober._LARGE_NS = 10**12  # a probe makes events of its own, and runs only on a slow machine
        cuda.initialise()
        def block(during, steps=12):
            cuda.State.events_made = 0
            with profile(schedule={"startup": False}) as done:
                train(steps, during)
            (process,) = done.summary.processes
            phases = process.profiles.device_phases or ()
            show(process.steps.count, {p.name: p.mean_us for p in phases}, [m.id for m in process.messages])

        def capture(step):  # across both edges of the window
            cuda.State.capturing = step in (1, 4)
        block(capture)

        cuda.State.lag_ms = float("inf")
        block(during, 600)
        assert cuda.State.events_made <= 2048

        cuda.State.lag_ms = 0
        block(lambda step: setattr(cuda.State, "broken", step >= 7))  # inside the last window
    """)
    captured, stalled, broken = shown
    assert captured[:2] == [12, {"data": 0, "forward": 3000, "backward": 6000, "optimizer": 0, "other": 0}]
    assert stalled == [600, {}, ["device-no-kernels"]]  # this stand-in has none
    assert (broken[0], broken[2]) == (12, ["device-no-kernels", "device-clock-off"])


def test_the_allocators_state_is_saved_when_memory_runs_out(run):
    source = """
        cuda.initialise()
        with profile():
            train(2)
            try:
                raise torch.OutOfMemoryError("CUDA out of memory")
            except RuntimeError as error:
                raise ValueError("the batch is too large") from error
    """
    result, _ = run(source, status=1)
    saved = result.run_path / result.process["path"] / "out-of-memory"
    assert pickle.loads((saved / "snapshot.pickle").read_bytes()) == {"segments": [{"total_size": 1000}]}
    assert (saved / "allocator.txt").read_text() == "summary of device 1"
    assert "device-out-of-memory" in message_ids(result.process)


def test_under_nsight_there_are_nvtx_ranges_and_no_kineto(run):
    source = """
        with profile(schedule={"active": 2}):
            cuda.initialise()
            train(6, envprof.region("mine")(lambda step: envprof.mark("m")))
        show(*cuda.log)
    """
    result, [log] = run(source, env={"NSYS_PROFILING_SESSION_ID": "1"})
    inside = "+forward -forward +mine +m -m -mine +backward -backward +optimizer -optimizer"
    recorded = " ".join(f"+ProfilerStep#{step} {inside} -ProfilerStep#{step}" for step in (2, 3))
    assert " ".join(log) == f"synchronize cudaProfilerStart {recorded} synchronize cudaProfilerStop"
    assert (result.process["steps"]["count"], result.process["windows"]) == (6, [])
    assert message_ids(result.process) == ["nsight"]
