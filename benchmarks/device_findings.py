"""Each rule on a device that runs behind the host: once with a real fault, and once with a hidden one.

The truth is the gain that is measured when the blamed work is removed. These jobs are judged by wall time,
so run them on a quiet machine:

    python -m pytest benchmarks/device_findings.py
"""

import pytest

from envprof.compare import compare
from tests.conftest import _private_home, jobs  # noqa: F401 (fixtures)
from tests.devices.conftest import gpu_env  # noqa: F401 (a fixture)
from tests.devices.gpu_jobs import ON_GPU

# `fault(x)` is x with the fault, and 0 without it.
PREFACE = """
real, faulty = sys.argv[1] == "real", sys.argv[2] == "with"
fault = lambda amount: amount * faulty
"""
SCENARIOS = {
    "input-bound": """
        loop(load=lambda step: host(fault(100 if real else 25)))
    """,
    "python-overhead": """
        def after(step):
            gpu.launch(12)  # work outside the model, as for a loss. A third of the step would be a finding.
            gpu.log_value(loss)
            host(fault(50 if real else 0))
        loop(after=after if faulty or real else lambda step: gpu.launch(12))
    """,
    "stall": """
        def after(step):
            if step % 10 == 9 and faulty:
                loss.item()
                host(400 if real else 0)
        loop(56, after=after)
    """,
    "slowdown": """
        loop(after=lambda step: (real and loss.item(), host(fault(max(step - 10, 0) * (4 if real else 0.9)))))
    """,
    "gc-pauses": """
        class Slow:
            def __del__(self):
                host(fault(100 if real else 20))
        def after(step):
            cycle = Slow()
            cycle.me = cycle
            del cycle
            gc.collect()
        loop(after=after)
    """,
    "recompilation": """
        def slowly(graph, inputs):
            host(300)
            return graph
        scaled = torch.compile(lambda x, name: x * len(name), backend=slowly)
        scaled(torch.ones(1), ""), scaled(torch.ones(1), "-")  # the first recompilation imports much
        gc.freeze()
        def forward(step):
            scaled(torch.ones(1), "x" * fault(step if 10 <= step < 15 else 0))
        loop(*((40, 20) if real else (15, 800)), forward=forward)
    """,
    "cpu-contention": """
        import subprocess
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
        rival = [sys.executable, "-S", "-c", f"import os\\nwhile os.getppid() == {os.getpid()}: pass"]
        rivals = [subprocess.Popen(rival) for _ in range(fault(3))]
        def work(step):
            until = time.thread_time() + 0.012
            while time.thread_time() < until:
                pass
        loop(30, 5 if real else 150, forward=work)
        for each in rivals:
            each.kill()
    """,
    # In the hidden case only recording slows the host.
    "device-idle": """
        loop(forward=lambda step: host(fault(100 if real or gpu.state.tracing else 0)))
    """,
    "host-sync": """
        loop(forward=lambda step: (faulty and loss.item(), host(30 if real else 0)))
    """,
    "slow-copy": """
        copy = "Memcpy HtoD (Pageable -> Device)"
        loop(forward=lambda step: gpu.launch(fault(30), copy, "aten::copy_", "cudaMemcpyAsync", not real))
    """,
    "exposed-communication": """
        loop(forward=lambda step: gpu.launch(fault(30), "ncclDevKernel_AllReduce", beside=not real))
    """,
}


def warnings_of(result):
    return {found["id"]: found for found in result.summary["findings"] if found["severity"] != "info"}


@pytest.fixture
def run(jobs, gpu_env):  # noqa: F811
    def run(*sources, **arguments):
        return jobs.run(ON_GPU, *sources, env=gpu_env, **arguments)

    return run


