"""A window that envprof recorded, opened by other people's tools."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.capture.annotators.common import overlapping

pytestmark = pytest.mark.xdist_group("other-tools")

JOB = """
import torch

model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(8):
    with torch.profiler.record_function('say "hi" 漢'):
        loss = model(torch.ones(2, 8)).sum()
    loss.backward()
    with torch.profiler.record_function("across the step's end"):
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "train.py").write_text(JOB, encoding="utf-8")
    environment = {**os.environ, "PROF_OPTIONS": '{"start":true}', "XDG_STATE_HOME": str(folder / "state")}
    subprocess.run([sys.executable, "train.py"], cwd=folder, env=environment, check=True)
    run = folder / "envprof-runs" / "latest"
    (process,) = json.loads((run / "summary.json").read_text(encoding="utf-8"))["processes"]
    return run / next(each["trace"] for each in process["windows"] if each["in_tables"])


def test_a_window_is_strict_json_with_the_true_names(window):
    names = [event["name"] for event in json.loads(gzip.decompress(window.read_bytes()))["traceEvents"]]
    assert names.count('say "hi" 漢') == 3


def test_perfetto_would_drop_no_slice(window):
    events = json.loads(gzip.decompress(window.read_bytes()))["traceEvents"]
    assert [event["name"] for event in events].count("across the step's end") == 3
    assert overlapping(events) == []


def test_perfettos_trace_processor_loads_a_window(window):
    """Perfetto's package would download the program, so only one that is already here is used."""
    perfetto = pytest.importorskip("perfetto.trace_processor")
    downloaded = Path.home().glob(".local/share/perfetto/prebuilts/trace_processor_shell*")
    programs = [
        shutil.which("trace_processor_shell"),
        *(file for file in downloaded if os.access(file, os.X_OK)),
    ]
    if not (program := next(filter(None, programs), None)):
        pytest.skip("Perfetto's trace_processor_shell is not on PATH, and its package only downloads it")
    config = perfetto.TraceProcessorConfig(bin_path=str(program))
    with perfetto.TraceProcessor(trace=str(window), config=config) as processor:
        names = [row.name for row in processor.query("select name from slice")]
        lost = processor.query("select name from stats where severity = 'data_loss' and value > 0")
        assert [row.name for row in lost] == []
    assert [names.count(name) for name in ("aten::addmm", 'say "hi" 漢', "across the step's end")] == [
        3,
        3,
        3,
    ]


@pytest.mark.filterwarnings("ignore:::hta.*")
def test_holistic_trace_analysis_opens_a_window(window):
    analysis = pytest.importorskip("hta.trace_analysis")
    loaded = analysis.TraceAnalysis(trace_dir=str(window.parent), include_last_profiler_step=True)
    assert loaded.t.get_ranks() == [0]
    assert loaded.get_profiler_steps() == [2, 3, 4]
    symbols = loaded.t.symbol_table.get_sym_table()
    names = [symbols[index] for index in loaded.t.get_trace(0)["name"]]
    assert (names.count("aten::addmm"), names.count('say "hi" 漢')) == (3, 3)
