import itertools

import pytest
import torch

from envprof.schedule import Action, schedule


@pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
def test_matches_torch_step_for_step():
    for numbers in itertools.product(range(4), range(3), range(1, 4), range(4), (0, 1, 7)):
        arguments = dict(zip(("wait", "warmup", "active", "repeat", "skip_first"), numbers, strict=True))
        ours, theirs = schedule(**arguments), torch.profiler.schedule(**arguments)
        steps = [*range(45), 10**9]
        assert [ours(step).name for step in steps] == [theirs(step).name for step in steps], arguments


def test_repeats_for_ever_from_step_0_by_default():
    actions = schedule(wait=1, warmup=1, active=2)
    cycle = [Action.NONE, Action.WARMUP, Action.RECORD, Action.RECORD_AND_SAVE]
    assert [actions(step) for step in range(12)] == cycle * 3


@pytest.mark.parametrize("name", ["wait", "warmup", "active", "repeat", "skip_first"])
@pytest.mark.parametrize("value", [-1, True, 1.0, "1", None])
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        schedule(**{"wait": 0, "warmup": 0, "active": 1, name: value})


def test_a_window_needs_a_step():
    with pytest.raises(ValueError, match="active must be an integer of 1 or more"):
        schedule(wait=0, warmup=0, active=0)


def test_steps_count_from_0():
    with pytest.raises(ValueError, match="from 0"):
        schedule(wait=0, warmup=0, active=1)(-1)
