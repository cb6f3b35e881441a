"""Real recordings, against torch's own table for the same recording."""

import json
import subprocess
import sys

import pytest

from envprof.analysis.trace.numbers import analyse
from tests.tracefile.builders import by_name

RECORD = """
import json, sys, torch

model = torch.nn.TransformerEncoderLayer(16, 2, 32)
optimizer = torch.optim.Adam(model.parameters())
profilers = {
    "plain": lambda: torch.profiler.profile(record_shapes=True, profile_memory=True),
    "stacks": lambda: torch.profiler.profile(with_stack=True),
    "legacy": torch.autograd.profiler_legacy.profile,
}
for name, profiler in profilers.items():
    with profiler() as profile:
        for batch in torch.utils.data.DataLoader(torch.randn(6, 4, 16), batch_size=2):
            with torch.profiler.record_function("my range"):
                loss = model(batch).sum()
            loss.backward()
            optimizer.step()
    profile.export_chrome_trace(f"{name}.json")
    events = profile.events() if name == "stacks" else ()
    python = {event.name for event in events if getattr(event, "is_python_function", False)}
    rows = {
        row.key: [row.count, row.self_cpu_time_total, row.cpu_time_total]
        for row in profile.key_averages()
        if row.key != "[memory]" and row.key not in python
    }
    json.dump(rows, open(f"{name}.expected", "w"))
"""


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    subprocess.run([sys.executable, "-c", RECORD], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("name", ["plain", "stacks", "legacy"])
def test_calls_and_times_equal_key_averages(recordings, name):
    expected = json.loads((recordings / f"{name}.expected").read_text())
    numbers = analyse([recordings / f"{name}.json"])
    got = {
        key: [row.calls, row.self_cpu_us, row.total_cpu_us] for key, row in by_name(numbers.operators).items()
    }
    assert len(got) > 50
    if name == "stacks":
        # torch gives a range's own time to the Python frames in it; the frames are not in envprof's table.
        for row in numbers.operators:
            if row.kind == "range":
                assert got[row.name].pop(1) >= expected[row.name].pop(1) - 0.01
    assert got == {key: pytest.approx(row, abs=0.01) for key, row in expected.items()}
