"""Long jobs take the fast path. The records must be what the slow path would give."""

import json

import numpy as np
import pytest

from envprof.capture.steps import phases
from envprof.store import steps
from tests.jobs import NO_LATE_READINGS, TRAINING, Jobs

pytestmark = pytest.mark.xdist_group("event_log")

SCRIPT = """
import envprof
from envprof.capture import dispatch
from envprof.capture.steps import cadence, phases

cadence._WAIT_NS = 10**12  # on a busy machine, each wait for a core would end the fast path
(recording,) = dispatch.recordings
loader = torch.utils.data.DataLoader(torch.ones(250, 8))
other = Descent(model[2].parameters())
step = fast = 0
for epoch in range(4):
    for batch in loader:
        fast += phases.current.thread.event_log is not None
        if step == 500:
            with torch.no_grad():
                model(batch)
        if step == 550:
            try:
                model(None)
            except TypeError:
                pass
        if step == 600:
            recording.plan.add("asked", 610, 2)
        if step % 100 == 70:
            with envprof.region("pause"):
                time.sleep(0.02)
        model(batch).sum().backward()
        if step == 650:
            other.step()
        optimizer.step()
        step += 1
print(fast)
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("event_log")).run(TRAINING, SCRIPT)


@pytest.fixture(scope="module")
def rows(result):
    return steps.read(result.run_path / result.process["path"] / "steps.bin")


def test_most_later_steps_take_the_fast_path(result):
    assert int(result.stdout.split()[-1]) > 600


def test_every_step_has_its_row_and_begins_where_the_last_ended(rows):
    assert rows["index"].tolist() == list(range(1000))
    ordinary = (rows["flags"][:-1] | rows["flags"][1:]) & steps.RECORDED == 0
    assert (np.diff(rows["start_ns"]) == rows["duration_ns"][:-1])[ordinary].all()
    assert np.flatnonzero(rows["flags"] & steps.EVALUATION).tolist() == [500]
    for column in ("data_ns", "forward_ns", "backward_ns", "optimizer_ns", "thread_cpu_ns", "process_cpu_ns"):
        assert rows[column].min() > 0, column
    outside_ns = rows["duration_ns"] - sum(rows[f"{name}_ns"] for name in ("data", "forward", "backward"))
    assert (outside_ns - rows["optimizer_ns"])[70::100].min() >= 20e6


def test_phases_and_regions_add_up_to_the_rows(result, rows):
    regions = {region["name"]: region for region in result.process["regions"]}
    expected = {"data": 1000, "forward": 1002, "backward": 1000, "optimizer": 1001, "pause": 10}
    assert {name: region["calls"] for name, region in regions.items()} == expected
    in_steps_us = rows["duration_ns"][1:].sum() / 1000
    for name in ("forward", "backward", "optimizer"):
        assert regions[name]["total_us"] == pytest.approx(rows[f"{name}_ns"].sum() / 1000)
        assert regions[name]["share"] == pytest.approx(rows[f"{name}_ns"][1:].sum() / 1000 / in_steps_us, 0.1)
    assert regions["pause"]["share"] == pytest.approx(regions["pause"]["total_us"] / in_steps_us, 0.1)


def test_fetches_are_counted(result):
    use = json.loads((result.run_path / result.process["path"] / "loader-use.json").read_text())
    assert [(loader["fetches"], loader["steps"]) for loader in use["loaders"]] == [(1004, 1001)]
    assert use["epoch_steps"] == [250, 500, 750]


def test_a_window_that_is_asked_for_opens_on_time(result):
    assert [window["steps"] for window in result.process["windows"]] == [[0], [2, 3, 4], [610, 611]]


# Only the job moves the clock, so both paths must give the very same figures.
TANGLED = """
import contextlib, random
from envprof.capture import dispatch
from envprof.capture.steps import phases
from envprof.capture.hooks import wrappers_like_importlib_bootstrap as wrappers

(recording,) = dispatch.recordings
chance, now_ns, fast = random.Random(0), time.perf_counter_ns(), [0, 0]
recording.rows._clock = lambda: now_ns
dispatch.perf_counter_ns = wrappers.perf_counter_ns = lambda: now_ns
if sys.argv[1] == "slow":
    recording.try_fast_path = lambda thread: None

def work(*_):
    global now_ns, depth
    now_ns += chance.randrange(1, 5000)
    if depth < 3 and chance.random() < 0.06:
        depth += 1
        with contextlib.suppress(LookupError, StopIteration):
            chance.choice(surprises)()
        depth -= 1
        now_ns += chance.randrange(1, 5000)
    if depth and chance.random() < 0.2:
        raise LookupError