@pytest.fixture
def judged(run):
    def judged(rule, kind):
        """The profiled job, the rule's finding if there is one, and the share that the fault really costs."""
        result = run(PREFACE, SCENARIOS[rule], args=[kind, "with"])
        without = run(PREFACE, SCENARIOS[rule], args=[kind, "without"], options=False)
        finding = next((found for found in result.summary["findings"] if found["id"] == rule), None)
        return result, finding, 1 - float(without.stdout) / float(result.stdout)

    return judged


@pytest.mark.parametrize("rule", SCENARIOS)
def test_a_real_fault_gets_the_share_that_it_costs(judged, rule):
    result, finding, true_share = judged(rule, "real")
    assert true_share > 0.25
    assert finding, result.stderr
    if rule == "cpu-contention":  # other programs add to the contention, and stay when the rivals go
        assert finding["share"] > true_share - 0.15
    else:
        assert finding["severity"] != "info"
        assert finding["share"] == pytest.approx(true_share, abs=0.15), result.stderr
    if rule in ("input-bound", "python-overhead", "stall", "slowdown"):
        assert finding["location"]["function"] == "host", result.stderr


@pytest.mark.parametrize("rule", SCENARIOS)
def test_a_hidden_fault_gets_no_finding(judged, rule):
    result, finding, true_share = judged(rule, "hidden")
    assert true_share < 0.1
    assert (finding, warnings_of(result)) == (None, {}), result.stderr


@pytest.mark.parametrize("options", [{}, {"profiler": "simple"}], ids=["kernels", "events alone"])
def test_a_job_whose_device_is_always_busy_is_told_just_that(run, options):
    result = run("loop(load=lambda step: host(25))", options=options)
    assert result.stderr.splitlines()[1].startswith("The device is busy all the time"), result.stderr
    assert result.summary["findings"] == []


def test_growing_work_on_the_device_is_a_slowdown_of_its_phase_and_not_of_the_line_that_waits(run):
    result = run("loop(forward=lambda step: gpu.launch(2 * step), after=lambda step: gpu.log_value(loss))")
    finding = next(found for found in result.summary["findings"] if found["id"] == "slowdown")
    assert ("mostly in forward" in finding["message"], finding["location"]) == (True, None)
    assert "python-overhead" not in warnings_of(result)


def test_a_line_outside_the_model_that_keeps_the_device_busy_is_not_sent_to_the_loader(run):
    result = run("loop(after=lambda step: gpu.launch(40))")
    assert warnings_of(result)["costly-line"]["advice"].startswith("Its kernels take that time")


def test_the_wait_for_a_rank_that_opens_its_window_late_is_not_exposed_communication(run):
    result = run('loop(forward=lambda step: gpu.launch(500 if step == 2 else 1, "ncclDevKernel_AllReduce"))')
    assert warnings_of(result) == {}
    assert result.process["devices"][0]["opening_wait_us"] == pytest.approx(499_000, rel=0.01)


def test_compare_blames_what_the_device_waited_for(run):
    def job(device_ms=40, load_ms=5, **options):
        source = (
            f"loop(60, {device_ms}, lambda step: host({load_ms}), after=lambda step: step % 4 or loss.item())"
        )
        return run(source, options=options).run_path

    base = job()
    hidden = compare(base, job(load_ms=8), limit=0.1)
    assert hidden.gate != "failed"
    more_kernels = compare(base, job(device_ms=80), limit=0.1)
    assert (more_kernels.gate, more_kernels.cause.phases, more_kernels.lines) == ("failed", ["forward"], [])
    assert (more_kernels.cause.kind, more_kernels.cause.in_stalls) == ("running", False)
    starved = compare(base, job(load_ms=100), limit=0.1)
    assert (starved.gate, starved.cause.phases) == ("failed", ["data"])
    assert starved.cause.location.function == "host"
    untimed = compare(base, job(device_ms=80, sync_enable=False), limit=0.1)
    assert (untimed.verdict, untimed.phases, untimed.lines) == ("slower", [], [])
    assert "phases-not-compared" in [message.id for message in untimed.messages]
