"""Finding the list that grows."""

import collections
import linecache

import numpy as np
import torch

from envprof.capture.runtime import kept
from tests.jobs import TRAINING


def test_a_size_is_what_the_value_keeps_alive():
    weights = torch.ones(100, 10, requires_grad=True)
    assert kept.size((weights * 2)[0]) == (4000, 0, 1)
    assert kept.size({"images": [np.zeros(50)] * 30, "label": 3}) == (12_000, 0, 0)
    assert kept.size(torch.empty(25, device="meta")) == (0, 100, 0)
    assert kept.size(torch.eye(3).to_sparse()) == (0, 0, 0)


def test_sizing_runs_none_of_the_jobs_code():
    calls = []

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args, **kwargs or {})

    class Lazy(list):
        def __len__(self):
            calls.append("len")
            return 1

    values = [torch.ones(2), Lazy([1.0])]
    with Watching():
        assert kept.size(values) == (8, 0, 0)
    assert (kept.list_added_to(values[1].append), calls) == (None, [])


def test_only_adding_to_something_unbounded_counts():
    entries, recent = collections.deque(), collections.deque(maxlen=5)
    assert kept.list_added_to(entries.append) is entries
    assert [kept.list_added_to(function) for function in (recent.append, entries.pop, len)] == [None] * 3


def test_a_leak_elsewhere_is_not_put_down_to_a_harmless_list(jobs):
    leak = """
        cache, sizes = {}, []
        def during(step):
            cache[step] = torch.ones(250_000)
            sizes.append(torch.tensor(step))
            parts = []
            for _ in range(20):
                parts.append(cache[step])
        train(150, during)
    """
    (found,) = [f for f in jobs.run(TRAINING, leak).summary["findings"] if f["id"] == "memory-growth"]
    line = linecache.getline(found["location"]["file"], found["location"]["line"])
    assert line.strip() == "cache[step] = torch.ones(250_000)"
