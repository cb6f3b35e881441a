"""One small job with every option on, against its known answers and against torch's own figures."""

import csv
import io
import json
import re

import pytest

from envprof.analysis.trace.numbers import analyse
from envprof.reader.load import load_summary
from envprof.report import csv as csv_report
from envprof.report import html, markdown, text
from tests.builds import needs_kineto
from tests.capture.annotators.common import ALL, keyed, line_of, overlapping
from tests.jobs import QUICK_OPTIMIZER, Jobs, message_ids

pytestmark = pytest.mark.xdist_group("detail-training")

JOB = (
    "import dataclasses, functools, gc, json, sys, torch\nfrom torch import nn\n"
    + QUICK_OPTIMIZER
    + """
class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(8, 16, bias=False), nn.Linear(16, 32, bias=False)])

    def forward(self, x):
        x = self.layers[0](x)  # first
        return self.layers[1](x)  # second

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder()

    def forward(self, x):
        x = self.encoder(x)  # encoder
        return x.tanh()  # tanh

@dataclasses.dataclass
class Generated:
    tensor: torch.Tensor = dataclasses.field(default_factory=functools.partial(torch.empty, 0))

def scratch():
    kept = torch.ones(250_000)  # kept
    (kept + 1).cos()  # temporary

torch.manual_seed(0)
torch.set_num_threads(1)
gc.disable()
model = Net()
optimizer = Descent(model.parameters())
batches = iter(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(40, 8)), batch_size=4))

def step():
    scratch()
    Generated()
    (x,) = next(batches)
    loss = model(x).sum()  # loss
    loss.backward()  # backward
    gc.collect(0)
    with torch.profiler.record_function("update"):
        optimizer.step()
        optimizer.zero_grad()
    return loss.item().hex()

losses = [step() for _ in range(2)]
if "torch" in sys.argv:
    switches = dict.fromkeys(["record_shapes", "with_flops", "profile_memory", "with_stack"], True)
    with torch.autograd.profiler.profile(use_kineto=True, **switches) as profile:
        losses += [step() for _ in range(3)]
    profile.export_chrome_trace("torch.json")
    rows = profile.key_averages(group_by_input_shape=True)
    columns = ("count", "flops", "self_cpu_memory_usage", "cpu_time_total")
    rows = [[row.key, str(row.input_shapes), *(getattr(row, name) for name in columns)] for row in rows]
    json.dump(rows, open("torch-table.json", "w"))
else:
    losses += [step() for _ in range(3)]
print(losses, [step() for _ in range(5)])
"""
)
TABLES = {
    "shapes": "Operators by input shape",
    "flops": "FLOPs",
    "lines": "Operators by source line",
    "modules": "Modules",
    "memory": "Tensor memory",
    "operator_memory": "Memory by operator",
    "alive_at_peak": "Alive at the memory peak",
    "loaders": "Data loaders",
    "parameters": "Parameters by placement",
    "framework": "Phases, GC and compilation in the windows",
    "host_memory": "Host memory in the windows",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    jobs = Jobs(tmp_path_factory.mktemp("training"))
    return {
        "torch": jobs.run(JOB, options=False, args=["torch"]),
        "pytorch": jobs.run(JOB, options={**ALL, "row_limit": 2}),
        "legacy": jobs.run(JOB, options={**ALL, "profiler": "legacy"}),
        "no operators": jobs.run(JOB, options={**ALL, "enable_cpu_profiling": False}),
        "no windows": jobs.run(JOB, options={**ALL, "op_time": False}),
        "flops alone": jobs.run(JOB, options={"with_flops": True}),
    }


@pytest.fixture(params=["pytorch", "legacy"])
def run(runs, request):
    return runs[request.param]


@pytest.fixture
def detail(run):
    return run.process["detail"]


@pytest.fixture
def torchs(runs):
    """torch's rows for ATen operators: name, shapes, calls, FLOPs, self memory and total time."""
    rows = json.loads((runs["torch"].folder / "torch-table.json").read_text())
    return [row for row in rows if row[0].startswith("aten::")]


def window_events(run):
    (window,) = [window for window in run.process["windows"] if window["in_tables"]]
    return run.trace(window)["traceEvents"]


def test_the_results_are_the_same_and_nothing_fails(runs):
    for run in runs.values():
        assert run.stdout == runs["torch"].stdout
        assert "internal error" not in run.stderr


def test_shapes(detail, torchs):
    ours = {key: row["calls"] for key, row in keyed(detail["shapes"], "name", "shapes").items()}
    assert ours["aten::mm", "[[4, 8], [8, 16]]"] == ours["aten::mm", "[[4, 16], [16, 32]]"] == 3
    # torch's table leaves out the shapes in a list of tensors, and its export has them.
    theirs = {
        (name, shapes): calls
        for name, shapes, calls, *_ in torchs
        if name not in ("aten::stack", "aten::cat")
    }
    assert len(theirs) > 30
    assert {key: ours.get(key) for key in theirs} == theirs


def test_flops(run, detail, torchs):
    product = keyed(detail["shapes"], "name", "shapes")["aten::mm", "[[4, 8], [8, 16]]"]
    assert product["flops"] == 3 * (2 * 4 * 8 * 16)
    assert product["flops_per_s"] == pytest.approx(product["flops"] / product["total_cpu_us"] * 1e6)
    rates = keyed(detail["flops"], "name")
    # The first layer's input needs no gradient.
    assert rates["aten::mm"]["flops"] == 3 * (2 * (2 * 4 * 8 * 16) + 3 * (2 * 4 * 16 * 32))
    assert {name: rate["flops"] for name, rate in rates.items()} == {
        name: sum(row[3] for row in torchs if row[0] == name) for name, _, _, flops, *_ in torchs if flops
    }
    assert rates["aten::mm"]["time_us"] == keyed(run.process["operators"], "name")["aten::mm"]["total_cpu_us"]


def test_memory(detail, torchs):
    (memory,) = detail["memory"]
    assert (memory["device"], memory["earlier_bytes"]) == ("cpu", None)
    assert memory["peak_bytes"] == max(memory["series"]["in_use_bytes"]) == 3_000_000
    operators = keyed(memory["operators"], "name")
    assert operators["aten::cos"] == {
        "name": "aten::cos",
        "allocations": 3,
        "allocated_bytes": 3_000_000,
        "freed_bytes": 0,
        "total_allocated_bytes": 3_000_000,
        "peak_bytes": 1_000_000,
    }
    ones = operators["aten::ones"]
    assert (ones["allocated_bytes"], ones["total_allocated_bytes"], ones["peak_bytes"]) == (
        0,
        3_000_000,
        1_000_000,
    )
    assert 9_000_000 <= operators[None]["freed_bytes"] <= memory["freed_bytes"] <= memory["allocated_bytes"]
    theirs = {name: sum(row[4] for row in torchs if row[0] == name) for name, *_ in torchs}
    ours = {name: row["allocated_bytes"] - row["freed_bytes"] for name, row in operators.items()}
    assert {name: ours.get(name, 0) for name in theirs} == theirs


@needs_kineto
def test_what_was_alive_at_the_peak(runs):
    run = runs["pytorch"]
    alive = run.process["detail"]["memory"][0]["alive_at_peak"]
    assert {(block["operator"], block["line"], block["blocks"], block["size_bytes"]) for block in alive} == {
        ("aten::ones", line_of(run, "kept"), 1, 1_000_000),
        ("aten::add", line_of(run, "temporary"), 1, 1_000_000),
        ("aten::cos", line_of(run, "temporary"), 1, 1_000_000),
    }
    assert runs["legacy"].process["detail"]["memory"][0]["alive_at_peak"] is None


def test_lines(run, detail):
    assert detail["stacks"]["lines_are"] == "exact"
    lines = keyed(detail["stacks"]["lines"], "line")
    assert {line["file"] for line in lines.values()} == {str(run.folder.parent / "job.py")}
    for marker, function, operators in [
        ("first", "forward", 3),
        ("tanh", "forward", 3),
        ("temporary", "scratch", 6),
    ]:
        line = lines[line_of(run, marker)]
        assert (line["function"], line["operators"]) == (function, operators)
    assert line_of(run, "encoder") not in lines
    operators = keyed(run.process["operators"], "name")
    tanh = lines[line_of(run, "tanh")]
    assert tanh["cpu_us"] == operators["aten::tanh"]["total_cpu_us"]
    assert (
        tanh["backward_cpu_us"]
        == operators["autograd::engine::evaluate_function: TanhBackward0"]["total_cpu_us"]
    )
    assert sum(line["cpu_us"] + line["backward_cpu_us"] for line in lines.values()) == pytest.approx(
        sum(row["self_cpu_us"] for row in operators.values() if row["kind"] == "operator")
    )


def test_folded_stacks(run, detail):
    folded = (run.run_path / detail["stacks"]["folded"]).read_text().splitlines()
    times_us = {
        re.sub(r" \(.*?:", ":", line).rpartition(" ")[0].replace(")", ""): int(line.split()[-1])
        for line in folded
    }
    tail = f"step:{line_of(run, 'loss')};forward:{line_of(run, 'encoder')};forward:{line_of(run, 'first')}"
    assert sum(stack.endswith(f"{tail};aten::mm") for stack in times_us) == 1
    assert sum(stack.endswith(f"{tail};[backward];aten::mm") for stack in times_us) == 1
    in_table_us = sum(line["cpu_us"] + line["backward_cpu_us"] for line in detail["stacks"]["lines"])
    assert sum(times_us.values()) == pytest.approx(in_table_us, abs=len(folded))
    assert detail["stacks"]["folded_device"] is None


def test_modules(run, detail):
    assert [(row["path"], row["kind"], row["depth"], row["calls"]) for row in detail["modules"]] == [
        ("<Net>", "Net", 0, 3),
        ("encoder", "Encoder", 1, 3),
        ("encoder.layers", "container", 2, 0),
        ("encoder.layers.0", "Linear", 3, 3),
        ("encoder.layers.1", "Linear", 3, 3),
    ]
    net, encoder, layers, first, second = detail["modules"]
    operators = {
        row["name"].rpartition(" ")[2]: row
        for row in reversed(run.process["operators"])
        if " " in row["name"]
    }
    linear_us = operators["MmBackward0"]["total_cpu_us"] + operators["TBackward0"]["total_cpu_us"]
    assert first["backward_us"] + second["backward_us"] == pytest.approx(linear_us)
    assert layers["backward_us"] == encoder["backward_us"] == pytest.approx(linear_us)
    assert net["backward_us"] == pytest.approx(linear_us + operators["TanhBackward0"]["total_cpu_us"])
    calls_us = [event["dur"] for event in window_events(run) if event["name"] == "nn.Module: <Net> (Net)"]
    assert net["forward_us"] == pytest.approx(sum(calls_us))
    assert layers["forward_us"] > keyed(run.process["operators"], "name")["aten::linear"]["total_cpu_us"]


def test_framework(run, detail):
    framework = detail["framework"]
    calls = {row["name"]: row["calls"] for row in framework["times"]}
    assert calls == dict.fromkeys(["data", "forward", "backward", "optimizer", "gc"], 3)
    readings = [event["args"]["bytes"] for event in window_events(run) if event["ph"] == "C"]
    assert (
        50e6
        < min(readings)
        <= framework["lowest_host_bytes"]
        <= framework["highest_host_bytes"]
        <= max(readings)
    )


def test_the_loader_and_the_parameters(detail):
    (loader,) = detail["loaders"]
    known = {
        "name": "TensorDataset",
        "batch_size": 4,
        "num_workers": 0,
        "passes": 1,
        "batches": 10,
        "starved": None,
    }
    assert {key: loader[key] for key in known} == known
    assert (
        0
        < loader["wait_median_us"]
        <= loader["wait_p95_us"]
        <= loader["wait_max_us"]
        < loader["wait_total_us"]
    )
    (group,) = detail["parallelism"]["parameters"]
    assert (group["placement"], group["elements"], group["local_bytes"]) == ("whole", 640, 2560)


def test_envprofs_own_ranges_are_in_no_table(runs):
    names = [
        {(row["name"], row["calls"]) for row in runs[key].process["operators"]}
        for key in ("pytorch", "flops alone")
    ]
    assert names[0] == names[1]


def test_the_trace_is_nested_on_every_track(run):
    events = window_events(run)
    assert [event["name"] for event in events].count("update") == 3
    assert overlapping(events) == []


def test_an_option_with_nothing_to_show_says_so(run, detail):
    assert detail["collectives"] is None
    assert [m["text"] for m in run.process["messages"] if m["id"] == "detail-empty"] == [
        "profile_communication has nothing to show: no collective ran."
    ]


@needs_kineto
def test_every_report_has_every_table(runs):
    run = runs["pytorch"]
    summary = load_summary([run.run_path])
    assert set(TABLES.values()) <= set((run.run_path / "report.txt").read_text().splitlines())
    assert set(TABLES.values()) <= set(re.findall("<summary>(.*)</summary>", markdown.render(summary)))
    assert set(TABLES) <= set(re.findall(r'id="table-(\w+)"', (run.run_path / "report.html").read_text()))
    assert "encoder.layers (container)" in html.render(summary)
    rows = list(csv.DictReader(io.StringIO(csv_report.render(summary))))
    assert set(TABLES) <= {row["table"] for row in rows}
    assert [row["peak_bytes"] for row in rows if row["table"] == "memory"] == ["3000000"]


def test_row_limit_cuts_printed_tables_and_not_the_summary(runs):
    run = runs["pytorch"]
    printed = (run.run_path / "report.txt").read_text().partition("\nModules\n")[2].partition("\n  basis")[0]
    assert [line.split()[-1] for line in printed.splitlines()[:-1]] == ["path", "<Net>", "encoder"]
    assert printed.endswith("... 3 more (--rows -1 shows all)")
    assert "encoder.layers.1\n" in text.render(load_summary([run.run_path]), rows=-1)


def test_without_cpu_profiling_there_are_ranges_and_no_operators(runs):
    run = runs["no operators"]
    assert {row["kind"] for row in run.process["operators"]} == {"range"}
    assert not [event for event in window_events(run) if event.get("cat") == "cpu_op"]
    detail = run.process["detail"]
    assert (detail["shapes"], detail["flops"], detail["stacks"]) == (None, None, None)
    assert [(row["calls"], row["backward_us"]) for row in detail["modules"][:2]] == [(3, None), (3, None)]


def test_without_op_time_only_what_needs_no_window_is_there(runs):
    run = runs["no windows"]
    assert (run.process["windows"], run.process["operators"], run.process["steps"]["count"]) == ([], None, 10)
    assert [part for part, value in run.process["detail"].items() if value] == ["loaders", "parallelism"]
    assert message_ids(run.process).count("option-needs-windows") == 7
    assert not (run.run_path / "traces").exists()


def test_an_option_that_is_off_records_and_shows_nothing(runs):
    run = runs["flops alone"]
    assert [part for part, value in run.process["detail"].items() if value] == ["flops"]
    categories = {event.get("cat") for event in window_events(run)}
    assert not categories & {"python_function", "cpu_instant_event", "envprof_framework"}


def test_torchs_own_trace_gives_the_same_detail(runs, torchs):
    run = runs["torch"]
    detail = analyse([run.folder / "torch.json"]).extras
    ours = {
        (row.name, row.shapes): (row.calls, row.total_cpu_us)
        for row in detail.shapes
        if row.name == "aten::mm"
    }
    assert ours == {
        (row[0], row[1]): (row[2], pytest.approx(row[5], abs=0.01)) for row in torchs if row[0] == "aten::mm"
    }
    assert 3_000_000 <= detail.memory[0].peak_bytes < 3_001_000
    assert [(row.path, row.kind, row.calls, row.backward_us > 0) for row in detail.modules] == [
        ("<Net_0>", "Net", 3, True),
        ("Encoder_0", "Encoder", 3, True),
        ("Encoder_0.Linear_0", "Linear", 3, True),
        ("Encoder_0.Linear_1", "Linear", 3, True),
    ]
    assert detail.stacks.lines_are == "function_starts"
    (scratch,) = [line for line in detail.stacks.lines if line.function == "scratch"]
    assert (scratch.line, scratch.operators) == (line_of(run, "kept") - 1, 9)
