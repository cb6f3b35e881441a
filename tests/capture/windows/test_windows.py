"""The window state machine, without torch's profiler."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from envprof.capture.windows.backend import Backend, Capture
from envprof.capture.windows.machine import Windows
from envprof.capture.windows.plan import Plan
from envprof.schedule import schedule

MAIN, OTHER = 1, 2


class World(Backend):
    """Backend and host in one. It fails on whatever would crash torch."""

    capacity_events = 1000
    bytes_per_event = 10
    main_thread = MAIN

    def __init__(self, limit_bytes=10**9, startup=False, **cycle):
        self.on, self.owner, self.in_backward = MAIN, None, False
        self.count, self.saved, self.ids = 0, [], []
        self.plan = Plan(schedule(**cycle) if cycle else None, startup)
        self.windows = Windows(self, limit_bytes, self)
        self.steps = itertools.count()
        self.windows.begin_step(None, 0, self.plan.window_for(None))

    def step(self, events=10):
        step = next(self.steps)
        self.windows.begin_step(step, 0, self.plan.window_for(step))
        self.run(events)

    def run(self, events):
        self.count += events * (self.owner == self.on)

    def start(self):
        assert (self.owner, self.in_backward) == (None, False)
        self.owner, self.count = self.on, 0

    def stop(self):
        assert (self.owner, self.in_backward) == (self.on, False)
        self.owner = None

    def begin_step(self, index):
        assert self.owner == self.on

    def events(self):
        return self.count

    def collect(self, metadata, limit_bytes):
        size_bytes = self.count * self.bytes_per_event
        return Capture(
            trace=b"x",
            size_bytes=min(size_bytes, limit_bytes),
            events=self.count,
            truncated=size_bytes > limit_bytes,
        )

    def thread(self):
        return self.on

    def thread_name(self):
        return str(self.on)

    def can_switch(self):
        return not self.in_backward

    def job_profiler_active(self):
        return False

    def opened(self, segment):
        pass

    closing = opened

    def trace_metadata(self):
        return {}

    def save(self, segment, capture):
        self.saved.append((segment, capture))

    def note(self, message):
        self.ids.append(message.id)

    def recorded(self):
        return [segment.steps for segment, _ in self.saved]


@pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
@pytest.mark.parametrize(
    ("skip_first", "wait", "warmup", "active", "repeat"),
    list(itertools.product([0, 2], [0, 1], [0, 1], [1, 3], [0, 2])),
)
def test_windows_hold_the_steps_that_torch_would_record(skip_first, wait, warmup, active, repeat):
    cycle = {"skip_first": skip_first, "wait": wait, "warmup": warmup, "active": active, "repeat": repeat}
    theirs, expected = torch.profiler.schedule(**cycle), [[]]
    world = World(**cycle)
    for step in range(20):
        world.step()
        if theirs(step).name.startswith("RECORD"):
            expected[-1].append(step)
        if theirs(step).name == "RECORD_AND_SAVE":
            expected.append([])
    world.step()
    assert world.recorded() == expected[:-1]
    assert all(segment.complete for segment, _ in world.saved)
    assert world.ids == []


def test_large_steps_get_a_part_each():
    world = World(wait=0, warmup=0, active=3, repeat=1)
    for _ in range(4):
        world.step(events=600)
    assert [(segment.name, segment.steps, segment.complete) for segment, _ in world.saved] == [
        ("from-step-0", [0], True),
        ("from-step-0.2", [1], True),
        ("from-step-0.3", [2], True),
    ]


def test_an_overflowing_step_is_cut_and_the_next_recorded():
    world = World(wait=0, warmup=0, active=2, repeat=1)
    world.step(events=5000)
    assert world.windows.watch()
    world.windows.poll()
    assert world.owner is None
    world.step()
    world.step()
    assert [(segment.steps, segment.complete) for segment, _ in world.saved] == [([], False), ([1], True)]
    assert world.ids == ["window-cut"]


ACTIONS = st.sampled_from(["step", "step", "poll", "watch", "interrupt", "thread", "backward", "burst"])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(ACTIONS, max_size=60), st.booleans(), st.sampled_from([500, 30_000, 10**9]))
def test_no_order_of_events_crashes_overfills_or_repeats(actions, whole_process, limit_bytes):
    cycle = {} if whole_process else {"wait": 0, "warmup": 0, "active": 2}
    world = World(limit_bytes, startup=True, **cycle)
    for action in actions:
        if action == "step":
            world.step()
        elif action == "thread":
            world.on = MAIN + OTHER - world.on
        elif action == "backward":
            world.in_backward = not world.in_backward
        elif action == "burst":
            world.run(900)
        else:
            getattr(world.windows, action)()
    world.in_backward = False
    for world.on in (MAIN, OTHER):
        world.windows.shut(job_ends=True)
    assert world.owner is None
    assert sum(capture.size_bytes for _, capture in world.saved) <= limit_bytes
    steps = [step for steps in world.recorded() for step in steps]
    assert steps == sorted(set(steps))
    assert len({segment.name for segment, _ in world.saved}) == len(world.saved)
