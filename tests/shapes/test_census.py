"""What a census sees in a real job."""

import json

import pytest

from tests.jobs import TRAINING

JOB = """
from envprof.capture.collectors import census
census.Censuses._due_bytes = property(lambda _: 0, lambda *_: None)  # one is always due
census._MIN_STEPS_BETWEEN = 20
kept, listed, total = {{}}, [], 0

def during(step):
    global total
    {}

train(55, during)
"""


@pytest.mark.parametrize(
    ("line", "column", "a_step", "holders"),
    [
        ("kept[step] = torch.ones(1000)", "tensor_bytes", 4000, ["dict"]),
        ("kept[step] = torch.ones(1000); listed.append(torch.ones(1))", "tensor_bytes", 4004, ["dict"]),
        ("listed.append(torch.ones(1)); kept[step] = torch.ones(1000)", "tensor_bytes", 4004, ["dict"]),
        ("listed.append(torch.ones(1000)); kept[step] = torch.ones(1)", "tensor_bytes", 4004, ["list"]),
        (
            "listed.extend(map(torch.ones, [1] * 20)); kept[step] = torch.ones(1000)",
            "tensor_bytes",
            4080,
            ["dict"],
        ),
        ("listed.append(model[0].bias.sum())", "graph_nodes", 1, ["list"]),
        ("globals().update(zip('abc', model[0].bias)); total = total + a", "graph_nodes", 2, []),
        ("total = total + model[0].bias.sum()", "graph_nodes", 2, []),
    ],
)
def test_a_census_counts_what_is_kept(jobs, line, column, a_step, holders):
    script = JOB.format(line)
    result = jobs.run(TRAINING, script, options={"profiler": "simple"})
    *_, before, after = json.loads((result.run_path / result.process["path"] / "censuses.json").read_text())
    assert after[column] - before[column] == a_step * (after["step"] - before["step"])
    assert after["holders"] == holders
