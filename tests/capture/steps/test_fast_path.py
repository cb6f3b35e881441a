"""Long jobs take the hooks' short way. The records must be what the long way would give."""

import json

import numpy as np
import pytest

from envprof.capture import phases
from envprof.store import steps
from tests.jobs import TRAINING, Jobs

pytestmark = pytest.mark.xdist_group("cruise")

SCRIPT = """
import envprof
from envprof.capture import dispatch, phases

(recording,) = dispatch.recordings
loader = torch.utils.data.DataLoader(torch.ones(250, 8))
other = Descent(model[2].parameters())
step = cruised = 0
for epoch in range(4):
    for batch in loader:
        cruised += phases.current.thread.cruise is not None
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
print(cruised)
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("cruise")).run(TRAINING, SCRIPT)


@pytest.fixture(scope="module")
def rows(result):
    return steps.read(result.run_path / result.process["path"] / "steps.bin")


def test_most_later_steps_take_the_short_way(result):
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


# Only the job moves the clock, so both ways must give the very same figures.
TANGLED = """
import contextlib, random
from envprof.capture import dispatch, phases
from envprof.capture.compat import wrappers_like_importlib_bootstrap as wrappers

(recording,) = dispatch.recordings
chance, now_ns, cruised = random.Random(0), time.perf_counter_ns(), [0, 0]
recording.ledger._clock = lambda: now_ns
dispatch.perf_counter_ns = wrappers.perf_counter_ns = lambda: now_ns
if sys.argv[1] == "long":
    recording.cruising.offer = lambda thread: None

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
lead, second = Outer(net.parameters()), Inner(net.parameters())
loader = torch.utils.data.DataLoader(range(10**6), collate_fn=work)
second_loader = torch.utils.data.DataLoader(range(10**6), batch_size=2, collate_fn=work)
batches, second_batches = iter(loader), iter(second_loader)
passes = torch.enable_grad()(lambda: net(torch.ones(1)).sum().backward())
teach = torch.no_grad()(lambda: net(torch.ones(1)))
surprises = [
    passes, second.step, teach, lambda: next(batches), lambda: next(second_batches),
    lambda: next(iter(loader)), lambda: elsewhere(recording.cruising.catch_up),
    lambda: elsewhere(recording.cruising.stop),
]
for step in range(3000):
    under_way = phases.current.thread.cruise
    work()
    next(batches)
    if step > 1500:
        teach()
        next(second_batches)
        second.step(passes) if step % 3 else second.step()
    if step % 500 == 499:
        lead = Outer(net.parameters())
    if step % 2:
        lead.step(passes)
    else:
        passes()
        lead.step()
    cruised[step > 1500] += under_way is not None and under_way is phases.current.thread.cruise
print(min(cruised))
"""


def test_both_ways_agree_on_a_tangled_job(jobs):
    found, cruised = {}, {}
    for way in ("short", "long"):
        result = jobs.run(TRAINING, TANGLED, args=[way], options={"profiler": "simple"})
        folder = result.run_path / result.process["path"]
        columns = ["index", "flags", "duration_ns", "data_ns", "forward_ns", "backward_ns", "optimizer_ns"]
        found[way] = (
            steps.read(folder / "steps.bin")[columns].tolist(),
            [(each["name"], each["calls"], each["total_us"]) for each in result.process["regions"]],
            json.loads((folder / "loader-use.json").read_text()),
        )
        cruised[way] = int(result.stdout)
        assert result.process["messages"] == []
    assert cruised["long"] == 0
    assert cruised["short"] > 600  # steps that took it from beginning to end, in either half
    assert len(found["short"][0]) >= 3000
    assert found["short"] == found["long"]


SHAPES = """
from torch.utils.checkpoint import checkpoint
from envprof.capture import phases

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
    cruised = 0
    for _ in range(200):
        under_way = phases.current.thread.cruise
        model(x).sum().backward()
        shape()
        cruised += under_way is not None and under_way is phases.current.thread.cruise
    print(name, cruised)
"""


def test_common_shapes_of_step_take_the_short_way(jobs):
    lines = jobs.run(TRAINING, SHAPES).stdout.splitlines()[-5:]
    cruised = {name: int(steps) for name, steps in map(str.split, lines)}
    assert len(cruised) == 5
    assert min(cruised.values()) > 100, cruised


LATE_WINDOW = """
from envprof.capture import dispatch, phases

cruised = []
def during(step):
    cruised.append(phases.current.thread.cruise is not None)
    if step == 600:
        dispatch.recordings[0].plan.add("late", 610, 3)
train(700, during)
print(sum(cruised))
"""


@pytest.mark.parametrize(
    "options",
    [{"with_stack": True, "record_shapes": True, "profile_framework": "all"}, {"profiler": "advanced"}],
)
def test_what_records_only_in_windows_rests_between_them(jobs, options):
    result = jobs.run(TRAINING, LATE_WINDOW, options=options)
    assert int(result.stdout.split()[-1]) > 250
    _, early, late = result.process["windows"]
    assert late["steps"] == [610, 611, 612]

    def contents(window):
        if not window["trace"]:
            return sorted(path.rpartition("/")[2] for path in window["files"])
        events = result.trace(window)["traceEvents"]
        return sorted(event["name"] for event in events if event["name"] in phases.NAMES)

    assert contents(late) == contents(early) != []


UNUSUAL_THEN_ORDINARY = """
from envprof.capture import phases

cruised = [0, 0]
for step in range(1400):
    if step >= 400:
        cruised[step >= 900] += phases.current.thread.cruise is not None
    if step < 900:
        iter(torch.utils.data.DataLoader([]))
    model(torch.ones(8)).sum().backward()
    optimizer.step()
print(*cruised)
"""


def test_the_short_way_is_seldom_tried_while_no_step_can_take_it(jobs):
    unusual, ordinary = map(int, jobs.run(TRAINING, UNUSUAL_THEN_ORDINARY).stdout.split()[-2:])
    assert 0 < unusual < 25
    assert ordinary > 400


ENDLESS_EVALUATION = """
from envprof.capture import dispatch, phases

(recording,) = dispatch.recordings
recording.writer.background.stop(10)
while not phases.current.thread.cruise:
    train(1)
tape, identity = phases.current.thread.cruise.tape, torch.nn.Identity()
with torch.no_grad():
    for _ in range(200_000):
        identity(None)
assert phases.current.thread.cruise.tape is tape
deadline = time.monotonic() + 10
while len(tape) > 100_000 and time.monotonic() < deadline:
    time.sleep(0.01)
print(len(tape))
"""


def test_the_tape_stays_short_while_nothing_is_written(jobs):
    assert int(jobs.run(TRAINING, ENDLESS_EVALUATION).stdout.split()[-1]) <= 100_000


# Each step computes for 4 ms and waits for 1 ms, by clocks that only the job moves.
UNDER_WAY = """
from envprof.capture import dispatch, ledger
from envprof.capture.compat import wrappers_like_importlib_bootstrap as wrappers
from envprof.capture.observers.causes import procfs

(recording,) = dispatch.recordings
now_ns, cpu_ns, readings = time.perf_counter_ns(), 1, 0

def read_cpu():
    global readings
    readings += step >= 2200
    return cpu_ns

recording.ledger._clock = dispatch.perf_counter_ns = wrappers.perf_counter_ns = lambda: now_ns
ledger.thread_time_ns = wrappers.thread_time_ns = read_cpu
ledger.process_time_ns = wrappers.process_time_ns = lambda: 3 * cpu_ns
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