class Net(torch.nn.Linear):
    def forward(self, x):
        work()
        y = super().forward(x)
        if y.requires_grad:
            y.register_hook(work)
        return y

class Inner(Descent):
    def step(self, closure=int):
        work()
        closure()

class Outer(Inner):
    def step(self, closure=int):
        work()
        super().step(closure) if chance.random() < 0.1 else closure()

def elsewhere(action):
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()

net, depth = Net(1, 1), 0
primary, second = Outer(net.parameters()), Inner(net.parameters())
loader = torch.utils.data.DataLoader(range(10**6), collate_fn=work)
second_loader = torch.utils.data.DataLoader(range(10**6), batch_size=2, collate_fn=work)
batches, second_batches = iter(loader), iter(second_loader)
passes = torch.enable_grad()(lambda: net(torch.ones(1)).sum().backward())
teach = torch.no_grad()(lambda: net(torch.ones(1)))
surprises = [
    passes, second.step, teach, lambda: next(batches), lambda: next(second_batches),
    lambda: next(iter(loader)), lambda: elsewhere(recording.rows.catch_up),
    lambda: elsewhere(recording.stop_fast_path),
]
for step in range(3000):
    under_way = phases.current.thread.event_log
    work()
    next(batches)
    if step > 1500:
        teach()
        next(second_batches)
        second.step(passes) if step % 3 else second.step()
    if step % 500 == 499:
        primary = Outer(net.parameters())
    if step % 2:
        primary.step(passes)
    else:
        passes()
        primary.step()
    fast[step > 1500] += under_way is not None and under_way is phases.current.thread.event_log
print(min(fast))
"""


def test_both_paths_agree_on_a_tangled_job(jobs):
    found, fast = {}, {}
    for path in ("fast", "slow"):
        result = jobs.run(TRAINING, TANGLED, args=[path], options={"profiler": "simple"})
        folder = result.run_path / result.process["path"]
        columns = ["index", "flags", "duration_ns", "data_ns", "forward_ns", "backward_ns", "optimizer_ns"]
        found[path] = (
            steps.read(folder / "steps.bin")[columns].tolist(),
            [(each["name"], each["calls"], each["total_us"]) for each in result.process["regions"]],
            json.loads((folder / "loader-use.json").read_text()),
        )
        fast[path] = int(result.stdout)
        assert result.process["messages"] == []
    assert fast["slow"] == 0
    assert fast["fast"] > 600  # steps that took it from beginning to end, in either half
    assert len(found["fast"][0]) >= 3000
    assert found["fast"] == found["slow"]


SHAPES = """
from torch.utils.checkpoint import checkpoint
from envprof.capture.steps import phases

class Wrapping(Descent):
    def step(self):
        optimizer.step()

second, wrapping, x = Descent(model.parameters()), Wrapping(model.parameters()), torch.ones(8)
loaders = [iter(torch.utils.data.DataLoader(range(10**6), size)) for size in (1, 2)]
shapes = {
    "teacher": lambda: [torch.no_grad()(model)(x), optimizer.step()],
    "loaders": lambda: [*map(next, loaders), optimizer.step()],
    "optimizers": lambda: [second.step(), optimizer.step()],
    "checkpoints": lambda: [
        checkpoint(model, x.clone().requires_grad_(), use_reentrant=True).sum().backward(), optimizer.step()
    ],
    "wrapping": wrapping.step,
}
train(350)
for name, shape in shapes.items():
    fast = 0
    for _ in range(200):
        under_way = phases.current.thread.event_log
        model(x).sum().backward()
        shape()
        fast += under_way is not None and under_way is phases.current.thread.event_log
    print(name, fast)
"""


def test_common_shapes_of_step_take_the_fast_path(jobs):
    lines = jobs.run(TRAINING, NO_LATE_READINGS, SHAPES).stdout.splitlines()[-5:]
    fast = {name: int(steps) for name, steps in map(str.split, lines)}
    assert len(fast) == 5
    assert min(fast.values()) > 100, fast


LATE_WINDOW = """
from envprof.capture import dispatch
from envprof.capture.steps import phases

fast = []
def during(step):
    fast.append(phases.current.thread.event_log is not None)
    if step == 600:
        dispatch.recordings[0].plan.add("late", 610, 3)
