"""One of several CPU ranks times few steps of a long job, and must still know how long it waited."""

import json

import pytest

from tests.jobs import TRAINING

# Only the job moves the clocks. A step's passes work for 3 to 5 ms, and it waits 2 ms for data.
JOB = """
import random, types
from envprof.capture import dispatch
from envprof.capture.steps import rows
from envprof.capture.steps import phases
from envprof.capture.hooks import wrappers_like_importlib_bootstrap as wrappers
from envprof.capture.runtime import procfs
from envprof.capture.collectors import backward

(recording,) = dispatch.recordings
chance, now_ns, cpu_ns = random.Random(1), time.perf_counter_ns(), 1
wall, cpu = lambda: now_ns, lambda: cpu_ns
recording.rows._clock = dispatch.perf_counter_ns = wrappers.perf_counter_ns = wall
rows.thread_time_ns = wrappers.thread_time_ns = rows.process_time_ns = wrappers.process_time_ns = cpu
backward.time = types.SimpleNamespace(perf_counter_ns=wall, thread_time_ns=cpu)
procfs.run_queue_ns = lambda *_: 0
wait_ms = eval("lambda step: " + sys.argv[1])
passes_ns = waited_ns = fast_steps = 0

def inside_backward(_):
    global now_ns, cpu_ns, passes_ns, waited_ns
    work_ns, wait_ns = chance.randrange(1_500_000, 2_500_000), wait_ms(step) * 500_000
    now_ns, cpu_ns = now_ns + work_ns + wait_ns, cpu_ns + work_ns
    passes_ns, waited_ns = passes_ns + work_ns + wait_ns, waited_ns + wait_ns

weight = torch.ones(1, requires_grad=True)
optimizer = Descent([weight])
weight.register_hook(inside_backward)
for step in range(5000):
    under_way = phases.current.thread.event_log
    now_ns += 2_000_000
    weight.sum().backward()
    weight.sum().backward()
    optimizer.step()
    fast_steps += under_way is not None and under_way is phases.current.thread.event_log
print(waited_ns / passes_ns, passes_ns, fast_steps)
"""


def run(jobs, wait_ms):
    """The true share of backward that was blocked, the saved one, and the steps that took the fast path."""
    result = jobs.run(
        TRAINING, JOB, args=[wait_ms], options={"profiler": "simple"}, env={"RANK": "0", "WORLD_SIZE": "2"}
    )
    share, passes_ns, fast_steps = map(float, result.stdout.split()[-3:])
    (path,) = result.run_path.glob("*/*/backward*.json")
    _, wall_ns, blocked_ns = map(sum, zip(*json.loads(path.read_text()), strict=True))
    assert wall_ns == pytest.approx(passes_ns, rel=0.01)
    return share, blocked_ns / wall_ns, fast_steps


@pytest.mark.parametrize(
    "wait_ms", ["0", "4", "4 * (step % 2)", "3000 * (step % 1000 == 777)", "8 * (step > 4000)"]
)
def test_a_long_job_takes_the_short_way_and_knows_its_waits(jobs, wait_ms):
    share, saved, fast_steps = run(jobs, wait_ms)
    assert saved == pytest.approx(share, abs=0.05)
    assert fast_steps > 3000


def test_long_passes_are_all_timed(jobs):
    share, saved, fast_steps = run(jobs, "300")
    assert saved == pytest.approx(share, abs=1e-4)
    assert fast_steps == 0