train(700, during)
print(sum(fast))
"""


@pytest.mark.parametrize(
    "options",
    [
        {"with_stack": True, "with_modules": True, "record_shapes": True, "profile_framework": "all"},
        {"profiler": "advanced"},
    ],
)
def test_what_records_only_in_windows_rests_between_them(jobs, options):
    result = jobs.run(TRAINING, NO_LATE_READINGS, LATE_WINDOW, options=options)
    assert int(result.stdout.split()[-1]) > 250
    _, early, late = result.process["windows"]
    assert late["steps"] == [610, 611, 612]

    def contents(window):
        if not window["trace"]:
            return sorted(path.rpartition("/")[2] for path in window["files"])
        events = result.trace(window)["traceEvents"]
        return sorted(event["name"] for event in events if event["name"] in phases.NAMES)

    assert contents(late) == contents(early) != []
    if options.get("with_modules"):
        called = [
            sorted(
                event["name"] for event in result.trace(window)["traceEvents"] if "nn.Module" in event["name"]
            )
            for window in (early, late)
        ]
        assert called[0] == called[1] != []


UNUSUAL_THEN_ORDINARY = """
from envprof.capture.steps import phases

fast = [0, 0]
for step in range(1400):
    if step >= 400:
        fast[step >= 900] += phases.current.thread.event_log is not None
    if step < 900:
        iter(torch.utils.data.DataLoader([]))
    model(torch.ones(8)).sum().backward()
    optimizer.step()
print(*fast)
"""


def test_the_fast_path_is_seldom_tried_while_no_step_can_take_it(jobs):
    unusual, ordinary = map(
        int, jobs.run(TRAINING, NO_LATE_READINGS, UNUSUAL_THEN_ORDINARY).stdout.split()[-2:]
    )
    assert 0 < unusual < 25
    assert ordinary > 400


ENDLESS_EVALUATION = """
from envprof.capture import dispatch
from envprof.capture.steps import phases

(recording,) = dispatch.recordings
recording.writer.background.stop(10)
while not phases.current.thread.event_log:
    train(1)
entries, identity = phases.current.thread.event_log.entries, torch.nn.Identity()
with torch.no_grad():
    for _ in range(200_000):
        identity(None)
assert phases.current.thread.event_log.entries is entries
deadline = time.monotonic() + 10
while len(entries) > 100_000 and time.monotonic() < deadline:
    time.sleep(0.01)
print(len(entries))
"""


def test_the_event_log_stays_short_while_nothing_is_written(jobs):
    result = jobs.run(TRAINING, ENDLESS_EVALUATION, options={"hotspots": False})  # which would trace it
    assert int(result.stdout.split()[-1]) <= 100_000


# Each step computes for 4 ms and waits for 1 ms, by clocks that only the job moves.
UNDER_WAY = """
from envprof.capture import dispatch
from envprof.capture.steps import rows
from envprof.capture.hooks import wrappers_like_importlib_bootstrap as wrappers
from envprof.capture.runtime import procfs

(recording,) = dispatch.recordings
now_ns, cpu_ns, readings = time.perf_counter_ns(), 1, 0

def read_cpu():
    global readings
    readings += step >= 2200
    return cpu_ns

recording.rows._clock = dispatch.perf_counter_ns = wrappers.perf_counter_ns = lambda: now_ns
rows.thread_time_ns = wrappers.thread_time_ns = read_cpu
rows.process_time_ns = wrappers.process_time_ns = lambda: 3 * cpu_ns
procfs.run_queue_ns = lambda *_: 0
other = Descent(model.parameters())
for step in range(3000):
    model(torch.ones(8)).sum().backward()
    now_ns += 5_000_000 + 30_000_000 * (step in (2501, 2702))
    cpu_ns += 4_000_000 + 30_000_000 * (step == 2702)
    (optimizer if step < 2810 else other).step()
print(readings)
"""


def test_short_steps_share_readings_of_the_cpu_clocks_and_stalls_keep_their_own(jobs):
    result = jobs.run(TRAINING, UNDER_WAY, options={"profiler": "simple"})
    rows = steps.read(result.run_path / result.process["path"] / "steps.bin")[1:]
    expected_ns = np.where(rows["index"] == 2702, 34e6, 4e6)
    assert rows["thread_cpu_ns"] == pytest.approx(expected_ns, abs=10)
    assert rows["process_cpu_ns"] == pytest.approx(3 * expected_ns, abs=10)
    assert 40 <= int(result.stdout.split()[-1]) < 80  # in 800 steps, or 4 s


WRITING_IN_A_WINDOW = """
from envprof.capture import dispatch
from envprof.capture.steps import phases

(recording,) = dispatch.recordings
train(8)
written = threading.Event()
with recording.own_work(phases.current.thread):
    recording.write(lambda folder: written.set())
    print(written.wait(60))
"""


def test_the_writer_does_not_need_the_lock_that_the_job_holds_while_it_saves(jobs):
    assert jobs.run(TRAINING, WRITING_IN_A_WINDOW).stdout.split()[-1] == "True"
